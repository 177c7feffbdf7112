"""What a front end hands over: a graph, and how calls reach it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from partita.dtypes import Array
from partita.graph import Graph
from partita.runtime.interface import Interface, Slot
from partita.runtime.results import ArrayOutput, ContainerOutput, Output
from partita.sym import Symbol


@dataclass(frozen=True)
class Program:
    """A graph, and how to give its results to the caller.

    `output` reads `symbols`, whose values are the graph's `sizes`. Each of `writes` is (input,
    result): the source program changes that input in place, and the result is its new contents.
    """

    graph: Graph
    output: Output
    symbols: tuple[Symbol, ...] = ()
    writes: tuple[tuple[int, int], ...] = ()
    interface: Interface | None = None
    """None if the arguments are just the graph's parameters, by position or by name."""

    @property
    def calls(self) -> Interface:
        names = tuple(parameter.origin.place for parameter in self.graph.parameters)
        return self.interface or Interface(dict.fromkeys(names, Slot.ARRAY), names)

    @property
    def returns_results_as_they_are(self) -> bool:
        """Whether the caller gets the one result bare, or several as a tuple, and nothing else."""
        plain = tuple(ArrayOutput("results", n) for n in range(len(self.graph.results)))
        expected = plain[0] if len(plain) == 1 else ContainerOutput("tuple", plain)
        return not self.writes and self.output == expected


@dataclass(slots=True)
class Call:
    """One call's arguments. `values` has an array or an int for each parameter of the graph.

    Calls with equal keys may share a program. `context` is whatever else translation needs.
    """

    key: Hashable
    values: Sequence[Any]
    context: Any = None
    device: str = "cpu"


class Source(Protocol):
    """A model in a front end's terms."""

    @property
    def name(self) -> str: ...

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call: ...

    def ahead_of_time(self) -> tuple[Hashable, Program] | None:
        """The program for ordinary calls and their key, if it can be made before any call."""

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        """A program for a call whose key is new, or which the earlier programs' guards refused."""
