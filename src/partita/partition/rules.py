"""Each way of cutting, as one function from a length and an argument to pieces."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import sub
from typing import Any

from partita import limits
from partita.errors import LimitError
from partita.partition.layouts import Balanced, Blocks, Listed, Piece, starts_of
from partita.sym import (
    Condition,
    Message,
    Scope,
    Size,
    all_of,
    any_of,
    divides,
    eq,
    floordiv,
    ge,
    le,
    lt,
    maximum,
    minimum,
    say,
    select,
    total,
)

# No axis is this long, so a greater divisor gives the same quotient, but could overflow 64 bits.
_BEYOND_ANY_AXIS = 2**62
_SIZES_SHOWN = 32


class _AtOnce:
    def require(self, condition: Condition, message: Message) -> None:
        if not condition:
            raise message.error(message.text())


AT_ONCE: Scope = _AtOnce()
"""The scope for rules that run on ints: a condition that fails raises its error."""


def chunk(length: Size, count: Size, scope: Scope) -> Blocks:
    """Pieces of ceil(length / count), so maybe fewer than `count`."""
    _require_positive("chunk", count, scope)
    step = _rounded_up(length, count)
    actual = select(eq(length, 0), count, _rounded_up(length, maximum(step, 1)))
    require_few("chunk", actual, scope, at_most=count)
    return Blocks(actual, step, length, when_empty=count)


def split(length: Size, size: Size, scope: Scope, *, when_empty: int = 1) -> Blocks:
    """Pieces of `size`. An axis of length 0 gives `when_empty` of them, which is 1 or 0."""
    message = say("split needs a positive size, but got {} for a length of {}", size, length)
    scope.require(ge(size, 0), message)
    scope.require(any_of(ge(size, 1), eq(length, 0)), message)
    step = min(size, _BEYOND_ANY_AXIS) if isinstance(size, int) else size
    count = maximum(_rounded_up(length, maximum(step, 1)), when_empty)
    require_few("split", count, scope)
    return Blocks(count, step, length, when_empty)


def split_sizes(
    length: Size, sizes: Sequence[Size], scope: Scope, *, allow_rest: bool = True
) -> Listed:
    """Pieces of these sizes. With `allow_rest`, one may be -1 and takes what the others leave."""
    require_few("split", len(sizes), scope)
    known = _as_ints(sizes)
    lengths, given = list(sizes), total(sizes) if known is None else sum(known)
    if len(sizes) <= _SIZES_SHOWN:
        message = wrong_sizes(length, "{}", tuple(sizes), allow_rest=allow_rest)
    else:
        got = "{} sizes that add up to {}"
        message = wrong_sizes(length, got, len(sizes), given, allow_rest=allow_rest)
    missing = length - given
    if allow_rest and -1 in lengths:
        lengths[lengths.index(-1)] += missing
    elif allow_rest and known is None:  # If two turn out to be -1, a condition below fails.
        lengths = [size + select(eq(size, -1), missing, 0) for size in sizes]
    starts = starts_of(lengths)
    # What follows implies these bounds, but only as long as a sum of 64-bit values does not wrap.
    for size in () if known and isinstance(length, int) else _deciding(sizes):
        scope.require(all_of(ge(size, -1), le(size, length)), message)
    for size in _deciding(lengths):
        scope.require(ge(size, 0), message)
    scope.require(eq(starts[-1] + lengths[-1] if sizes else 0, length), message)
    return Listed(tuple(starts), tuple(lengths), is_tiling=True)


def wrong_sizes(
    length: Size, got: str, *values: Size | tuple[Size, ...], allow_rest: bool
) -> Message:
    negative = "; one may be -1, for the rest" if allow_rest else ""
    return say(
        f"split needs sizes that add up to the length {{}}, but got {got}\n"
        f"  sizes must not be negative{negative}",
        length,
        *values,
    )


def split_even(length: Size, count: Size, scope: Scope) -> Balanced:
    """`count` equal pieces."""
    _require_positive("split_even", count, scope)
    require_few("split_even", count, scope)
    template = (
        "split_even needs a length that {} divides, but got {}\n"
        "  tensor_split(x, {}) gives pieces that differ by at most one"
    )
    scope.require(divides(count, length), say(template, count, length, count))
    return Balanced(count, floordiv(length, count))


def tensor_split(length: Size, count: Size, scope: Scope) -> Balanced:
    """`count` pieces that differ by at most one, the longer ones first."""
    _require_positive("tensor_split", count, scope)
    require_few("tensor_split", count, scope)
    step = floordiv(length, count)
    return Balanced(count, step, longer=length - count * step)


def split_at(length: Size, indices: Sequence[Size], scope: Scope) -> Listed:
    """The slices between neighbouring indices, which are clamped as Python's are."""
    require_few("tensor_split", len(indices) + 1, scope)
    known = _as_ints([0, *indices, length])
    if known is not None and known == sorted(known):  # Nothing to clamp.
        return Listed(tuple(known[:-1]), tuple(map(sub, known[1:], known)), is_tiling=True)
    starts = (0, *(slice_bound(length, index) for index in indices))
    stops = (*starts[1:], length)
    return Listed(starts, tuple(maximum(b - a, 0) for a, b in zip(starts, stops, strict=True)))


def slice_bound(length: Size, index: Size) -> Size:
    """The position that `index` stands for as a bound of a slice."""
    if isinstance(index, int) and abs(index) >= _BEYOND_ANY_AXIS:
        return length if index > 0 else 0
    return select(lt(index, 0), maximum(index + length, 0), minimum(index, length))


def unbind(length: Size, scope: Scope) -> Balanced:
    """One piece per index."""
    require_few("unbind", length, scope)
    return Balanced(length, 1)


def narrow(length: Size, start: Size, size: Size, scope: Scope) -> Piece:
    """One range. A negative start counts from the end."""
    message = say("narrow cannot take {} from {} on an axis of length {}", size, start, length)
    first = select(lt(start, 0), start + length, start)
    # The bounds on each value alone keep the sum below from wrapping around.
    scope.require(all_of(ge(start, -length), le(start, length)), message)
    scope.require(all_of(ge(size, 0), le(size, length)), message)
    scope.require(le(first + size, length), message)
    return first, size


def require_few(name: str, count: Size, scope: Scope, at_most: Size | None = None) -> None:
    is_few = le(count, limits.MAX_PIECES)
    if is_few is not True:
        template = f"{{}} would give {{}} pieces, but the limit is {limits.MAX_PIECES:,}"
        is_few = is_few if at_most is None else any_of(le(at_most, limits.MAX_PIECES), is_few)
        scope.require(is_few, say(template, name, count, error=LimitError))


def _require_positive(name: str, count: Size, scope: Scope) -> None:
    if (is_positive := ge(count, 1)) is not True:
        scope.require(is_positive, say("{} needs a positive count, but got {}", name, count))


def _rounded_up(length: Size, divisor: Size) -> Size:
    divisor = min(divisor, _BEYOND_ANY_AXIS) if isinstance(divisor, int) else divisor
    return floordiv(length - 1, divisor) + 1


def _as_ints(sizes: Any) -> Sequence[int] | None:
    """`sizes` if none is symbolic, so that Python's own loops can work on a long list."""
    return sizes if {int}.issuperset(map(type, sizes)) else None


def _deciding(sizes: Sequence[Size]) -> Iterable[Size]:
    """Sizes that lie in a range only if all do."""
    distinct = dict.fromkeys(sizes)
    known = _as_ints(distinct)
    return (min(known), max(known)) if known else distinct
