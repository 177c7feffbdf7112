"""Einstein summation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from partita import sym
from partita.dtypes import INT64, computed_in, is_float
from partita.errors import ArgumentError, ShapeError
from partita.ops.calling import operator
from partita.ops.primitives import MatMul, Permute, Reshape
from partita.ops.promotion import broadcast_shapes, cast, expanded, result_dtype
from partita.ops.reductions import reduce
from partita.ops.shapes import remap
from partita.ops.tensor import Tensor
from partita.sym import Shape, product, say

__all__ = ["einsum"]

Label = str | int
"""A letter, or for an axis under the ellipsis its negative position there."""

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")


@dataclass(frozen=True)
class _Term:
    """A tensor whose axes have distinct labels."""

    tensor: Tensor
    labels: tuple[Label, ...]

    def sizes(self, labels: Sequence[Label]) -> Shape:
        return tuple(self.tensor.sizes[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        return self.tensor.apply(Permute(tuple(map(self.labels.index, labels))))

    def summed_to(self, kept: Collection[Label]) -> _Term:
        dims = [dim for dim, label in enumerate(self.labels) if label not in kept]
        if not dims:
            return self
        wide = cast(self.tensor, computed_in(self.tensor.dtype))
        total = cast(reduce("add", wide, dims, keepdim=False), self.tensor.dtype)
        return _Term(total, tuple(label for label in self.labels if label in kept))


def _parts(subscripts: str) -> tuple[str, str, str]:
    if (match := _SUBSCRIPTS.fullmatch(subscripts)) is None:
        raise ArgumentError(f"einsum needs letters and at most one '...', but got {subscripts!r}")
    before, dots, after = match.groups("")
    return before, dots, after


def _term(x: Tensor, subscripts: str) -> _Term:
    """`x` under its subscripts. A repeated letter takes a diagonal."""
    before, dots, after = _parts(subscripts)
    unnamed = x.ndim - len(before) - len(after)
    message = say("einsum's subscripts '{}' do not fit the shape {}", subscripts, x.sizes)
    if unnamed < 0 or (unnamed and not dots):
        raise ShapeError(message.text())
    labels: list[Label] = [*before, *range(-unnamed, 0), *after]
    sizes = dict(zip(labels, x.sizes, strict=True))
    distinct = tuple(sizes)
    if len(distinct) == len(labels):
        return _Term(x, distinct)
    for label, size in zip(labels, x.sizes, strict=True):
        x.builder.require(sym.eq(size, sizes[label]), message)
    view = remap(x, tuple(sizes.values()), lambda *at: [at[distinct.index(n)] for n in labels])
    return _Term(view, distinct)


def _result_labels(inputs: str, output: str | None, terms: Sequence[_Term]) -> list[Label]:
    present = {label for term in terms for label in term.labels}
    unnamed = sorted(label for label in present if isinstance(label, int))
    if output is None:
        counts = Counter(filter(str.isalpha, inputs))
        return [*unnamed, *sorted(letter for letter, count in counts.items() if count == 1)]
    before, dots, after = _parts(output)
    labels: list[Label] = [*before, *(unnamed if dots else ()), *after]
    if len(set(labels)) != len(labels) or not present.issuperset(labels):
        raise ArgumentError(f"einsum's result {output!r} needs distinct letters of its operands")
    return labels


def _contract(left: _Term, right: _Term, kept: Collection[Label]) -> _Term:
    """The product of two terms, summed over the labels that are not kept."""
    left, right = left.summed_to({*kept, *right.labels}), right.summed_to({*kept, *left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = ([n for n in term.labels if n not in shared] for term in (left, right))
    outer, depth = (
        broadcast_shapes([left.sizes(labels), right.sizes(labels)], left.tensor.builder)
        for labels in (batch, inner)
    )
    heights, widths = left.sizes(rows), right.sizes(columns)
    first = expanded(left.ordered(batch + rows + inner), outer + heights + depth)
    second = expanded(right.ordered(batch + inner + columns), outer + depth + widths)
    first = first.apply(Reshape((*outer, product(heights), product(depth))))
    second = second.apply(Reshape((*outer, product(depth), product(widths))))
    result = first.apply(MatMul(), second) if inner else first * second
    return _Term(result.apply(Reshape(outer + heights + widths)), (*batch, *rows, *columns))


@operator
def einsum(equation: str, *operands: Any) -> Tensor:
    """As `torch.einsum`. The operands are multiplied from left to right."""
    tensors = operands[0] if operands and isinstance(operands[0], tuple | list) else operands
    if not (isinstance(equation, str) and tensors and all(isinstance(t, Tensor) for t in tensors)):
        raise ArgumentError("einsum needs an equation and then one or more tensors")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(subscripts := inputs.split(",")) != len(tensors):
        raise ArgumentError(f"einsum got {len(tensors)} operands for the equation {equation!r}")
    terms, dtype = list(map(_term, tensors, subscripts)), result_dtype(tensors)
    labels = _result_labels(inputs, output if arrow else None, terms)
    uses = Counter(label for term in terms for label in term.labels)
    if not is_float(dtype) and any(n == 1 and label not in labels for label, n in uses.items()):
        dtype = INT64  # That label takes a `sum`, which widens integers.
    result, *remaining = (_Term(cast(term.tensor, dtype), term.labels) for term in terms)
    while remaining:
        term, *remaining = remaining
        result = _contract(result, term, {*labels, *(n for t in remaining for n in t.labels)})
    return result.summed_to(labels).ordered(labels)
