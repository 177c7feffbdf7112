"""The calls that one program serves, as data. A saved model binds its arguments by this alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from partita.dtypes import Array


class Slot(Enum):
    """A part of an argument that goes to the graph's next parameter."""

    ARRAY = "array"
    INT = "int"


@dataclass(frozen=True, eq=False)
class Interface:
    """The graph's parameters are the slots of `arguments` in order, then `state`, then a seed.

    An argument nests tuples, lists and dicts. Each leaf is a `Slot`, or the value that it must be.
    """

    arguments: Mapping[str, Any]
    positional: tuple[str, ...]
    """The names that arguments given by position take."""
    optional: tuple[str, ...] = ()
    """Arguments without slots that a call may leave out."""
    state: tuple[Array, ...] = ()
    """Buffers that the model keeps, and changes on each call."""
    has_seed: bool = False
    output_names: tuple[str, ...] = ()
    """Empty, unless the source names its outputs."""
