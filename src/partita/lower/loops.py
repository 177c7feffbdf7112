"""Brings a nest's loops into their simplest form: no division, no joins, as few as possible."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

from partita import sym
from partita.lower.hints import guess
from partita.lower.terms import Dot, Loops, Nest, Pieces, Term, transform, walk
from partita.sym import Axis, Facts, Size, axes_of, parts_of, substitute
from partita.sym.expr import FloorDiv, from_terms, terms_of

N = TypeVar("N", bound=Nest)

_MOST_EXTRA_PARTS = 64


class CannotCutError(Exception):
    """A join is read in an order that cuts across its pieces."""


def reindexed(
    nest: N,
    facts: Facts,
    positions: Mapping[Axis, Size] | None = None,
    loops: Mapping[Axis, tuple[Axis, ...]] | None = None,
    terms: Mapping[Term, Term] | None = None,
) -> N:
    """`nest` with axes replaced by `positions` and their loops by `loops`, and simplified."""

    def on_size(size: Any) -> Any:
        return facts.simplify(substitute(size, positions) if positions else size)

    def on_term(term: Term, visit: Callable[[Any], Any]) -> Any:
        if terms and term in terms:
            return visit(terms[term])
        if isinstance(term, Loops):
            axes = (new for old in term.members for new in (loops or {}).get(old, (old,)))
            return Loops(tuple(a for a in map(facts.simplify, axes) if isinstance(a, Axis)))
        return None

    return transform(nest, on_size, on_term)


def _index_sizes(nest: Nest) -> list[Any]:
    terms = (term for term in walk(nest) if not isinstance(term, Loops))
    return list(dict.fromkeys(size for term in terms for size in term.sizes))


def _loop_lists(nest: Nest) -> list[Loops]:
    return [term for term in walk(nest) if isinstance(term, Loops)]


def _merged_once(nest: N, facts: Facts) -> N | None:
    """Two neighbouring loops as one, where every offset steps through them as one."""
    sizes = _index_sizes(nest)
    for loops in _loop_lists(nest):
        for outer, inner in pairwise(loops.members):
            both = Axis(inner.name, facts.simplify(outer.extent * inner.extent))
            rest = {inner: both - outer * inner.extent}
            if not any(outer in axes_of(substitute(size, rest)) for size in sizes):
                return reindexed(nest, facts, {outer: 0, inner: both}, {outer: (), inner: (both,)})
    return None


def _split_once(nest: N, facts: Facts) -> N | None:
    """A loop as two, where that turns a quotient of its axis into an axis."""
    own = {axis for loops in _loop_lists(nest) for axis in loops.members}
    for part in parts_of(*_index_sizes(nest)):
        if isinstance(part, FloorDiv) and isinstance(axis := part.dividend, Axis) and axis in own:
            step = part.divisor
            count, rest = sym.divide(axis.extent, step)
            if rest != 0 and isinstance(step, int) and facts.proves(sym.divides(step, axis.extent)):
                count, rest = axis.extent // step, 0
            if rest != 0 or axes_of(step) or not facts.proves(sym.ge(step, 0)):
                continue
            outer, inner = Axis(axis.name + "a", count), Axis(axis.name + "b", step)
            split = reindexed(nest, facts, {axis: outer * step + inner}, {axis: (outer, inner)})
            if FloorDiv(inner, step) not in parts_of(*_index_sizes(split)):
                return split
    return None


def _simplified(nest: N, facts: Facts) -> N:
    for change in (_merged_once, _split_once, _merged_once):
        while (changed := change(nest, facts)) is not None:
            nest = changed
    return nest


def _with_sums_in_order(nest: N) -> N:
    """A product's terms may come in any order, so they come as its left operand lies in memory."""

    def on_term(term: Term, visit: Callable[[Any], Any]) -> Term | None:
        if not isinstance(term, Dot):
            return None
        offset = term.left.offset
        order = sorted(
            term.loops.members,
            key=lambda a: -abs(guess(substitute(offset, {a: 1})) - guess(offset)),
        )
        return Dot(term.dtype, Loops(tuple(order)), term.left, term.right)

    is_mixed = any(isinstance(t, Dot) and len(t.loops.members) > 1 for t in walk(nest))
    return transform(nest, lambda size: size, on_term) if is_mixed else nest


