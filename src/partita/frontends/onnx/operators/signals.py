"""Fourier transforms, as matrix products. That suits the short frames of audio models."""

from __future__ import annotations

import math
from typing import Any

from partita import ops, sym
from partita.dtypes import FLOAT64, computed_in
from partita.frontends.onnx.node import Node, translates
from partita.ops.arguments import require_rank, require_sizes
from partita.ops.creation import positions
from partita.ops.cutting.joins import stack
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor
from partita.sym import Size, say

_NOTE = "Time grows with the square of the transform's length"


def _transform(x: Tensor, length: Size, bins: Size, *, inverse: bool = False) -> Tensor:
    """The first `bins` terms of the DFT of (..., samples, 1 or 2), cut or padded to `length`.

    The inverse takes one side of a spectrum, and gives a real signal.
    """
    builder, parts = x.builder, x.builder.specialize(x.sizes[-1])
    builder.require(parts in (1, 2), say("a signal's last axis needs 1 or 2 parts, not {}", parts))
    builder.require(sym.ge(length, 1), say("a transform needs a positive length, not {}", length))
    x = x[..., : length // 2 + 1 if inverse else length, :]
    samples = positions(x.sizes[-2], builder, trailing=1)
    turns = cast(samples * positions(bins, builder) % length, FLOAT64) / length
    angles = turns * (2 * math.pi if inverse else -2 * math.pi)
    scale: Any = 1
    if inverse:  # Each term but the first and the middle one stands for its conjugate too.
        scale = cast(ops.where((samples == 0) | (samples * 2 == length), 1, 2), FLOAT64) / length
    wide = computed_in(x.dtype)
    cos, sin = (cast(wave(angles) * scale, wide) for wave in (ops.cos, ops.sin))
    real = cast(x[..., 0], wide)
    result = [real @ cos, real @ sin]
    if parts == 2:
        imaginary = cast(x[..., 1], wide)
        result = [result[0] - imaginary @ sin, result[1] + imaginary @ cos]
    return cast(stack(result[:1] if inverse else result, -1), x.dtype)


@translates("DFT", note=f"{_NOTE}. The inverse must be onesided")
def _dft(node: Node, x: Tensor) -> Tensor:
    require_rank(x, 2)
    axis, inverse = node.axis(x.ndim, default=-2), bool(node["inverse"])
    if axis == x.ndim - 1:
        node.reject("cannot run along the axis of real and imaginary parts")
    if inverse and not node["onesided"]:
        node.refuse("that is inverse but not onesided")
    length = node.size("dft_length", 2 * (x.sizes[axis] - 1) if inverse else x.sizes[axis])
    bins = length // 2 + 1 if node["onesided"] and not inverse else length
    wide = cast(ops.movedim(x, axis, -2), FLOAT64)  # Long sums of float32 would lose small terms.
    result = _transform(wide, length, bins, inverse=inverse)
    return cast(ops.movedim(result, -2, axis), x.dtype)


@translates("STFT", note=_NOTE)
def _stft(node: Node, signal: Tensor, _: Tensor, window: Tensor | None) -> Tensor:
    signal = signal[..., None] if signal.ndim == 2 else signal
    require_rank(signal, 3, 3)
    length = node.size("frame_length", signal.sizes[1] if window is None else window.sizes[0])
    step = node.builder.specialize(node.size("frame_step"))
    frames = cast(ops.unfold(signal, 1, length, step).mT, FLOAT64)
    if window is not None:
        require_sizes(window, (length,), "a window")
        frames = frames * window[:, None]
    return cast(
        _transform(frames, length, length // 2 + 1 if node["onesided"] else length), signal.dtype
    )
