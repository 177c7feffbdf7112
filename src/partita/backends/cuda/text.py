"""Python source, written line by line. Every name in it is ours, so users' text cannot reach it."""

from __future__ import annotations

import hashlib
import itertools
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Text:
    """The body of one function. An expression is computed once in a block."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.named: ChainMap[str, str] = ChainMap()
        self._numbers, self._depth = itertools.count(), 1

    def line(self, statement: str) -> None:
        self.lines.append("    " * self._depth + statement)

    def variable(self, expression: str, stem: str = "v") -> str:
        """A new name, which later lines may assign again."""
        name = f"{stem}{next(self._numbers)}"
        self.line(f"{name} = {expression}")
        return name

    def name(self, expression: str) -> str:
        if expression not in self.named:
            self.named[expression] = self.variable(expression)
        return self.named[expression]

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self.named, self._depth, start = self.named.new_child(), self._depth + 1, len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self.named, self._depth = self.named.parents, self._depth - 1

    def function(self, name: str, parameters: list[str]) -> str:
        return "\n".join([f"def {name}({', '.join(parameters)}):", *self.lines, ""])


def define(source: str, name: str, names: Mapping[str, Any]) -> Any:
    """The function that `source` defines. Triton and tracebacks can read its lines."""
    file = f"<partita {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"__name__": __name__, **names}
    exec(compile(source, file, "exec", dont_inherit=True), scope)
    return scope.pop(name)  # So that no cycle keeps `names`, and the memory in them, alive.
