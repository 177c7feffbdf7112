"""A model mapped over the blocks of Dask arrays."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any
from uuid import uuid4

import numpy as np

from partita import saving, sym
from partita.arrays import to_numpy
from partita.dtypes import Array, as_dtype
from partita.errors import ArgumentError, ShapeError, UnsupportedError
from partita.model import Model
from partita.runtime.flattening import flattened
from partita.runtime.inputs import bind_symbols, worded
from partita.runtime.interface import Interface, Slot
from partita.runtime.options import Options
from partita.runtime.program import Call, Program
from partita.runtime.results import ArrayOutput, ContainerOutput, Outcome
from partita.saving.source import failed_check


def map_blocks(model: Model, /, *args: Any, threads: int = 1, **kwargs: Any) -> Any:
    """What `model(*args, **kwargs)` gives for each block of rows, joined into Dask arrays.

    Dask arrays among the arguments are cut along their first axis; other arguments go whole to
    every block. A block takes `threads` threads, as Dask already runs one task on each core.
    """
    try:
        dask, da = map(import_module, ("dask", "dask.array"))
    except ImportError as error:
        raise UnsupportedError(f"map_blocks needs Dask, from the extra `dask`: {error}") from None
    if not isinstance(model, Model):
        raise ArgumentError(f"map_blocks takes a compiled model, not a {type(model).__name__}")
    options, call = (
        replace(model.options, threads=threads, donate=()),
        model.source.bind(args, kwargs),
    )
    batched = {n: x for n, x in enumerate(call.values) if isinstance(x, da.Array)}
    rows = _common_rows(list(batched.values()))
    whole = {n: to_numpy(x) for n, x in enumerate(call.values) if n not in batched}

    def stand_ins(count: int) -> list[Array]:
        blocks = {
            n: np.broadcast_to(np.zeros((), as_dtype(x.dtype)), (count, *x.shape[1:]))
            for n, x in batched.items()
        }
        return [array for _, array in sorted((whole | blocks).items())]

    programs, shapes = _programs(model, call, {count: stand_ins(count) for count in rows})
    first = programs[0]
    package = saving.Package.of(model.source.name, list(map(_on_plain_arrays, programs)))
    # One key of the graph, which a worker fetches once, and which outlives the death of any.
    shipped = dask.delayed(_Shipment(package, options), name=f"model-{uuid4().hex}", traverse=False)
    columns = {
        n: x.rechunk((rows, *[-1] * (x.ndim - 1))).to_delayed().ravel() for n, x in batched.items()
    } | {n: [dask.delayed(x, traverse=False)] * len(rows) for n, x in whole.items()}
    given = [columns[n] for n in range(len(call.values) - first.calls.has_seed)]
    blocks = [dask.delayed(_run_model)(shipped, *block) for block in zip(*given, strict=True)]
    results = [
        da.concatenate(
            [
                da.from_delayed(block[number], shapes[count][number], node.dtype)
                for block, count in zip(blocks, rows, strict=True)
            ],
            allow_unknown_chunksizes=True,
        )
        for number, node in enumerate(first.graph.results)
    ]
    return first.output.build(Outcome((), results, {}, lambda array: array))


def _common_rows(arrays: Sequence[Any]) -> tuple[int, ...]:
    """The rows in each block, which the first array decides."""
    if not arrays or min(array.ndim for array in arrays) == 0:
        raise ArgumentError("map_blocks needs Dask arrays, each with a batch axis first")
    if any(np.isnan(array.shape).any() for array in arrays):
        raise ShapeError("map_blocks needs arrays of known shape; call compute_chunk_sizes()")
    if len({len(array) for array in arrays}) > 1:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ShapeError(f"map_blocks needs arrays with equally many rows, but got {shapes}")
    return tuple(arrays[0].chunks[0])


def _programs(
    model: Model, call: Call, blocks: dict[int, list[Array]]
) -> tuple[list[Program], dict[int, list[tuple[float, ...]]]]:
    """Flattened programs for all blocks, and each block's output shapes. Workers cannot trace."""
    known = [c.program for c in model.compilations if c.key == call.key]
    used: dict[int, Program] = {}
    shapes = {}
    for count, arrays in blocks.items():
        program = next((p for p in known if _serves(p, arrays)), None)
        if program is None:
            known.append(program := model.source.translate(call, arrays))
        if program.writes:
            raise UnsupportedError(
                f"{model.source.name} changes an input or its own state, so blocks cannot run apart"
            )
        if id(program) not in used:
            used[id(program)] = flattened(program)
        shapes[count] = list(_result_shapes(used[id(program)], arrays))
    programs = list(used.values())
    forms = {
        repr([program.output, *(n.dtype for n in program.graph.results)]) for program in programs
    }
    if len(forms) > 1 or len({repr([shape[1:] for shape in own]) for own in shapes.values()}) > 1:
        given = " and ".join(f"{own} for {count} rows" for count, own in shapes.items())
        raise ShapeError(f"the blocks' outputs differ in form, and cannot be joined: {given}")
    return programs, shapes


def _serves(program: Program, arrays: Sequence[Array]) -> bool:
    failure = failed_check(program.graph, arrays)
    return failure is None or not failure.check.is_guard


def _result_shapes(program: Program, arrays: Sequence[Array]) -> Iterator[tuple[float, ...]]:
    """A size that depends on the data is NaN, as Dask has it. Wrong shapes are refused now."""
    graph = program.graph
    sizes = bind_symbols(graph, arrays)
    failure = failed_check(graph, arrays)
    if failure is not None and sym.variables_of(failure.check.condition) <= sizes.keys():
        raise worded(failure, graph, arrays)
    for node in graph.results:
        if not node.shape:
            raise ShapeError(f"an output of {node.type} has no batch axis to join the blocks along")
        yield tuple(
            sym.evaluate(size, sizes) if sym.variables_of(size) <= sizes.keys() else np.nan
            for size in node.shape
        )


def _on_plain_arrays(program: Program) -> Program:
    """A flattened program that takes its parameters by position, and gives a tuple."""
    graph, has_seed = program.graph, program.calls.has_seed
    names = tuple(map(str, range(len(graph.parameters) - has_seed)))
    results = tuple(ArrayOutput("results", n) for n in range(len(graph.results)))
    interface = Interface(dict.fromkeys(names, Slot.ARRAY), names, has_seed=has_seed)
    return Program(graph, ContainerOutput("tuple", results), interface=interface)


@dataclass(eq=False)
class _Shipment:
    """A model that is compiled only where it is first run, and so not on the scheduler."""

    package: saving.Package
    options: Options
    _model: Model | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def model(self) -> Model:
        with self._lock:
            if self._model is None:
                self._model = Model(self.package.source("the model"), self.options)
            return self._model

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shipment, (self.package, self.options)


def _run_model(shipment: _Shipment, *arrays: Array) -> Any:
    return shipment.model()(*arrays)
