"""Rules for operators that models use, but that PyTorch does not decompose into ours."""

from __future__ import annotations

from typing import Any

from partita import ops, sym
from partita.dtypes import INT64
from partita.frontends.pytorch.layer_rules import first_result
from partita.frontends.pytorch.site import Site
from partita.frontends.pytorch.tensor_rules import Rule
from partita.ops.arguments import as_dim
from partita.ops.shapes import at_least_1d
from partita.ops.tensor import Tensor
from partita.sym import say

_MEAN, _MAXIMUM = 1, 2  # Modes of `embedding_bag`; 0 is the sum.


def _scaled_sum(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """As in BLAS, a `beta` of 0 leaves `x` unread, so that its NaNs do not spread."""
    product = product if alpha == 1 else product * alpha
    if beta == 0:
        return product
    return ops.expand(x if beta == 1 else x * beta, product.shape) + product


def _ignoring_nan(rule: Rule) -> Rule:
    return lambda x, y: ops.where(ops.isnan(x), y, ops.where(ops.isnan(y), x, rule(x, y)))


def _distances(x: Tensor, y: Tensor, p: float, compute_mode: Any) -> Tensor:
    return ops.vector_norm(ops.unsqueeze(x, -2) - ops.unsqueeze(y, -3), p, -1)


def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = ops.einsum("...i,oij,...j->...o", x, weight, y)
    return result if bias is None else result + bias


def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    others = [d for d in range(direction.ndim) if d != dim]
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
    if padding is not None:
        bag = ops.where(
            indices == padding % weight.shape[0], bags, bag
        )  # A spare bag, which is dropped.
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


RULES: dict[str, Rule] = {
    "addcdiv": lambda x, a, b, value=1: x + value * a / b,
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "baddbmm": lambda x, a, b, beta=1, alpha=1: _scaled_sum(x, a @ b, beta, alpha),
    "addbmm": lambda x, a, b, beta=1, alpha=1: _scaled_sum(x, ops.sum(a @ b, 0), beta, alpha),
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    "cdist": _distances,
    "_cdist_forward": _distances,
    "bilinear": _bilinear,
    "_weight_norm": _weight_norm,
    "kthvalue": _kth_value,
    "median.dim": _median,
    "diagonal_scatter": _with_diagonal,
    "embedding_bag": first_result(_embedding_bag),
    **dict.fromkeys(
        ("_embedding_bag", "_embedding_bag_forward_only"),  # For these, -1 means no padding.
        first_result(lambda *args: _embedding_bag(*args[:8], None if args[8] < 0 else args[8])),
    ),
}
