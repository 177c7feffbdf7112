"""Explanations of failed conditions, written before the sizes in them are known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from partita.errors import Error, ShapeError
from partita.sym.algebra import substitute
from partita.sym.expr import Condition, Shape, Size
from partita.sym.printing import show, show_shape


@dataclass(frozen=True)
class Message:
    """A template of ours, and what goes into its `{}`. Users' text belongs in `values`."""

    template: str
    values: tuple[str | Size | Shape, ...] = ()
    error: type[Error] = ShapeError

    def text(self, known: Mapping[Any, Size] | None = None) -> str:
        def fill(value: str | Size | Shape) -> str:
            if isinstance(value, str):
                return value
            if isinstance(value, tuple):
                return show_shape(tuple(substitute(size, known or {}) for size in value))
            return show(substitute(value, known or {}))

        return self.template.format(*map(fill, self.values))


def say(template: str, *values: str | Size | Shape, error: type[Error] = ShapeError) -> Message:
    return Message(template, values, error)


class Scope(Protocol):
    """Where a rule states its conditions: each is proved, refused now, or checked on every call."""

    def require(self, condition: Condition, message: Message) -> None: ...
