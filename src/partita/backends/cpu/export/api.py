"""What the header and the generated code agree on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from partita import limits
from partita.dtypes import BY_NAME
from partita.graph import Node

MESSAGE_BYTES = 1024

DTYPE_CODES = {dtype: code for code, dtype in enumerate(BY_NAME.values(), 1)}


class Tensor(IntEnum):
    """The words of a `partita_tensor`."""

    DATA = 0
    DTYPE = 1
    RANK = 2
    SHAPE = 3
    WORDS = SHAPE + limits.MAX_RANK


class Outcome(IntEnum):
    OK = 0
    BAD_INPUT = 1
    CHECK_FAILED = 2
    NO_MEMORY = 3
    TOO_LARGE = 4
    BAD_WEIGHTS = 5
    WRONG_CPU = 6


@dataclass(frozen=True)
class Signature:
    """The tensors that a caller passes and gets. `name` starts every C identifier."""

    name: str
    inputs: Sequence[tuple[str, Node]]
    outputs: Sequence[tuple[str, Node]]
