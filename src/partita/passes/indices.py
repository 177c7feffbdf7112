"""Rules that settle, without a kernel, what follows from positions alone."""

from __future__ import annotations

from partita import sym
from partita.dtypes import BOOL, INT64
from partita.graph import Builder, Node, SizeValue
from partita.ops.primitives import Reduce, Remap
from partita.passes.formulas import Choice, formula_of
from partita.passes.patterns import beneath_views, filled, function_of, sole_value
from partita.sym import Facts, Size, axes_of


def gather_as_view(builder: Builder, node: Node) -> Node | None:
    source, *positions = node.operands
    index = []
    for along in positions:
        position = formula_of(along, builder.facts)
        if position is None or isinstance(position, Choice):
            return None
        index.append(position)
    return builder.emit(Remap(node.shape, tuple(index)), source)


def settle_flags(builder: Builder, node: Node) -> Node | None:
    """A mask that is true everywhere, or false everywhere, is a constant."""
    if node.dtype == BOOL and isinstance(flags := formula_of(node, builder.facts), Choice):
        if isinstance(condition := flags.where(), bool):
            return filled(builder, condition, BOOL, node.shape)
    return None


def settle_extreme(builder: Builder, node: Node) -> Node | None:
    """`minimum(min(positions), number)` is a size, and so is its mirror. Index checks read them."""
    function, facts = function_of(node), builder.facts
    if function not in ("minimum", "maximum") or node.shape or node.dtype != INT64:
        return None
    reduction, limit = beneath_views(node.operands[0]), sole_value(node.operands[1])
    if limit is None or reduction.op != Reduce(function, tuple(range(len(reduction.shape)))):
        return None
    (source,) = reduction.operands
    if (element := formula_of(source, facts)) is None or isinstance(element, Choice):
        return None
    if (extreme := _extreme(element, facts, is_least=function == "minimum")) is None:
        return None
    value = (sym.minimum if function == "minimum" else sym.maximum)(extreme, limit)
    # Of no elements only the limit is left, which `value` may or may not say by itself.
    empties = (sym.le(size, 0) for size in source.shape)
    cases = [empty for empty in empties if not facts.given(empty).equal(value, limit)]
    return builder.emit(SizeValue(sym.select(sym.any_of(*cases), limit, value)))


def _extreme(element: Size, facts: Facts, *, is_least: bool) -> Size | None:
    """The least or the greatest value of a size that is linear in its axes."""
    for axis in axes_of(element):
        if (line := sym.linear_in(element, axis)) is None or axes_of(line[0]):
            return None
        slope, rest = line
        rises = facts.proves(sym.ge(slope, 0))
        if not rises and not facts.proves(sym.le(slope, 0)):
            return None
        element = rest if rises == is_least else rest + slope * (axis.extent - 1)
    return element
