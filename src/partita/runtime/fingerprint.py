"""Digests of what compiled code depends on: the program, and the compiler itself."""

from __future__ import annotations

import dataclasses
import hashlib
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from partita import stowage
from partita.dtypes import Array
from partita.graph import Graph, Node
from partita.sym import Symbolic

_PACKAGE = Path(__file__).parent.parent
_IMPORTED = time.time_ns()


@cache
def _sources() -> list[Path]:
    return sorted(_PACKAGE.rglob("*.py"))


@cache
def compiler() -> str:
    """It covers every line of Partita's source, so no change can forget to raise a version."""
    hashed = hashlib.sha256(f"{sys.version} {np.__version__}".encode())
    for path in _sources():
        hashed.update(path.read_bytes())
    return hashed.hexdigest()


def compiler_is_on_disk() -> bool:
    """False once Partita is edited or upgraded under this process, which then runs other code."""
    return bool(_sources()) and all(path.stat().st_ctime_ns < _IMPORTED for path in _sources())


class GraphDigest:
    """Covers every operator, check, origin and weight. `constants` are in the order of use."""

    def __init__(self, graph: Graph) -> None:
        self.constants: list[Array] = []
        self.is_ours = True
        """Whether Partita's own source defines all of the operators."""
        self._numbers: dict[object, int] = {}
        self._lines: list[str] = []
        self._lines.append(self._text(graph))
        self.text = hashlib.sha256("\n".join(self._lines).encode()).hexdigest()

    def _text(self, value: Any) -> str:
        if isinstance(value, Node | Symbolic):  # Those are shared, so each is spelled out once.
            if value not in self._numbers:
                self._lines.append(self._fields(value))
                self._numbers[value] = len(self._numbers)
            return f"%{self._numbers[value]}"
        if isinstance(value, tuple):
            return f"({','.join(map(self._text, value))})"
        if isinstance(value, np.ndarray):
            self.constants.append(value)
            return f"{value.dtype.name}{value.shape}{stowage.digest(value)}"
        return self._fields(value) if _field_names(value.__class__) is not None else ascii(value)

    def _fields(self, value: Any) -> str:
        kind = value.__class__
        self.is_ours &= kind.__module__.startswith("partita.")
        fields = tuple([getattr(value, name) for name in _field_names(kind) or ()])
        return f"{kind.__module__}.{kind.__name__}{self._text(fields)}"


@cache
def _field_names(kind: Any) -> tuple[str, ...] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))
