"""Rules for ATen's operators on elements, shapes and indices. See `table` for their form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from partita import ops, sym
from partita.dtypes import BOOL, as_dtype, computed_in, is_float
from partita.errors import ArgumentError, UnsupportedError
from partita.frontends.pytorch import memory
from partita.frontends.pytorch.numbers import as_condition
from partita.frontends.pytorch.site import Site
from partita.ops.arguments import as_dim, as_dims, as_int, as_shape, as_size
from partita.ops.cutting.cuts import STRICT_SPLIT, cut
from partita.ops.indexing import advanced_positions, slice_axis
from partita.ops.primitives import Gather
from partita.ops.shapes import remap, without_dims
from partita.ops.tensor import METHODS, Tensor, plain
from partita.sym import Size, say

Rule = Callable[..., Any]

_SAME_NAME = """
abs acos acosh addmm all amax amin any argmax argmin asin asinh atan atan2 atanh bitwise_and
bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm broadcast_to bucketize
cat ceil clamp clip clone concat concatenate copysign cos cosh cumprod cumsum diagonal div dot eq
erf erfc exp exp2 expand expm1 flatten flip floor floor_divide fmod frac gather ge gt hypot
index_add index_copy index_fill index_put index_select isfinite isinf isnan le lerp log log10 log1p
log2 logaddexp logical_and logical_not logical_or logical_xor logit logsumexp lt masked_fill
masked_scatter masked_select matmul max maximum mean min minimum mm movedim mul narrow ne neg
nonzero numel outer permute pow prod reciprocal remainder repeat reshape roll rsqrt scatter
scatter_add scatter_reduce select select_scatter sign signbit sin sinh slice_scatter sqrt square
stack sum take take_along_dim tan tanh tile topk tril triu trunc unflatten unfold unsqueeze view
xlogy
"""
_OTHER_NAME = """
__and__:bitwise_and __or__:bitwise_or __xor__:bitwise_xor __lshift__:bitwise_left_shift
__rshift__:bitwise_right_shift _unsafe_index_put:index_put _unsafe_view:reshape absolute:abs
clamp_min:clamp divide:div expand_copy:expand greater:gt greater_equal:ge less:lt less_equal:le
lift_fresh_copy:clone linalg_matmul:matmul moveaxis:movedim multiply:mul negative:neg not_equal:ne
ravel:flatten sym_numel:numel sym_size:size true_divide:div view_copy:reshape
"""


def leading(rule: Rule, count: int) -> Rule:
    """`rule` on the first arguments. The others matter only for training or for speed."""
    return lambda *args, **kwargs: rule(*args[:count], **kwargs)


def same(x: Any, *unused: Any, **also_unused: Any) -> Any:
    return x


def widened(rule: Rule, count: int) -> Rule:
    """`rule` with its first `count` operands in the type that PyTorch computes the result in.

    Otherwise a step on the way could overflow or round where PyTorch's kernel does not.
    """

    def call(*args: Any, site: Site, **kwargs: Any) -> Tensor:
        dtype = as_dtype(site.recorded.dtype)
        operands = (ops.to(x, computed_in(dtype), builder=site.builder) for x in args[:count])
        return ops.to(rule(*operands, *args[count:], **kwargs), dtype)

    return call


def _with_alpha(rule: Rule) -> Rule:
    scaled = widened(lambda x, other, alpha: rule(x, other * alpha), 2)

    def call(x: Any, other: Any, alpha: Any = 1, *, site: Site) -> Any:
        if isinstance(alpha, int | float) and alpha == 1:
            return rule(x, other, builder=site.builder)
        return scaled(x, other, alpha, site=site)

    return call


_add, _sub = _with_alpha(ops.add), _with_alpha(ops.sub)


def _converted(x: Any, *unused: Any, site: Site, **also_unused: Any) -> Tensor:
    return ops.to(x, site.recorded.dtype, builder=site.builder)


def _reinterpreted(x: Tensor, dtype: Any) -> Tensor:
    if as_dtype(dtype) != x.dtype:
        raise UnsupportedError("it reads a tensor's bits as another dtype")
    return x


def _spread(rule: Rule) -> Rule:
    """`var` or `std`, whose older overloads say `unbiased` for a correction of 1."""

    def spread(x: Tensor, *args: Any, correction: Any = 1, keepdim: bool = False) -> Any:
        dim = None
        match args:
            case [bool(unbiased)]:
                correction = int(unbiased)
            case [dim, unbiased, keepdim]:
                correction = int(unbiased)
            case [dim]:
                pass
        return rule(x, dim, correction=correction, keepdim=keepdim)

    return spread


def _with_mean(rule: Rule) -> Rule:
    return lambda x, dim, *, correction, keepdim: (
        rule(x, dim, correction=correction, keepdim=keepdim),
        ops.mean(x, dim, keepdim),
    )


def _vector_norm(x: Tensor, ord: Any, dim: Any, keepdim: bool, *, dtype: Any = None) -> Any:
    return ops.vector_norm(x if dtype is None else ops.to(x, dtype), ord, dim, keepdim)


def _truth(rule: Rule) -> Rule:
    """`any` or `all`. An empty list of dims means none, and bytes give bytes."""

    def truth(x: Tensor, dim: Any = None, keepdim: bool = False, *, site: Site) -> Tensor:
        result = ops.to(x, BOOL) if dim == [] else rule(x, dim, keepdim)
        return _converted(result, site=site)

    return truth


def _pieces(rule: Rule) -> Rule:
    """A cut. The graph takes a fixed number of pieces, whatever guards were kept with it."""

    def pieces(*args: Any, site: Site) -> list[Tensor]:
        found, count = rule(*args), len(site.recorded)
        template = "the model was exported with {} pieces from {}, but a length of {} gives {}"
        name, length = site.builder.origin.operator, found.whole.sizes[found.dim]
        message = say(template, count, name, length, found.count)
        site.assumptions.assume(found.partition.has_count(count), message)
        return list(found.exactly(count))

    return pieces


def _slice(x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    first, last = (None if n is None else as_size(plain(n), x.builder) for n in (start, end))
    return slice_axis(x, as_dim(dim, x), first, last, as_int(plain(step), x.builder))


def _squeeze(x: Tensor, dim: Any = None, *, site: Site) -> Tensor:
    dims = as_dims(dim, x) if x.ndim else ()
    surely = sum(x.sizes[d] == 1 for d in dims)
    was_dropped = x.ndim - surely > site.recorded.ndim
    return without_dims(
        x, [d for d in dims if site.assumptions.decide(sym.eq(x.sizes[d], 1), was_dropped)]
    )


def _transpose(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    return ops.transpose(x, first, second) if x.ndim else x


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    x, places = advanced_positions(x, indices)
    return x.apply(Gather(), *places)


def _fills_its_memory(node: Node) -> bool:
    owner = memory.owner_of(node)
    part, whole = node.meta["val"], owner.meta["val"]
    is_known = owner.op != "placeholder" and is_contiguous_or_false(whole)
    return is_known and statically_known_true(part.numel() == whole.numel())


def _as_strided(x: Tensor, size: Any, stride: Any, offset: Any, *, site: Site) -> Tensor:
    """Strides describe memory, which is known only for a contiguous tensor that the model made."""
    operand = memory.first_operand(site.node)
    is_known = operand.op != "placeholder" and is_contiguous_or_false(operand.meta["val"])
    if not is_known or (offset is not None and not _fills_its_memory(operand)):
        raise UnsupportedError("it depends on how its operand lies in memory")
    shape, steps = (as_shape(list(map(plain, part)), x.builder) for part in (size, stride))

    def place(*index: Size) -> list[Size]:
        return [sym.total(i * step for i, step in zip(index, steps, strict=True)) + start]

    start, whole = plain(offset or 0), ops.flatten(x)
    fits = sym.lt(place(*(n - 1 for n in shape))[0], whole.sizes[0])
    message = say("as_strided to {} reaches past {} elements", shape, whole.sizes[0])
    x.builder.require(sym.any_of(fits, *(sym.eq(n, 0) for n in shape)), message)
    return remap(whole, shape, place)


def _broadcast_in_dim(x: Tensor, shape: Any, dims: Sequence[int]) -> Tensor:
    sizes = dict(zip(dims, x.sizes, strict=True))
    return ops.expand(ops.reshape(x, [sizes.get(d, 1) for d in range(len(shape))]), shape)


def _filled(shape_of: Rule, value: Any = None) -> Rule:
    """An operator that fills a new tensor: with `value`, or else with its last argument."""

    def filled(*args: Any, site: Site, dtype: Any = None) -> Tensor:
        fill = args[-1] if value is None else value
        return ops.full(shape_of(*args), fill, dtype=site.recorded.dtype, builder=site.builder)

    return filled


def _shape_given(shape: Any, *unused: Any) -> Any:
    return shape


def _shape_after(x: Tensor, shape: Any, *unused: Any) -> Any:
    return shape


def _shape_like(x: Tensor, *unused: Any) -> Any:
    return x.shape


def _made(rule: Rule) -> Rule:
    def made(*args: Any, site: Site, dtype: Any = None) -> Any:
        return rule(*args, dtype=site.recorded.dtype, builder=site.builder)

    return made


def _copy(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    source = ops.to(source, x.dtype, builder=x.builder)
    return ops.expand(without_dims(source, range(source.ndim - x.ndim)), x.shape)


def _repeated_positions(repeats: Tensor, **kwargs: Any) -> Tensor:
    places = ops.arange(repeats.shape[0], dtype=repeats.dtype, builder=repeats.builder)
    return ops.repeat_interleave(places, repeats, **kwargs)


def _searchsorted(ordered: Tensor, values: Any, *, sorter: Any = None, **kwargs: Any) -> Tensor:
    ordered = ordered if sorter is None else ops.gather(ordered, -1, sorter)
    return ops.searchsorted(ordered, values, **kwargs)


def _rounded(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    if decimals == 0 or not is_float(x.dtype):
        return ops.round(x)
    return ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale


def _assert(condition: Any, text: str = "", *, site: Site) -> None:
    message = say("the model asserts: {}", text or "a tensor is true", error=ArgumentError)
    condition = as_condition(condition)
    # Another export can help where the sizes are to blame, but not where the data is.
    is_on_sizes = site.assumptions.are_known(*sym.variables_of(condition))
    (site.assumptions.assume if is_on_sizes else site.builder.require)(condition, message)


def _constrain(size: Any, *, site: Site, min: Any = None, max: Any = None) -> None:
    least, most = -math.inf if min is None else min, math.inf if max is None else max
    text = f"a size is from {least} to {most}"
    _assert(min is None or size >= min, text, site=site)
    _assert(max is None or size <= max, text, site=site)


def _ignored(*unused: Any, **also_unused: Any) -> None:
    return None


def _named(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Rule] = {
    **{name: getattr(ops, name) for name in _SAME_NAME.split()},
    **{pair.split(":")[0]: getattr(ops, pair.split(":")[1]) for pair in _OTHER_NAME.split()},
    **_named("alias contiguous detach lift_fresh positive resolve_conj resolve_neg", same),
    **_named("_to_copy to type_as prims.convert_element_type", _converted),
    **_named("sub subtract", _sub),
    "add": _add,
    "rsub": lambda x, other, alpha=1, *, site: _sub(other, x, alpha, site=site),
    "clamp_max": lambda x, most: ops.clamp(x, None, most),
    "nan_to_num": lambda x, nan, *infinities: ops.nan_to_num(x, nan or 0.0, *infinities),
    "round": ops.round,
    "round.decimals": widened(_rounded, 1),
    "where": ops.where,
    **_named("nonzero_numpy where.default", lambda x: ops.nonzero(x, as_tuple=True)),
    "any": _truth(ops.any),
    "all": _truth(ops.all),
    "var": _spread(ops.var),
    "std": _spread(ops.std),
    "var_mean": _spread(_with_mean(ops.var)),
    "std_mean": _spread(_with_mean(ops.std)),
    "linalg_vector_norm": _vector_norm,
    "einsum": lambda equation, operands, path=None: ops.einsum(equation, *operands),
    "sort": ops.sort,
    "argsort": ops.argsort,
    "searchsorted": _searchsorted,
    "repeat_interleave": ops.repeat_interleave,
    "repeat_interleave.Tensor": _repeated_positions,
    **_named("index _unsafe_index", _index),
    **_named("item _local_scalar_dense", ops.item),
    "is_nonzero": lambda x: ops.item(x != 0),
    # Cuts and views.
    **_named("chunk unsafe_chunk", _pieces(ops.chunk)),
    **_named(
        "split split_with_sizes unsafe_split unsafe_split_with_sizes",
        _pieces(lambda *args: cut(STRICT_SPLIT, *args)),
    ),
    "tensor_split": _pieces(ops.tensor_split),
    "unbind": _pieces(ops.unbind),
    "slice": _slice,
    "squeeze": _squeeze,
    **_named("swapaxes swapdims t transpose", _transpose),
    **_named("mH mT", lambda x: _transpose(x, -2, -1)),
    **_named("matrix_H numpy_T", lambda x: x.T),
    **_named("reshape_as view_as", METHODS["view_as"]),
    "expand_as": METHODS["expand_as"],
    **_named("view.dtype view_copy.dtype", _reinterpreted),
    "as_strided": _as_strided,
    "broadcast_tensors": lambda tensors: ops.broadcast_tensors(*tensors),
    "meshgrid": lambda tensors, indexing="ij": ops.meshgrid(*tensors, indexing=indexing),
    "prims.broadcast_in_dim": _broadcast_in_dim,
    # New tensors. Memory that PyTorch leaves as it finds it is zero.
    **_named("empty empty_permuted empty_strided zeros", _filled(_shape_given, 0)),
    **_named("new_empty new_empty_strided new_zeros", _filled(_shape_after, 0)),
    **_named("empty_like zero zeros_like", _filled(_shape_like, 0)),
    **_named("fill full_like", _filled(_shape_like)),
    "ones": _filled(_shape_given, 1),
    "new_ones": _filled(_shape_after, 1),
    "ones_like": _filled(_shape_like, 1),
    "full": _filled(_shape_given),
    "new_full": _filled(_shape_after),
    "scalar_tensor": _filled(lambda value: ()),
    "copy": _copy,
    "arange": _made(ops.arange),
    "eye": _made(ops.eye),
    "linspace": _made(ops.linspace),
    "prims.iota": lambda length, *, start, step, dtype, builder: ops.arange(
        start, start + length * step, step, dtype=dtype, builder=builder
    ),
    # Assertions.
    **_named("_assert_async _assert_scalar", _assert),
    "sym_constrain_range": _constrain,
    "sym_constrain_range_for_size": lambda size, *, site, min=0, max=None: _constrain(
        size, site=site, min=min, max=max
    ),
    "_assert_tensor_metadata": _ignored,  # The interpreter compares every dtype anyway.
}
