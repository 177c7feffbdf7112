"""Scatters whose targets may repeat, as work that can all run at once."""

from __future__ import annotations

from dataclasses import dataclass

from partita.dtypes import BOOL, INT64, is_integer
from partita.lower import terms
from partita.lower.plan import Address, Buffer, Part
from partita.lower.terms import Load, Loops, Map, Nest, SizeOf, Store, Update, Value
from partita.sym import Size

_FEW = 8  # Updates that one program takes in order sooner than three kernels would.


@dataclass(frozen=True, eq=False)
class Claimed(Nest):
    """Stores at the points where a condition `holds`."""

    holds: Value
    store: Store


def has_atomic(nest: Update) -> bool:
    """Whether its updates may meet, and the hardware can combine them in any order."""
    dtype = nest.store.target.dtype
    combines = ("add", "minimum", "maximum") if is_integer(dtype) else ("add",)
    return bool(nest.along.members) and dtype.itemsize >= 4 and nest.combine in combines


def needs_claims(nest: Nest) -> bool:
    if not isinstance(nest, Update) or nest.combine is not None:
        return False
    return not isinstance(nest.along.count, int) or nest.along.count > _FEW


def with_claims(part: Part) -> tuple[Buffer, list[Part]]:
    """A buffer, and three parts to run in turn, after which the last update to each target stands.

    The buffer has a place for each target, where the greatest of the updates' numbers is found.
    """
    nest = part.nest
    assert isinstance(nest, Update)
    target, everywhere = nest.store.target, Loops(nest.along.members + nest.loops.members)
    home = part.slots[target.slot]
    claims = Buffer("owned", INT64, home.buffer.size)
    slots = (*part.slots, Address(claims, home.offset))
    number: Size = 0
    for axis in nest.along.members:
        number = number * axis.extent + axis
    claim, own = Load(INT64, len(part.slots), target.offset, target.lookups), SizeOf(INT64, number)
    nests = (
        Map(everywhere, (Store(claim, terms.literal(0, INT64)),)),
        Update(nest.loops, nest.along, "maximum", Store(claim, own)),
        Claimed(everywhere, terms.Apply(BOOL, "eq", (claim, own)), nest.store),
    )
    return claims, [Part(each, slots) for each in nests]
