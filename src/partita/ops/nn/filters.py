"""Reading an axis between its elements: what resizing and grid sampling have in common."""

from __future__ import annotations

from dataclasses import dataclass

from partita.dtypes import INT64
from partita.ops.arithmetic import floor, maximum, where
from partita.ops.creation import positions
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor
from partita.sym import Size


@dataclass(frozen=True)
class Filter:
    """The triangle, or with a `coefficient` Keys's cubic."""

    coefficient: float | None = None

    @property
    def radius(self) -> int:
        return 1 if self.coefficient is None else 2

    def weight(self, distance: Tensor) -> Tensor:
        """The share of an element that is `distance` away, which is not negative."""
        if (a := self.coefficient) is None:
            return maximum(1 - distance, 0)
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = ((distance - 5) * distance + 8) * distance * a - 4 * a
        return where(distance >= 2, 0, where(distance <= 1, near, far))


def neighbours(coordinates: Tensor, reach: Size) -> tuple[Tensor, Tensor]:
    """The `reach` positions on each side of each coordinate, along a new first axis, and their
    distances from it."""
    offsets = positions(2 * reach, coordinates.builder, trailing=coordinates.ndim) + (1 - reach)
    below = floor(coordinates)
    return cast(below, INT64) + offsets, abs(offsets - (coordinates - below))
