"""Matrix products, convolution, attention and sorting, by the libraries that PyTorch brings.

Each function takes views of the plan's buffers, whose leading axes are the call's loops.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from partita.backends.cuda.biases import Addmm
from partita.backends.cuda.kernels import ALIGNMENT
from partita.dtypes import FLOAT32
from partita.lower.hints import guess
from partita.lower.products import stride_along
from partita.lower.terms import Call, Strided
from partita.ops.nn.attention import Attention
from partita.ops.nn.convolution import Convolution
from partita.ops.primitives import Argsort, MatMul, Reduce, identity
from partita.sym import Shape, Size

_MOST_BLOCKS = 65_535  # Along the axes of a grid that fused attention gives to batches and heads.

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": torch.sum, "mul": torch.prod, "minimum": torch.amin, "maximum": torch.amax,
}  # fmt: skip


def layout(call: Call, tensor: Strided) -> tuple[Shape, Shape]:
    """Its shape and its strides."""
    axes = (*call.loops.members, *(line.axis for line in tensor.lines))
    strides: list[Size] = []
    natural: Size = 1
    for axis in reversed(axes):  # Libraries check even the stride of an axis of length 1.
        stride = natural if axis.extent == 1 else stride_along(tensor.element.offset, axis)
        assert stride is not None
        strides.insert(0, stride)
        natural = stride * axis.extent
    return tuple(axis.extent for axis in axes), tuple(strides)


def function_for(call: Call) -> Callable[..., Any]:
    """`f(*operands, out=target)`; or if the call allocates, `f(shape, strides, *operands)`."""
    match call.op:
        case MatMul():
            return torch.matmul
        case Addmm():
            return torch.addmm
        case Reduce():
            return partial(_reduce, call.op)
        case Attention():
            strides = list(map(guess, layout(call, call.target)[1]))
            is_only_heads = len(strides) == 3 and strides[0] < strides[1]
            return partial(_laid_out, partial(_attention, call.op, is_only_heads))
        case Convolution():
            return partial(_laid_out, partial(_convolution, call.op))
    assert isinstance(call.op, Argsort)
    return partial(_laid_out, partial(_argsort, call.op.descending))


def allows_tf32() -> bool:
    """PyTorch's switch for matrix products, which is off until the user sets it."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def _laid_out(
    function: Callable[..., torch.Tensor],
    shape: Sequence[int],
    strides: Sequence[int],
    *operands: torch.Tensor,
) -> torch.Tensor:
    """The memory of the result, which is copied only if the library has laid it out otherwise."""
    result = function(shape, *operands)
    axes = zip(shape, strides, result.stride(), strict=True)
    if result.storage_offset() or any(size > 1 and own != other for size, own, other in axes):
        fresh = torch.empty_strided(shape, strides, dtype=result.dtype, device=result.device)
        result = fresh.copy_(result)
    return result.as_strided((result.numel(),), (1,))


def _reduce(op: Reduce, x: torch.Tensor, out: torch.Tensor) -> None:
    if x.numel():
        _REDUCTIONS[op.combine](x, *op.dims, keepdim=True, out=out)
    else:
        out.fill_(identity(op.combine, FLOAT32))


def _argsort(descending: bool, shape: Sequence[int], keys: torch.Tensor) -> torch.Tensor:
    return torch.argsort(keys, dim=-1, descending=descending, stable=True)[..., : shape[-1]]


def _convolution(
    op: Convolution, shape: Sequence[int], x: torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    if not x.numel():
        return x.new_zeros(shape)
    padding, cudnn = [before for before, _ in op.pads], torch.backends.cudnn
    # The public functions would follow cuDNN's own switch for TF32, which is on by default.
    return torch._convolution(
        x, weight, None, op.strides, padding, op.dilations,  # type: ignore[arg-type]
        False, [0] * len(padding), op.groups,
        False, cudnn.deterministic, cudnn.enabled, allows_tf32(),
    )  # fmt: skip


def _attention(
    op: Attention, is_only_heads: bool, shape: Sequence[int], *operands: torch.Tensor
) -> torch.Tensor:
    def with_heads(x: torch.Tensor) -> torch.Tensor:
        """The fused kernels take (batch, heads, length, width) and nothing else."""
        if x.ndim < 4:
            x = x[None] if is_only_heads else x.unsqueeze(-3)
        return x[None] if x.ndim == 3 else x.flatten(1, -3)

    batch = list(shape[:-2])
    if batch and max(batch[0], math.prod(batch[1:])) > _MOST_BLOCKS:
        dim = batch.index(max(batch))
        halves = zip(*(x.chunk(2, dim) for x in operands), strict=True)
        parts = [_attention(op, is_only_heads, (*h[0].shape[:-1], shape[-1]), *h) for h in halves]
        return torch.cat(parts, dim)
    query, key, value, *bias = operands
    if not key.size(-2):
        return query.new_zeros(shape)
    if not key.size(-1):
        query, key = (x.new_zeros((*x.shape[:-1], 1)) for x in (query, key))
    # Only the kernels for 16 bits without a mask can share a key among several heads.
    is_grouped = key.ndim > 3 and key.itemsize == 2 and not bias
    if is_grouped := is_grouped and key.stride(-3) == value.stride(-3) == 0:
        key, value = key[..., :1, :, :], value[..., :1, :, :]
    result = F.scaled_dot_product_attention(
        _readable(with_heads(query)),
        _readable(with_heads(key)),
        _readable(with_heads(value)),
        _mask(with_heads(bias[0])) if bias else None,
        is_causal=op.diagonal is not None,
        scale=op.scale,
        enable_gqa=is_grouped,
    )
    return result.reshape(shape)


def _readable(x: torch.Tensor) -> torch.Tensor:
    """PyTorch picks a fused kernel without looking at alignment, and the kernel then refuses."""
    *outer, last = x.stride()
    step = ALIGNMENT // x.itemsize
    if last == 1 and not x.data_ptr() % ALIGNMENT and all(n and not n % step for n in outer):
        return x
    return x.clone(memory_format=torch.contiguous_format)


def _mask(bias: torch.Tensor) -> torch.Tensor:
    """Without the axes that only repeat it, as PyTorch may copy all that it is given to pad it."""
    sizes = [size if stride else 1 for size, stride in zip(bias.shape, bias.stride(), strict=True)]
    bias = bias.as_strided((*sizes[:-1], bias.size(-1)), bias.stride())
    if bias.stride(-1) == 1 and not bias.data_ptr() % ALIGNMENT:
        return bias
    return bias.clone(memory_format=torch.contiguous_format)
