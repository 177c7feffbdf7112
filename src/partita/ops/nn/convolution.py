"""Convolution and its transpose, over any number of spatial axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from partita import sym
from partita.dtypes import computed_in
from partita.errors import ArgumentError, ShapeError
from partita.graph import Builder, TensorType
from partita.ops.arguments import as_int, one_of, require_one_dtype, require_rank, require_sizes
from partita.ops.calling import operator
from partita.ops.composite import Composite
from partita.ops.creation import zeros
from partita.ops.nn.windows import (
    Window,
    describe_windows,
    even_margins,
    for_each_rank,
    per_axis,
    same_padding,
    slide,
    steps_per_axis,
    window_counts,
)
from partita.ops.padding import Margins
from partita.ops.primitives import MatMul, Narrow, Permute, Reshape
from partita.ops.primitives.elementwise import NUMBERS, common_dtype
from partita.ops.promotion import cast
from partita.ops.reductions import reduce
from partita.ops.shapes import along, joined, movedim, remap, unsqueeze, without_dims
from partita.ops.tensor import Tensor
from partita.sym import Shape, Size, product, say

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution",
]


def _require_fit(
    builder: Builder, source: Shape, weight: Shape, groups: int, transposed: bool
) -> None:
    name = builder.origin.operator
    if groups < 1:
        raise ArgumentError(f"{name} needs at least one group, but got {groups}")
    template = "{} cannot apply a weight of shape {} to an input of shape {} with groups = {}"
    message = say(template, name, weight, source, groups)
    if not 3 <= len(source) == len(weight):
        raise ShapeError(message.text())
    builder.require(sym.eq(source[1], weight[0] if transposed else weight[1] * groups), message)
    builder.require(sym.divides(groups, weight[0]), message)


@dataclass(frozen=True)
class Convolution(Composite):
    """convolution(input [batch, channels, *space], weight [filters, channels / groups, *kernel]).

    `pads` gives the zeros before and after each spatial axis. A negative number crops.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[Margins, ...]
    groups: int

    def windows(self, weight: Shape, builder: Builder) -> tuple[Window, ...]:
        return describe_windows(builder, weight[2:], self.strides, self.dilations, self.pads)

    def result_type(self, operands: Sequence[TensorType], builder: Builder) -> TensorType:
        source, weight = (operand.shape for operand in operands)
        _require_fit(builder, source, weight, self.groups, transposed=False)
        space = window_counts(builder, source[2:], self.windows(weight, builder))
        dtype = common_dtype(operands, NUMBERS, self.name)
        return TensorType((source[0], weight[0], *space), dtype)

    def decompose(self, *operands: Tensor) -> Tensor:
        x, weight = operands
        patches = slide(movedim(x, 1, -1), 1, self.windows(weight.sizes, x.builder))
        places = patches.sizes[: x.ndim - 1]
        is_depthwise = self.groups > 1 and weight.sizes[1] == 1
        result = (self._depthwise if is_depthwise else self._by_matmul)(patches, weight)
        return movedim(result.apply(Reshape((*places, weight.sizes[0]))), -1, 1)

    def _by_matmul(self, patches: Tensor, weight: Tensor) -> Tensor:
        filters, channels, *kernel = weight.sizes
        groups, taps, rows = self.groups, product(kernel), product(patches.sizes[: weight.ndim - 1])
        depth, weight = taps * channels, movedim(weight, 1, -1)
        if groups == 1:
            right = weight.apply(Reshape((filters, depth))).mT
            return patches.apply(Reshape((rows, depth))).apply(MatMul(), right)
        left = patches.apply(Reshape((rows, taps, groups, channels))).apply(Permute((2, 0, 1, 3)))
        right = weight.apply(Reshape((groups, filters // groups, depth))).mT
        return movedim(left.apply(Reshape((groups, rows, depth))).apply(MatMul(), right), 0, 1)

    def _depthwise(self, patches: Tensor, weight: Tensor) -> Tensor:
        filters, _, *kernel = weight.sizes
        taps, builder = movedim(weight, 0, -1), weight.builder
        if (known := builder.value_of(taps.node)) is not None:  # Channels side by side, as read.
            taps = Tensor(builder.constant(known.copy(order="C")), builder)
        taps = taps.apply(Reshape((*kernel, self.groups, filters // self.groups)))
        wide = computed_in(weight.dtype)
        products = cast(unsqueeze(patches, -1), wide) * cast(taps, wide)
        dims = tuple(range(-2 - len(kernel), -2))
        return cast(reduce("add", products, dims, keepdim=True), weight.dtype)


def _with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    require_sizes(bias, x.sizes[1:2], "a bias")
    return x + along(bias, 1, x.ndim)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Margins],
    groups: int = 1,
) -> Tensor:
    """`Convolution`, plus a bias for each filter."""
    require_one_dtype(x, weight, bias)
    margins = tuple((before, after) for before, after in pads)
    op = Convolution(tuple(strides), tuple(dilations), margins, groups)
    return _with_bias(x.apply(op, weight), bias)


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases of a transposed convolution's output that one convolution yields.

    Position `q * stride + phase` is reached only by some of the kernel's taps. These phases have
    `taps` each; the first phase's start at `first_tap`, which reads the input at `q - shift`.
    """

    count: int
    first_tap: int
    taps: int
    shift: int


def _tap_step(window: Window) -> int:
    """How far apart the taps of one phase are in the kernel."""
    return window.stride // math.gcd(window.stride, window.dilation)


def _phases(window: Window, size: int) -> list[_Phases]:
    step = _tap_step(window)
    reached = {}
    for tap in range(min(step, size)):
        shift, phase = divmod(tap * window.dilation, window.stride)
        reached[phase] = (tap - phase, len(range(tap, size, step)), shift)
    runs = []
    # The stride may be huge, so the phases that no tap reaches are not visited one by one.
    edges = sorted({0, window.stride, *reached, *(phase + 1 for phase in reached)})
    for key, spans in itertools.groupby(itertools.pairwise(edges), lambda s: reached.get(s[0])):
        (offset, taps, shift), run = key or (0, 0, 0), list(spans)
        runs.append(_Phases(run[-1][1] - run[0][0], run[0][0] + offset, taps, shift))
    return runs


def _convolve_phases(
    x: Tensor,
    weight: Tensor,
    groups: int,
    windows: Sequence[Window],
    rows: Shape,
    phases: Sequence[_Phases],
) -> Tensor:
    """The chosen phases on each axis, as [batch, rows, phases, rows, phases, ..., filters]."""
    rank, batch, (channels, filters) = len(windows), x.sizes[0], weight.sizes[:2]
    counts, taps = [p.count for p in phases], [p.taps for p in phases]
    shape = (batch, *itertools.chain(*zip(rows, counts, strict=True)), groups * filters)
    if 0 in taps:
        return zeros(shape, dtype=x.dtype, builder=x.builder)
    channels //= groups

    def source(group: Size, *at: Size) -> Shape:
        axes = zip(windows, phases, at[:rank], at[rank + 2 :], strict=True)
        flipped = (p.first_tap + n + (p.taps - 1 - tap) * _tap_step(w) for w, p, n, tap in axes)
        return (group * channels + at[rank + 1], at[rank], *flipped)

    kernel = remap(weight, (groups, *counts, filters, channels, *taps), source)
    kernel = kernel.apply(Reshape((groups * math.prod(counts) * filters, channels, *taps)))
    dilations, pads = [], []
    for window, run, length, wanted in zip(windows, phases, x.sizes[2:], rows, strict=True):
        dilations.append(window.dilation * _tap_step(window) // window.stride)
        delay = run.shift - window.before // window.stride
        pads.append((delay + (run.taps - 1) * dilations[-1], wanted - length - delay))
    result = convolve(x, kernel, strides=[1] * rank, dilations=dilations, pads=pads, groups=groups)
    result = result.apply(Reshape((batch, groups, *counts, filters, *rows)))
    interleaved = itertools.chain(*((rank + 3 + axis, 2 + axis) for axis in range(rank)))
    return result.apply(Permute((0, *interleaved, 1, rank + 2))).apply(Reshape(shape))


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Margins],
    groups: int = 1,
) -> Tensor:
    """The transpose of `convolve`. `pads` crop the result, or extend it where they are negative.

    No stuffed zero is multiplied: the phases of the output are ordinary convolutions, interleaved.
    """
    builder = x.builder
    require_one_dtype(x, weight, bias)
    _require_fit(builder, x.sizes, weight.sizes, groups, transposed=True)
    kernel = [builder.specialize(size) for size in weight.sizes[2:]]
    windows = describe_windows(builder, kernel, strides, dilations, pads)
    space = tuple(
        (length - 1) * w.stride + w.span - w.before - w.after
        for length, w in zip(x.sizes[2:], windows, strict=True)
    )
    template = "{} needs spatial sizes of at least 1, but would turn {} into {}"
    for size in x.sizes[2:] + space:
        builder.require(sym.ge(size, 1), say(template, builder.origin.operator, x.sizes[2:], space))
    starts = [window.before % window.stride for window in windows]
    rows = tuple(map(lambda at, n, stride: sym.ceildiv(at + n, stride), starts, space, strides))

    def interleaved(*chosen: _Phases) -> Tensor:
        axis = len(chosen)
        if axis == len(windows):
            return _convolve_phases(x, weight, groups, windows, rows, chosen)
        runs = _phases(windows[axis], kernel[axis])
        return joined([interleaved(*chosen, run) for run in runs], 2 + 2 * axis)

    whole = (count * stride for count, stride in zip(rows, strides, strict=True))
    result = interleaved().apply(Reshape((x.sizes[0], *whole, groups * weight.sizes[1])))
    for dim, (start, length) in enumerate(zip(starts, space, strict=True), 1):
        result = result.apply(Narrow(dim, start, length))
    return _with_bias(movedim(result, -1, 1), bias)


@operator
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    transposed: bool = False,
    output_padding: Any = 0,
    groups: int = 1,
) -> Tensor:
    """As `torch.convolution`. The batch axis is optional, and `padding` may be a name."""
    require_rank(weight, 3, subject="a weight")
    require_rank(x, weight.ndim - 1, weight.ndim)
    if x.ndim < weight.ndim:
        options = (stride, padding, dilation, transposed, output_padding, groups)
        return without_dims(convolution(unsqueeze(x, 0), weight, bias, *options), [0])
    builder, rank, name = x.builder, x.ndim - 2, x.builder.origin.operator
    strides = steps_per_axis(stride, rank, "stride", builder)
    dilations = steps_per_axis(dilation, rank, "dilation", builder)
    if isinstance(padding, str) and not transposed:
        one_of(padding, ("valid", "same"), "padding", builder)
        if padding == "same" and set(strides) != {1}:
            raise ArgumentError(f"{name} takes padding='same' only with a stride of 1")
        kernel = weight.sizes[2:] if padding == "same" else (1,) * rank
        pads = tuple(map(same_padding, x.sizes[2:], kernel, [1] * rank, dilations))
    else:
        pads = even_margins(padding, rank, builder)
    if transposed:
        extras = per_axis(output_padding, rank, "output_padding", builder)
        template = "{} needs an output_padding below the stride or the dilation, but got {}"
        for extra, limit in zip(extras, map(max, strides, dilations), strict=True):
            fits = sym.all_of(sym.ge(extra, 0), sym.lt(extra, limit))
            builder.require(fits, say(template, name, extras, error=ArgumentError))
        pads = tuple((front, back - n) for (front, back), n in zip(pads, extras, strict=True))
    return (convolve_transposed if transposed else convolve)(
        x, weight, bias, strides=strides, dilations=dilations, pads=pads,
        groups=as_int(groups, builder),
    )  # fmt: skip


def _conv(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    require_rank(weight, rank + 2, rank + 2, "a weight")
    return convolution(x, weight, bias, stride, padding, dilation, groups=groups)


def _conv_transpose(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    require_rank(weight, rank + 2, rank + 2, "a weight")
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


conv1d, conv2d, conv3d = for_each_rank(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(_conv_transpose)