def without_axes(size: Size) -> Size:
    """The terms of a sum that mention no axis."""
    return from_terms({atoms: n for atoms, n in terms_of(size).items() if not axes_of(*atoms)})


def _boundaries(pieces: Pieces, axis: Axis, facts: Facts) -> list[Size] | None:
    """The positions on `axis` at which each piece ends, if that axis alone picks the piece."""
    slope, rest = sym.linear_in(pieces.position, axis) or (0, 0)
    start = without_axes(rest)
    if slope == 0 or axes_of(slope):
        return None
    if rest == start and isinstance(slope, int) and slope > 0:
        return [sym.ceildiv(end - start, slope) for end in pieces.ends]
    steps = [sym.divide(end - start, slope) for end in pieces.ends]
    inside = facts.proves(sym.all_of(sym.ge(rest, start), sym.lt(rest - start, slope)))
    return [whole for whole, _ in steps] if inside and all(r == 0 for _, r in steps) else None


def _cut(nest: N, facts: Facts) -> list[N] | None:
    """One nest for each piece of the outermost join, if there is one and it can be cut."""
    pieces = next((term for term in reversed(walk(nest)) if isinstance(term, Pieces)), None)
    if pieces is None:
        return None
    if not axes_of(pieces.position):
        return _choose(nest, pieces, facts)
    for axis in nest.loops.members:
        if (ends := _boundaries(pieces, axis, facts)) is not None:
            break
    else:
        return None
    bounds = [
        0,
        *(facts.simplify(sym.clamp(end, 0, axis.extent)) for end in ends[:-1]),
        axis.extent,
    ]
    parts = []
    for (start, end), value in zip(pairwise(bounds), pieces.values, strict=True):
        own = Axis(axis.name, facts.simplify(end - start))
        if own.extent != 0:
            parts.append(
                reindexed(nest, facts, {axis: own + start}, {axis: (own,)}, {pieces: value})
            )
    return parts


def _choose(nest: N, pieces: Pieces, facts: Facts) -> list[N]:
    """As `_cut`, where the sizes alone pick the piece: each nest runs once or not at all."""
    parts = []
    for (start, end), value in zip(pairwise((0, *pieces.ends)), pieces.values, strict=True):
        inside = sym.all_of(sym.le(start, pieces.position), sym.lt(pieces.position, end))
        if (times := facts.simplify(sym.select(inside, 1, 0))) != 0:
            once = Axis(f"when{len(nest.loops.members)}", times)
            guarded = type(nest)(Loops((once, *nest.loops.members)), *nest.fields[1:])
            parts.append(reindexed(guarded, facts, terms={pieces: value}))
    return parts


def normalised(nest: N, facts: Facts) -> list[N]:
    """Nests that together do the work of `nest`."""
    allowed = _MOST_EXTRA_PARTS + sum(len(t.values) for t in walk(nest) if isinstance(t, Pieces))
    pending, done = [reindexed(nest, facts)], []
    while pending:
        nest = pending.pop()
        # Merging or splitting loops can hide the axis that picks a piece, or bring it to light.
        if (parts := _cut(nest, facts)) is None:
            parts = _cut(nest := _simplified(nest, facts), facts)
        if parts is not None:
            pending += reversed(parts)
        elif any(isinstance(term, Pieces) for term in walk(nest)):
            raise CannotCutError
        elif nest.loops.count != 0:
            done.append(_with_sums_in_order(nest))
        if len(pending) + len(done) > allowed:
            raise CannotCutError
    return done
