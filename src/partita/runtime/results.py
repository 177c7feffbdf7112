"""How what a graph computes becomes what the caller gets. All of it is plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from partita.dtypes import Array
from partita.graph import Op, map_sizes
from partita.sym import Condition, Size, Symbol, evaluate


@dataclass(slots=True)
class Outcome:
    """One finished run. `deliver` turns a NumPy array into the caller's kind of array."""

    inputs: Sequence[Array]
    results: Sequence[Array]
    symbols: Mapping[Symbol, int]
    deliver: Callable[[Array], Any]


@dataclass(frozen=True)
class Output:
    def build(self, outcome: Outcome) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class ArrayOutput(Output):
    """An input or a result of the graph, seen through `views`."""

    source: Literal["inputs", "results"]
    position: int
    views: tuple[Op, ...] = ()

    def array(self, outcome: Outcome) -> Array:
        array: Array = getattr(outcome, self.source)[self.position]
        for view in self.views:
            array = map_sizes(view, lambda size: evaluate(size, outcome.symbols)).compute(array)
        return array

    def build(self, outcome: Outcome) -> Any:
        return outcome.deliver(self.array(outcome))


@dataclass(frozen=True)
class SizeOutput(Output):
    """A Python int, or a bool for a condition."""

    value: Size | Condition

    def build(self, outcome: Outcome) -> Any:
        return evaluate(self.value, outcome.symbols)


@dataclass(frozen=True)
class NumberOutput(Output):
    """A rank-0 result as a Python number."""

    position: int

    def build(self, outcome: Outcome) -> Any:
        return outcome.results[self.position].item()


@dataclass(frozen=True)
class FixedOutput(Output):
    """A value that is the same on every call, such as None."""

    value: Any

    def build(self, outcome: Outcome) -> Any:
        return self.value


@dataclass(frozen=True)
class ContainerOutput(Output):
    """A tuple, a list or a dict. `make` builds a richer type from the items, and is not saved."""

    kind: Literal["tuple", "list", "dict"]
    items: tuple[Output, ...]
    keys: tuple[Any, ...] = ()
    make: Callable[[list[Any]], Any] | None = None

    def build(self, outcome: Outcome) -> Any:
        items = [item.build(outcome) for item in self.items]
        if self.make is not None:
            return self.make(items)
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        return items if self.kind == "list" else tuple(items)
