"""How a nest's loops divide into the batches, rows and columns of its matrix products."""

from __future__ import annotations

from dataclasses import dataclass

from partita.lower.hints import guess_count
from partita.lower.nests import is_contiguous
from partita.lower.terms import Dot, Load, Nest, walk
from partita.sym import Axis, Size, axes_of, linear_in

_WIDE_ENOUGH = 16


@dataclass(frozen=True)
class Products:
    """No right operand depends on `rows`, and no left operand on `column`."""

    dots: tuple[Dot, ...]
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis | None

    def matrices(self, dot: Dot) -> list[Axis]:
        """The batch axes along which a product's right operand changes."""
        return [axis for axis in self.batch if axis in dot.right.axes]


def products_of(nest: Nest) -> Products:
    dots, loops = tuple(t for t in walk(nest) if isinstance(t, Dot)), nest.loops.members
    columns = [a for a in loops if all(a in d.right.axes and a not in d.left.axes for d in dots)]
    column = max(
        reversed(columns),
        key=lambda axis: min(guess_count(axis.extent), _WIDE_ENOUGH),
        default=None,
    )
    rows = tuple(axis for axis in loops if not any(axis in dot.right.axes for dot in dots))
    return Products(
        dots, tuple(a for a in loops if a not in rows and a is not column), rows, column
    )


def stride_along(offset: Size, axis: Axis) -> Size | None:
    """How far one step along `axis` moves an offset, if that is the same everywhere."""
    line = linear_in(offset, axis)
    return None if line is None or axes_of(line[0]) else line[0]


def has_strided_rows(dot: Dot) -> bool:
    """Whether the left operand is a start for each row, plus a stride for each summed axis."""
    return all(stride_along(dot.left.offset, axis) is not None for axis in dot.loops.members)


def is_tidy(nest: Nest, products: Products) -> bool:
    """Whether the loops keep rows apart from columns, and a row's columns side by side."""
    strides = (stride_along(d.right.offset, a) for d in products.dots for a in nest.loops.members)
    if (column := products.column) is None or any(stride is None for stride in strides):
        return False
    operands = {load for dot in products.dots for load in (dot.left, dot.right)}
    loads = (
        t for t in walk(nest) if isinstance(t, Load) and t not in operands and column in t.axes
    )
    return guess_count(column.extent) < _WIDE_ENOUGH or all(
        is_contiguous(load, column) for load in loads
    )
