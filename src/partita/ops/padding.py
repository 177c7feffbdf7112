"""Extending axes at their ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from partita import sym
from partita.errors import ArgumentError, ShapeError
from partita.ops.arguments import as_number, as_shape, one_of
from partita.ops.calling import operator
from partita.ops.primitives import Narrow, Reshape
from partita.ops.primitives.views import replaced
from partita.ops.promotion import Operand, as_element, expanded
from partita.ops.shapes import joined, remap_axis
from partita.ops.tensor import Tensor
from partita.sym import Size, say

__all__ = ["pad"]

Margins = tuple[Size, Size]
"""What is added before and after an axis. A negative margin takes elements away."""


def _reflected(position: Size, length: Size, is_near: bool) -> Size:
    period = 2 * (length - 1)
    folded = sym.maximum(position, -position) if is_near else position % sym.maximum(period, 1)
    return sym.minimum(folded, period - folded)


# Where a position outside an axis reads from. `is_near` says that it is less than a length away.
_SOURCES: dict[str, Callable[[Size, Size, bool], Size]] = {
    "reflect": _reflected,
    "replicate": lambda position, length, _: sym.clamp(position, 0, length - 1),
    "circular": lambda position, length, _: position % sym.maximum(length, 1),
}
_MODES = ("constant", *_SOURCES)


def _positive_parts(x: Tensor, *margins: Size) -> tuple[Size, ...]:
    return x.builder.facts.shape(tuple(sym.maximum(margin, 0) for margin in margins))


def _cropped(x: Tensor, dim: int, margins: Margins) -> Tensor:
    before, after = _positive_parts(x, -margins[0], -margins[1])
    length = x.sizes[dim] - before - after
    message = say("cannot crop {} and {} from an axis of length {}", before, after, x.sizes[dim])
    x.builder.require(sym.ge(length, 0), message)
    return x.apply(Narrow(dim, before, length))


def _extended(x: Tensor, dim: int, margins: Margins, mode: str, value: Operand) -> Tensor:
    (before, after), length = _positive_parts(x, *margins), x.sizes[dim]
    if before == after == 0:
        return x
    if mode == "constant":
        fill = as_element(value, x.dtype, x.builder).apply(Reshape(()))
        front, back = (
            [] if width == 0 else [expanded(fill, replaced(x.sizes, dim, width))]
            for width in (before, after)
        )
        return joined([*front, x, *back], dim)
    x.builder.require(
        sym.any_of(sym.ge(length, 1), sym.eq(before + after, 0)),
        say("{} padding has nothing to copy on dim {} of the shape {}", mode, dim, x.sizes),
    )
    is_near = x.builder.facts.proves(sym.all_of(sym.lt(before, length), sym.lt(after, length)))

    def part(start: Size, width: Size) -> Tensor:
        return remap_axis(x, dim, [width], lambda i: _SOURCES[mode](i + start, length, is_near))

    if dim == x.ndim - 1 and isinstance(before, int) and isinstance(after, int):
        # One index map for the whole row would make a gather of what is mostly a plain copy.
        return joined([part(-before, before), x, part(length, after)], dim)
    return part(-before, before + length + after)


def pad_axes(
    x: Tensor, margins: Mapping[int, Margins], mode: str = "constant", value: Operand = 0
) -> Tensor:
    """`x` with margins of any width. They copy only what a negative margin has left."""
    one_of(mode, _MODES, "mode", x.builder)
    for dim in sorted(margins, reverse=True):
        if mode == "constant":  # In this order, one side may crop into the other's margin.
            x = _cropped(_extended(x, dim, margins[dim], mode, value), dim, margins[dim])
        else:
            x = _extended(_cropped(x, dim, margins[dim]), dim, margins[dim], mode, value)
    return x


@operator
def pad(
    x: Tensor, pad: Sequence[Size], mode: str = "constant", value: Operand | None = None
) -> Tensor:
    """As `torch.nn.functional.pad`, with every mode at every rank."""
    one_of(mode, _MODES, "mode", x.builder)
    widths = as_shape(pad, x.builder)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ShapeError(f"pad needs two widths for each of at most {x.ndim} axes, not {widths}")
    if mode != "constant" and value is not None and as_number(value, x.builder) != 0:
        raise ArgumentError(f"pad takes no value in the mode {mode!r}")
    value = 0 if value is None else value
    for dim, before, after in zip(reversed(range(x.ndim)), widths[::2], widths[1::2], strict=False):
        length = x.sizes[dim]
        message = say("{} padding of {} does not fit a length of {}", mode, (before, after), length)
        for width in (before, after):
            x.builder.require(mode != "reflect" or sym.lt(width, length), message)
            x.builder.require(mode != "circular" or sym.le(width, length), message)
        if mode in ("reflect", "replicate"):  # PyTorch copies from what it then crops.
            x = _cropped(_extended(x, dim, (before, after), mode, value), dim, (before, after))
        else:
            x = _extended(_cropped(x, dim, (before, after)), dim, (before, after), mode, value)
    if mode in ("reflect", "replicate") and widths:
        left = x.sizes[-len(widths) // 2 :]
        message = say("{} padding of {} leaves nothing of the padded axes", mode, widths)
        x.builder.require(sym.any_of(*(sym.ge(length, 1) for length in left)), message)
    return +x
