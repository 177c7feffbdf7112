"""Rules for operators that models use, but that PyTorch does not decompose into ours."""

from __future__ import annotations

import math
from typing import Any

from partita import ops, sym
from partita.dtypes import INT64, is_float
from partita.errors import UnsupportedError
from partita.frontends.pytorch.layer_rules import first_result
from partita.frontends.pytorch.site import Site
from partita.frontends.pytorch.tensor_rules import Rule, widened
from partita.ops.arguments import as_dim
from partita.ops.creation import positions
from partita.ops.cutting.cuts import STRICT_SPLIT, cut
from partita.ops.distinct import equal_slices
from partita.ops.primitives import Scan
from partita.ops.reductions import reduce
from partita.ops.shapes import along, at_least_1d
from partita.ops.tensor import Tensor
from partita.sym import say

_MEAN, _MAXIMUM = 1, 2  # Modes of `embedding_bag`; 0 is the sum.


def _scaled_sum(multiply: Rule) -> Rule:
    """As in BLAS, a `beta` of 0 leaves `x` unread, so that its NaNs do not spread."""

    def combined(x: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Any:
        product = multiply(a, b) if alpha == 1 else multiply(a, b) * alpha
        if beta == 0:
            return product
        return ops.expand(x if beta == 1 else x * beta, product.shape) + product

    def call(*operands: Tensor, site: Site, beta: Any = 1, alpha: Any = 1) -> Any:
        if alpha == 1 and beta in (0, 1):
            return combined(*operands, beta=beta, alpha=alpha)
        return widened(combined, 3)(*operands, beta=beta, alpha=alpha, site=site)

    return call


def _ignoring_nan(rule: Rule) -> Rule:
    return lambda x, y: ops.where(ops.isnan(x), y, ops.where(ops.isnan(y), x, rule(x, y)))


def _distances(x: Tensor, y: Tensor, p: float, compute_mode: Any) -> Tensor:
    return ops.vector_norm(ops.unsqueeze(x, -2) - ops.unsqueeze(y, -3), p, -1)


def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = ops.einsum("...i,oij,...j->...o", x, weight, y)
    return result if bias is None else result + bias


def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    """A `dim` of -1 means no axis, and not the last."""
    others = [d for d in range(direction.ndim) if dim == -1 or d != dim % direction.ndim]
    norm = ops.vector_norm(direction, 2, others, True) if others else ops.abs(direction)
    return direction * (length / norm)


def _ranked_at(x: Tensor, dim: int, position: Any, site: Site) -> tuple[Tensor, ...]:
    """The value and the index at a position, counted in ascending order along `dim`."""
    found = (ops.narrow(part, dim, position, 1) for part in ops.sort(at_least_1d(x), dim))
    keeps_dim = site.recorded[0].ndim == at_least_1d(x).ndim
    return tuple(part if keeps_dim else ops.select(part, dim, 0) for part in found)


def _kth_value(x: Tensor, k: Any, dim: int, keepdim: bool, *, site: Site) -> tuple[Tensor, ...]:
    return _ranked_at(x, dim, k - 1, site)


def _median(x: Tensor, dim: int, keepdim: bool, *, site: Site) -> tuple[Tensor, ...]:
    length = at_least_1d(x).shape[as_dim(dim, at_least_1d(x))]
    values, indices = _ranked_at(x, dim, (length - 1) // 2, site)
    has_nan = ops.any(ops.isnan(x), dim, keepdim)
    peaks, places = ops.max(x, dim, keepdim)  # NaN is the greatest, and is the median too.
    return ops.where(has_nan, peaks, values), ops.where(has_nan, places, indices)


def _with_diagonal(x: Tensor, source: Tensor, *where: int) -> Tensor:
    places = ops.reshape(ops.arange(ops.numel(x), builder=x.builder), x.shape)
    return ops.reshape(
        ops.index_put(ops.flatten(x), [ops.diagonal(places, *where)], source), x.shape
    )


def _embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, *settings: Any) -> Any:
    _, mode, _, scales, includes_end, *rest = settings
    builder, padding = weight.builder, rest[0] if rest else None
    offsets, rows = ops.to(offsets, INT64), ops.embedding(indices, weight)
    bags = offsets.shape[0] - int(includes_end)
    builder.require(
        sym.ge(offsets.sizes[0], int(includes_end)), say("embedding_bag got no offsets")
    )
    places = ops.arange(indices.shape[0], builder=builder)
    bag = ops.searchsorted(offsets, places, right=True) - 1
    if padding is not None:  # It goes to a spare bag, which is dropped.
        bag = ops.where(indices == padding % weight.shape[0], bags, bag)
    totals = ops.zeros(bags + 1, weight.shape[1], dtype=weight.dtype, builder=builder)
    if mode == _MAXIMUM:
        spread = ops.expand(ops.unsqueeze(bag, 1), rows.shape)
        return ops.scatter_reduce(totals, 0, spread, rows, "amax", include_self=False)[:-1]
    totals = ops.index_add(totals, 0, bag, rows if scales is None else rows * scales[:, None])
    if mode == _MEAN:
        counts = ops.zeros(bags + 1, dtype=INT64, builder=builder)
        counts = ops.index_add(counts, 0, bag, ops.ones_like(bag))
        totals = totals / ops.clamp(counts, 1)[:, None]
    return totals[:-1]


def _median_of_all(x: Tensor) -> Tensor:
    ranked = ops.sort(ops.flatten(x)).values  # NaN is the greatest, and is the median too.
    last = ranked.shape[0] - 1
    if is_float(x.dtype):  # With no elements, both positions below are -1.
        ranked = ops.pad(ranked, (0, 1), value=math.nan)
    return ops.where(ops.isnan(ranked[last]), ranked[last], ranked[last // 2])


def _running(extreme: str) -> Rule:
    """`cummax` or `cummin`. Of equal elements, the last one gives the index."""

    def running(x: Tensor, dim: int) -> tuple[Tensor, ...]:
        source = at_least_1d(x)
        dim = as_dim(dim, source)
        values = source.apply(Scan(extreme, dim))
        places = positions(source.sizes[dim], x.builder, trailing=source.ndim - 1 - dim)
        indices = ops.where((source == values) | ops.isnan(source), places, 0)
        found = values, indices.apply(Scan("maximum", dim))
        return tuple(ops.reshape(part, x.shape) for part in found)

    return running


def _unique(
    x: Tensor, wants_groups: bool, wants_counts: bool, dim: int | None, *, consecutive: bool = False
) -> tuple[Tensor | None, ...]:
    source = ops.flatten(x) if dim is None else x
    firsts, groups, counts = equal_slices(source, as_dim(dim or 0, source), consecutive=consecutive)
    groups = ops.reshape(groups, x.shape) if dim is None else groups
    values = ops.index_select(source, dim or 0, firsts)
    return values, groups if wants_groups else None, counts if wants_counts else None


def _tally(places: Tensor, weights: Tensor | None, length: Any, site: Site) -> Tensor:
    totals = ops.zeros(length, dtype=site.recorded.dtype, builder=site.builder)
    weights = ops.ones_like(places) if weights is None else weights
    return ops.index_add(totals, 0, places, ops.to(weights, totals.dtype))


def _bincount(x: Tensor, weights: Tensor | None, least: Any, *, site: Site) -> Tensor:
    length = ops.clamp(reduce("maximum", ops.to(x, INT64) + 1, None, False), least)
    return _tally(x, weights, ops.item(length), site)


def _histc(x: Tensor, bins: int, low: float, high: float, *, site: Site) -> Tensor:
    if low == high:
        raise UnsupportedError("it takes its range from the data")
    x = ops.flatten(x)
    places = ops.clamp(ops.to((x - low) * bins / (high - low), INT64), 0, bins - 1)
    return _tally(places, (x >= low) & (x <= high), bins, site)


def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, **named: Any
) -> Any:
    rank = max(x.ndim, 1)
    places = ops.expand(along(ops.flatten(index), dim % rank, rank), at_least_1d(source).shape)
    return ops.scatter_reduce(x, dim, places, at_least_1d(source), how, **named)


def _grouped_product(x: Tensor, weights: Tensor, ends: Any, bias: Any = None, *rest: Any) -> Any:
    """Each run of rows times its own matrix, as in a mixture of experts. Rows left over give 0."""
    if bias is not None or weights.ndim != 3 or x.ndim != (3 if ends is None else 2):
        raise UnsupportedError("only groups of rows, with no bias, are supported")
    if ends is None:
        return x @ weights
    bounds = ops.pad(ops.to(ends, INT64), (1, 0))
    used = ops.item(bounds[-1])
    groups = cut(STRICT_SPLIT, ops.narrow(x, 0, 0, used), bounds[1:] - bounds[:-1], 0)
    products = ops.cat(groups.map(ops.matmul, ops.unbind(weights)))
    return ops.pad(products, (0, 0, 0, x.shape[0] - used))


RULES: dict[str, Rule] = {
    "addcdiv": widened(lambda x, a, b, value=1: x + value * a / b, 3),
    "addcmul": widened(lambda x, a, b, value=1: x + value * a * b, 3),
    "baddbmm": _scaled_sum(ops.matmul),
    "addbmm": _scaled_sum(lambda a, b: ops.sum(a @ b, 0)),
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    "cdist": widened(_distances, 2),
    "_cdist_forward": widened(_distances, 2),
    "bilinear": _bilinear,
    "_weight_norm": widened(_weight_norm, 2),
    "kthvalue": _kth_value,
    "median.dim": _median,
    "median.default": _median_of_all,
    "cummax": _running("maximum"),
    "cummin": _running("minimum"),
    "_unique2": lambda x, is_sorted, groups, counts: _unique(x, groups, counts, None),
    "unique_dim": lambda x, dim, is_sorted, groups, counts: _unique(x, groups, counts, dim),
    "unique_consecutive": lambda *args: _unique(*args, consecutive=True),
    "bincount": _bincount,
    "histc": _histc,
    "index_reduce": _index_reduce,
    "_grouped_mm": _grouped_product,
    "transformers.grouped_mm_fallback": _grouped_product,
    "diagonal_scatter": _with_diagonal,
    "embedding_bag": first_result(_embedding_bag),
    **dict.fromkeys(
        ("_embedding_bag", "_embedding_bag_forward_only"),  # For these, -1 means no padding.
        first_result(lambda *args: _embedding_bag(*args[:8], None if args[8] < 0 else args[8])),
    ),
}
