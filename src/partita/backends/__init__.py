"""The back ends, and the registry that finds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from partita.arrays import Arrays
from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.graph import Graph, Node
from partita.runtime.options import Options

if TYPE_CHECKING:
    from partita.lower.plan import Kernel, Plan

ENTRY_POINT_GROUP = "partita.backends"
_BUILT_IN = ("cpu", "cuda", "reference")


class Executable(Protocol):
    """A compiled graph. Any number of threads may run it at once."""

    @property
    def plan(self) -> Plan | None:
        """The kernels and buffers, for a back end that lowers the graph."""

    def run(self, inputs: Sequence[Array]) -> tuple[Sequence[Array], Sequence[int]]:
        """The graph's results, in memory of their own, and its sizes. May raise `CheckFailed`."""

    def kernel_seconds(self, inputs: Sequence[Array]) -> dict[Kernel, float]:
        """How long each of the plan's kernels takes in one run."""

    def listings(self) -> dict[str, str]:
        """The generated code as text, by file name."""

    def shortcut(self) -> Callable[..., Any] | None:
        """A faster way in, from arrays to one bare result or a tuple of several.

        It gives NotImplemented, having changed nothing, for any call that it cannot finish.
        """


class Backend(Protocol):
    """What a back end's module, or the object that its entry point names, provides."""

    def claims(self, node: Node) -> bool:
        """Whether it takes this composite whole. The others are decomposed before `compile`."""

    def compile(self, graph: Graph, options: Options) -> Executable: ...


@runtime_checkable
class Caching(Protocol):
    """A back end that keeps its work in `runtime.cache`, and so may not need the passes to run."""

    def compile_cached(
        self, source: Graph, optimised: Callable[[], Graph], options: Options
    ) -> Executable: ...


@cache
def find(device: str) -> Backend:
    if device in _BUILT_IN:
        return cast(Backend, import_module(f"{__name__}.{device}"))
    from importlib.metadata import entry_points  # Slow to import, and rarely needed.

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if device not in installed.names:
        known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
        raise ArgumentError(f"there is no device {device!r}; the devices are {known}")
    return cast(Backend, installed[device].load())


@cache
def arrays_of(device: str) -> Arrays:
    """NumPy's, unless the back end has `arrays` of its own."""
    return getattr(find(device), "arrays", Arrays())
