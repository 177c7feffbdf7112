"""What every back end asks about a nest before it chooses a schedule."""

from __future__ import annotations

from functools import lru_cache

from partita import sym
from partita.dtypes import FLOAT32, FLOAT64, DType, computed_in
from partita.lower import terms
from partita.lower.hints import guess_count
from partita.lower.terms import Dot, Load, Nest, Reduction, Term, transform, walk
from partita.sym import Axis, Size, Symbol, Symbolic, axes_of, linear_in, substitute
from partita.sym.expr import Atom

_SHORT_SUM = 256
"""The most terms that one plain accumulator takes."""

_LEAST_ROW = 8
"""A reduction shorter than this does not deserve lanes of its own."""


@lru_cache(maxsize=1024)
def parameters(nest: Nest) -> tuple[Atom, ...]:
    """The sizes that a nest's code is given: the greatest atoms that mention no axis."""
    found: dict[Atom, None] = {}

    def visit(size: Symbolic) -> None:
        if isinstance(size, Atom) and not axes_of(size):
            found[size] = None
        else:
            for child in size.children:
                visit(child)

    for term in walk(nest):
        for size in term.sizes:
            visit(size)
    return tuple(found)


def slot_count(nest: Nest) -> int:
    return 1 + max(term.slot for term in walk(nest) if isinstance(term, Load))


@lru_cache(maxsize=4096)
def linear(load: Load, axis: Axis) -> tuple[Size, Size] | None:
    """`load`'s stride along `axis` and the rest of its offset, if it has one stride."""
    if any(axis in lookup.axes for lookup in load.lookups):
        return None
    return linear_in(load.offset, axis)


def is_contiguous(load: Load, axis: Axis) -> bool:
    """Whether neighbours along `axis` are neighbours in memory, unless that axis broadcasts."""
    line = linear(load, axis)
    return line is not None and (line[0] == 1 or isinstance(line[0], sym.expr.Select))


def as_reduction(term: Dot | Reduction) -> Reduction:
    if isinstance(term, Reduction):
        return term
    product = terms.Apply(term.dtype, "mul", (term.left, term.right))
    return Reduction(term.dtype, "add", term.loops, product)


def is_long(count: Size, lanes: int = 1) -> bool:
    """Whether a plain sum of so many terms could lose too much to rounding."""
    return not isinstance(count, int) or count > _SHORT_SUM * lanes


def accumulator_type(combine: str, dtype: DType, count: Size, lanes: int = 1) -> DType:
    widens = combine in ("add", "mul") and computed_in(dtype) == FLOAT32 and is_long(count, lanes)
    return FLOAT64 if widens else computed_in(dtype)


def reductions(nest: Term) -> list[Reduction]:
    return [as_reduction(term) for term in walk(nest) if isinstance(term, Reduction | Dot)]


def reads_along_itself(reduction: Reduction, axis: Axis) -> bool:
    """Whether its reads run along its own last axis more than along `axis`."""
    if not reduction.loops.members:
        return False
    own = reduction.loops.members[-1]
    loads = [term for term in walk(reduction) if isinstance(term, Load)]
    strided = [load for load in loads if axis in load.axes and not is_contiguous(load, axis)]
    return guess_count(own.extent) >= _LEAST_ROW and any(
        is_contiguous(load, own) for load in strided
    )


def shared_depth(nest: Nest) -> int:
    """How many of the outer loops tasks can share without repeating a reduction."""
    loops = nest.loops.members
    outermost = (r for r in reductions(nest) if r.axes and r.axes <= {*loops})
    return min((1 + max(map(loops.index, r.axes)) for r in outermost), default=len(loops))


@lru_cache(maxsize=1024)
def generalised(nest: Nest) -> tuple[Nest, dict[Symbol, Size]]:
    """`nest` with its symbols numbered, and what each of the new ones stands for."""
    names = {old: Symbol(f"n{n}", n, old.signed) for n, old in enumerate(nest.symbols)}
    general = transform(nest, lambda size: substitute(size, names))
    return general, {new: old for old, new in names.items()}
