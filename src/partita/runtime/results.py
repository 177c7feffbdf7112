"""How what a graph computes becomes what the caller gets. All of it is plain data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from partita.dtypes import Array
from partita.errors import FormatError
from partita.graph import Op, map_sizes
from partita.partition import Listed, Partition, index_keys
from partita.sym import Condition, Size, Symbol, evaluate

T = TypeVar("T")


@dataclass(slots=True)
class Outcome:
    """One finished run. `deliver` turns a NumPy array into the caller's kind of array."""

    inputs: Sequence[Array]
    results: Sequence[Array]
    symbols: Mapping[Symbol, int]
    deliver: Callable[[Array], Any]

    def known(self, value: T) -> T:
        """`value` with this run's ints in place of its symbolic sizes."""
        return map_sizes(value, lambda size: evaluate(size, self.symbols))


@dataclass(frozen=True)
class Output:
    @property
    def only_arranges(self) -> bool:
        """Whether it puts whole results in their places, and reads no input and no size."""
        return False

    def build(self, outcome: Outcome) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class ArrayOutput(Output):
    """An input or a result of the graph, seen through `views`."""

    source: Literal["inputs", "results"]
    position: int
    views: tuple[Op, ...] = ()

    @property
    def only_arranges(self) -> bool:
        return self.source == "results" and not self.views

    def array(self, outcome: Outcome) -> Array:
        array: Array = getattr(outcome, self.source)[self.position]
        for view in self.views:
            array = outcome.known(view).compute(array)
        return array

    def build(self, outcome: Outcome) -> Any:
        return outcome.deliver(self.array(outcome))


@dataclass(frozen=True)
class CutOutput(Output):
    """A list of views of `whole`. `partition` may be two tensors: the starts and the lengths."""

    whole: ArrayOutput
    dim: int
    partition: Partition | tuple[ArrayOutput, ArrayOutput]
    drops_axis: bool = False

    def build(self, outcome: Outcome) -> Any:
        if isinstance(self.partition, Partition):
            partition = outcome.known(self.partition)
        else:
            partition = Listed(*(column.array(outcome).tolist() for column in self.partition))
        whole, keys = self.whole.array(outcome), index_keys(partition, self.dim, self.drops_axis)
        return [outcome.deliver(whole[key]) for key in keys]


@dataclass(frozen=True)
class MappedOutput(Output):
    """A list of `count` values, each built by `item` from one array of every column.

    A column is two results: the arrays' elements end to end, and their shapes as rows.
    """

    count: Size
    columns: tuple[tuple[int, int], ...]
    item: Output

    def build(self, outcome: Outcome) -> Any:
        results = outcome.results
        columns = [_unpacked(results[values], results[shapes]) for values, shapes in self.columns]
        return [
            self.item.build(replace(outcome, results=[next(column) for column in columns]))
            for _ in range(evaluate(self.count, outcome.symbols))
        ]


def _unpacked(values: Array, shapes: Array) -> Iterator[Array]:
    stop = 0
    for shape in shapes.tolist():
        start, stop = stop, stop + math.prod(shape)
        try:
            item = values[start:stop].reshape(shape)
        except (ValueError, RuntimeError):  # NumPy's and PyTorch's. Only a forged file gets here.
            raise FormatError(f"the saved model cannot fill a list item of {shape}") from None
        yield item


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
    only_arranges = True

    def build(self, outcome: Outcome) -> Any:
        return self.value


@dataclass(frozen=True)
class ContainerOutput(Output):
    """A tuple, a list or a dict. `make` builds a richer type from the items, and is not saved."""

    kind: Literal["tuple", "list", "dict"]
    items: tuple[Output, ...]
    keys: tuple[Any, ...] = ()
    make: Callable[[list[Any]], Any] | None = None

    @property
    def only_arranges(self) -> bool:
        return all(item.only_arranges for item in self.items)

    def build(self, outcome: Outcome) -> Any:
        items = [item.build(outcome) for item in self.items]
        if self.make is not None:
            return self.make(items)
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        return items if self.kind == "list" else tuple(items)
