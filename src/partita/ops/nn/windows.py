"""Windows that slide along the spatial axes: what convolution and pooling have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from partita import sym
from partita.errors import ArgumentError
from partita.graph import Builder
from partita.ops.arguments import as_shape
from partita.ops.calling import named
from partita.ops.padding import Margins, pad_axes
from partita.ops.promotion import Operand
from partita.ops.shapes import remap
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size, say


@dataclass(frozen=True)
class Window:
    """`size` taps, `dilation` apart, that move by `stride` along one padded axis.

    The last window may reach `overhang` past the padding, which is how `ceil_mode` rounds up.
    """

    size: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    overhang: Size = 0

    @property
    def span(self) -> Size:
        return (self.size - 1) * self.dilation + 1

    @property
    def margins(self) -> Margins:
        return self.before, self.after + self.overhang

    def count(self, length: Size) -> Size:
        """How many windows an axis of `length` has."""
        return (length + sum(self.margins) - self.span) // self.stride + 1


def describe_windows(
    builder: Builder,
    kernel: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Margins],
) -> tuple[Window, ...]:
    """One window for each spatial axis."""
    name = builder.origin.operator
    if not len(kernel) == len(strides) == len(dilations) == len(pads):
        raise ArgumentError(
            f"{name} needs a stride, a dilation and padding for each of {len(kernel)} axes, "
            f"but got {len(strides)}, {len(dilations)} and {len(pads)}"
        )
    for subject, values in {"sizes": kernel, "strides": strides, "dilations": dilations}.items():
        template = "{} needs a window with positive {}, but got {}"
        message = say(template, name, subject, tuple(values), error=ArgumentError)
        for value in values:
            builder.require(sym.ge(value, 1), message)
    return tuple(
        Window(size, stride, dilation, before, after)
        for size, stride, dilation, (before, after) in zip(
            kernel, strides, dilations, pads, strict=True
        )
    )


def window_counts(builder: Builder, lengths: Shape, windows: Sequence[Window]) -> Shape:
    """The result's spatial sizes. Each axis must hold a window."""
    padded = tuple(n + w.before + w.after for n, w in zip(lengths, windows, strict=True))
    message = say(
        "{} needs room for a window of {}, but the input is only {} with its padding",
        builder.origin.operator, tuple(window.span for window in windows), padded,
    )  # fmt: skip
    for length, window in zip(padded, windows, strict=True):
        builder.require(sym.ge(length + window.overhang, window.span), message)
    return builder.facts.shape(tuple(w.count(n) for n, w in zip(lengths, windows, strict=True)))


def slide(x: Tensor, first: int, windows: Sequence[Window], fill: Operand = 0) -> Tensor:
    """A view in which the spatial axes, from `first` on, become [*windows' places, *taps]."""
    rank, sizes = len(windows), x.sizes
    last = first + rank
    counts = window_counts(x.builder, sizes[first:last], windows)
    padded = pad_axes(x, dict(enumerate((w.margins for w in windows), first)), value=fill)

    def source(*at: Size) -> Shape:
        steps = zip(at[first:last], at[last : last + rank], windows, strict=True)
        inside = (place * window.stride + tap * window.dilation for place, tap, window in steps)
        return (*at[:first], *inside, *at[last + rank :])

    taps = (window.size for window in windows)
    return remap(padded, (*sizes[:first], *counts, *taps, *sizes[last:]), source)


def same_padding(
    length: Size, size: Size, stride: int = 1, dilation: int = 1, *, extra_first: bool = False
) -> Margins:
    """The padding that gives ceil(length / stride) windows. An odd element goes last, or first."""
    last_start = (sym.ceildiv(length, stride) - 1) * stride
    total = sym.maximum(last_start + (size - 1) * dilation + 1 - length, 0)
    half = total // 2
    return (total - half, half) if extra_first else (half, total - half)


def per_axis(value: Any, rank: int, parameter: str, builder: Builder) -> Shape:
    """An argument that is one size for all spatial axes, or one for each."""
    sizes = as_shape(value, builder)
    if len(sizes) not in (1, rank):
        name = builder.origin.operator
        raise ArgumentError(f"{name} needs 1 or {rank} values for `{parameter}`, but got {sizes}")
    return sizes * rank if len(sizes) == 1 else sizes


def steps_per_axis(value: Any, rank: int, parameter: str, builder: Builder) -> tuple[int, ...]:
    return tuple(map(builder.specialize, per_axis(value, rank, parameter, builder)))


def even_margins(padding: Any, rank: int, builder: Builder) -> tuple[Margins, ...]:
    """PyTorch's `padding`, which is the same on both sides of an axis."""
    widths = per_axis(padding, rank, "padding", builder)
    template = "{} needs padding that is not negative, but got {}"
    message = say(template, builder.origin.operator, widths, error=ArgumentError)
    for width in widths:
        builder.require(sym.ge(width, 0), message)
    return tuple((width, width) for width in widths)


def for_each_rank(definition: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The operators `name1d`, `name2d` and `name3d`, from `_name(rank, ...)`."""
    stem, operators = definition.__name__.lstrip("_"), []
    for rank in (1, 2, 3):
        of_rank = functools.partial(definition, rank)
        of_rank.__module__ = definition.__module__
        operators.append(named(f"{stem}{rank}d", of_rank, "torch.nn.functional"))
    return operators
