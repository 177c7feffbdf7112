"""A compiled program, loaded into this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from partita.backends.cpu import host, machine
from partita.backends.cpu.abi import RUN, Status
from partita.backends.cpu.driver import Compiled
from partita.dtypes import INT64, Array, as_dtype
from partita.errors import AllocationError, LimitError
from partita.graph import CheckFailed, Graph
from partita.lower.plan import Kernel, Plan
from partita.runtime.inputs import bind_symbols


class Executable:
    """`lowered` gives the plan that `compiled` was made from. Code from the cache may never ask."""

    def __init__(
        self, graph: Graph, compiled: Compiled, lowered: Callable[[], Plan], context: Sequence[int]
    ) -> None:
        self.compiled, self._graph, self._lowered = compiled, graph, lowered
        library = machine.Library(compiled.objects, [RUN])
        machine.make_room(sum(array.nbytes for array in compiled.weights))
        weights = np.array([array.ctypes.data for array in compiled.weights], INT64)
        nodes = (*graph.parameters, *graph.results)
        types = [word for node in nodes for word in (id(as_dtype(node.dtype)), len(node.shape))]
        self._words = words = compiled.answers + len(compiled.symbols)
        self._sizes = slice(1 + compiled.answers - len(graph.sizes), 1 + compiled.answers)
        head = library.address(RUN), weights.ctypes.data, len(graph.parameters), len(graph.results)
        owners = library, weights, compiled.weights

        def entry(reports: bool, context: Sequence[int]) -> Callable[..., Any]:
            objects = id(np.ndarray), id(NotImplemented)
            return host.shared().function(
                [*head, words, reports, *objects, *context, *types], owners
            )

        self._entry, self._context = entry, context
        self._shortcut, self._reporting = entry(False, context), entry(True, context)

    @property
    def plan(self) -> Plan:
        return self._lowered()

    def shortcut(self) -> Callable[..., Any]:
        return self._shortcut

    def run(self, inputs: Sequence[Array]) -> tuple[Sequence[Array], Sequence[int]]:
        return self._run(self._reporting, inputs)

    def kernel_seconds(self, inputs: Sequence[Array]) -> dict[Kernel, float]:
        nanoseconds = np.zeros(len(self.plan.kernels) + 1, INT64)
        self._run(self._entry(True, host.shared().timed(self._context, nanoseconds)), inputs)
        return dict(zip(self.plan.kernels, (nanoseconds / 1e9).tolist(), strict=False))

    def listings(self) -> dict[str, str]:
        own = (code for code in self.compiled.objects if isinstance(code, machine.ObjectCode))
        return {name: text for code in own for name, text in code.listings().items()}

    def _run(
        self, entry: Callable[..., Any], inputs: Sequence[Array]
    ) -> tuple[Sequence[Array], Sequence[int]]:
        report = np.zeros(1 + self._words, INT64)
        results = entry(*inputs, report)
        if results is NotImplemented and report[0] == Status.MISMATCH:
            bind_symbols(self._graph, inputs)  # Raises, unless only their layout is unusual.
            dense = (
                np.require(x, requirements=["C", "A", "E"]).view(as_dtype(x.dtype)) for x in inputs
            )
            results = entry(*dense, report)
        if results is NotImplemented:
            raise self._error(report.tolist())
        return results, report[self._sizes].tolist()

    def _error(self, report: list[int]) -> Exception:
        compiled, (status, *record) = self.compiled, report
        values = dict(zip(compiled.symbols, record[compiled.answers :], strict=True))
        if status > 0:
            return CheckFailed(compiled.checks[status - 1], values)
        sizes = ", ".join(f"{symbol} = {value}" for symbol, value in values.items() if value)
        if status == Status.NO_MEMORY:
            return AllocationError(f"there is not enough memory for a call with {sizes}")
        return LimitError(f"a size does not fit in 64 bits, in a call with {sizes}")
