"""Tensors whose elements follow from their positions alone, such as ranges and causal masks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from partita import sym
from partita.dtypes import BOOL, INT64, Array
from partita.graph import Constant, Node, SizeValue
from partita.ops.primitives import Cast, Elementwise, Iota, Remap, View
from partita.passes.patterns import function_of
from partita.sym import Axis, Condition, Facts, Size, axes_of
from partita.sym.expr import terms_of

_MAX_DEPTH = 48
# Tensors wrap around on overflow and sizes do not, so formulas keep to small numbers.
_MAX_COEFFICIENT = 2**31

_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "minimum": sym.minimum,
    "maximum": sym.maximum,
}
_COMPARISONS = {"eq": sym.eq, "ne": sym.ne, "lt": sym.lt, "le": sym.le}
_JUNCTIONS = {"and": sym.all_of, "or": sym.any_of}


@dataclass(frozen=True)
class Choice:
    """One of two numbers."""

    condition: Condition
    if_true: Any
    if_false: Any

    def where(self, test: Callable[[Any], Any] = bool) -> Condition:
        """Where the number passes `test`."""
        first, second = bool(test(self.if_true)), bool(test(self.if_false))
        return first if first == second else self.condition if first else sym.negate(self.condition)


Formula = Size | Choice
"""An element in terms of `Remap.axes(shape)`: a size for int64, and a choice for other dtypes."""

_known: WeakKeyDictionary[Facts, dict[Node, Formula | None]] = WeakKeyDictionary()


def formula_of(node: Node, facts: Facts, depth: int = 0) -> Formula | None:
    """The formula for each element of `node`, or None if none was found."""
    known = _known.setdefault(facts, {})
    if node not in known:
        if depth > _MAX_DEPTH:
            return None
        known[node] = _derive(node, facts, depth + 1)
    if isinstance(formula := known[node], Choice):
        return replace(formula, condition=facts.simplify(formula.condition))
    return None if formula is None else facts.simplify(formula)


def dim_of(axis: Axis) -> int:
    return int(axis.name[1:])


def _derive(node: Node, facts: Facts, depth: int) -> Formula | None:
    match node.op:
        case Iota():
            return Remap.axes(node.shape)[0]
        case SizeValue(size):
            return _if_small(size)
        case Constant(array):
            return _of_array(array)
        case View() | Cast() | Elementwise():
            parts = []
            for operand in node.operands:
                if (part := formula_of(operand, facts, depth)) is None:
                    return None
                parts.append(part)
            if isinstance(node.op, View):
                return _of_view(node.op, node, parts[0], facts)
            if all(isinstance(part, Choice) for part in parts):
                return _of_choices(node, cast(list[Choice], parts))
            return _of_sizes(node, parts)
    return None


def _if_small(size: Size) -> Size | None:
    return size if all(abs(n) <= _MAX_COEFFICIENT for n in terms_of(size).values()) else None


def _of_view(op: View, node: Node, source: Formula, facts: Facts) -> Formula:
    varying: Any = source.condition if isinstance(source, Choice) else source
    if axes := axes_of(varying):
        index = op.source_index(Remap.axes(node.shape), facts.shape(node.operands[0].shape), facts)
        varying = sym.substitute(varying, {axis: index[dim_of(axis)] for axis in axes})
    return replace(source, condition=varying) if isinstance(source, Choice) else varying


def _of_sizes(node: Node, parts: Sequence[Any]) -> Formula | None:
    function = function_of(node) or "cast"
    if function == "where":
        return sym.select(parts[0].where(), parts[1], parts[2])
    if function in _COMPARISONS:
        return Choice(_COMPARISONS[function](*parts), True, False)
    if function == "cast" and node.dtype == BOOL:
        return Choice(sym.ne(parts[0], 0), True, False)
    if function not in _ON_SIZES or (function == "mul" and all(map(axes_of, parts))):
        return None
    return _if_small(_ON_SIZES[function](*parts))


def _of_choices(node: Node, parts: Sequence[Choice]) -> Formula | None:
    if (function := function_of(node)) in _JUNCTIONS and node.dtype == BOOL:
        return Choice(_JUNCTIONS[function](*(part.where() for part in parts)), True, False)
    open_conditions = [part.condition for part in parts if not isinstance(part.condition, bool)]
    condition = next(iter(open_conditions), True)
    operands = []
    for part, operand in zip(parts, node.operands, strict=True):
        cases = [part.if_true, part.if_false]
        if isinstance(part.condition, bool):
            cases = [cases[not part.condition]] * 2
        elif part.condition is sym.negate(condition):
            cases.reverse()
        elif part.condition is not condition:
            return None
        operands.append(np.array(cases, operand.dtype))
    with np.errstate(all="ignore"):
        return _either(condition, node.op.compute(*operands))


def _either(condition: Condition, pair: Array) -> Formula | None:
    if pair.dtype != INT64:
        return Choice(condition, pair[0], pair[1])
    first, second = pair.tolist()
    is_small = max(abs(first), abs(second)) <= _MAX_COEFFICIENT
    return sym.select(condition, first, second) if is_small else None


def _of_array(array: Array) -> Formula | None:
    """Recognises one repeated value, evenly spaced integers, and two values in two triangles."""
    if not array.size or array.itemsize * array.size > 2**28:
        return None
    axes, bits = Remap.axes(array.shape), array.view(f"u{array.itemsize}")
    if array.dtype == INT64 and (plane := _of_plane(array, axes)) is not None:
        return plane
    if len(set(bits.flat[:64].tolist())) > 2:
        return None
    for dim in range(array.ndim):
        front = (*[slice(None)] * dim, slice(1))
        bits = bits[front] if (bits == bits[front]).all() else bits
    if bits.size == 1:
        return _either(True, np.repeat(bits, 2).view(array.dtype))
    if (table := bits.squeeze()).ndim != 2:
        return None
    row, column = (axis for axis, size in zip(axes, bits.shape, strict=True) if size > 1)
    below, above = table[-1, 0], table[0, -1]
    is_below = table == below
    diagonal = int(is_below[0].sum() - 1 if is_below[0, 0] else -is_below[:, 0].argmax())
    triangle = np.tri(len(table), len(table.T), diagonal, dtype=bool)
    if not np.array_equal(table, np.where(triangle, below, above)):
        return None
    return _either(sym.le(column, row + diagonal), np.array([below, above]).view(array.dtype))


def _of_plane(array: Array, axes: Sequence[Axis]) -> Size | None:
    first = int(array.flat[0])
    seconds = (array[tuple(int(a is b and a.extent != 1) for b in axes)] for a in axes)
    slopes = [int(second) - first for second in seconds]
    plane = _if_small(first + sym.total(map(operator.mul, axes, slopes)))
    grid = np.indices(array.shape, sparse=True)
    if plane is None or (array != first + sum(map(operator.mul, grid, slopes))).any():
        return None
    return plane
