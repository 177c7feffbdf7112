"""Matching arrays to a program's inputs, and wording what does not match."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from partita import forking
from partita.dtypes import Array
from partita.errors import ArgumentError, DTypeError, Error, ShapeError
from partita.graph import CheckFailed, Graph, Node
from partita.runtime.program import Program
from partita.sym import Symbol, show_shape, variables_of


def _describe(parameter: Node, array: Array) -> str:
    return f'input "{parameter.origin.place}", shape {tuple(array.shape)}'


def bind_symbols(graph: Graph, arrays: Sequence[Array]) -> dict[Symbol, int]:
    """The sizes that these inputs give to the graph's symbols."""
    values: dict[Symbol, int] = {}
    first_seen: dict[Symbol, str] = {}
    for parameter, array in zip(graph.parameters, arrays, strict=True):
        name, wanted = f'input "{parameter.origin.place}"', show_shape(parameter.shape)
        if array.dtype != parameter.dtype:
            raise DTypeError(f"{name} must have dtype {parameter.dtype}, but has {array.dtype}")
        mismatch = f"{name} must have shape {wanted}, but has {tuple(array.shape)}"
        if array.ndim != len(parameter.shape):
            raise ShapeError(f"{mismatch}: rank {array.ndim}, not {len(parameter.shape)}")
        for size, actual in zip(parameter.shape, array.shape, strict=True):
            if not isinstance(size, Symbol):
                if size != actual:
                    raise ShapeError(mismatch)
            elif values.setdefault(size, actual) == actual:
                first_seen.setdefault(size, _describe(parameter, array))
            else:
                raise ShapeError(f"{mismatch}, and {size} = {values[size]} ({first_seen[size]})")
    return values


@forking.postponed()
def worded(failure: CheckFailed, graph: Graph, arrays: Sequence[Array]) -> Error:
    """The error for a failed check, which names the inputs that its sizes came from."""
    unexplained = set(variables_of(failure.check.condition))
    notes = []
    for parameter, array in zip(graph.parameters, arrays, strict=True):
        pairs = dict(zip(parameter.shape, array.shape, strict=True))
        if own := [f"{size} = {n}" for size, n in pairs.items() if size in unexplained]:
            notes.append(f"{', '.join(own)} ({_describe(parameter, array)})")
            unexplained -= set(pairs)
    return failure.check.error(failure.values, f", with {' and '.join(notes)}" if notes else "")


def require_apart(
    program: Program, arrays: Sequence[Array], overlap: Callable[[Array, Array], bool]
) -> None:
    """A program reads its inputs as they were, and so would miss a change made through another."""
    for written, _ in program.writes:
        for other, array in enumerate(arrays):
            if other != written and overlap(arrays[written], array):
                names = (program.graph.parameters[n].origin.place for n in (written, other))
                raise ArgumentError(
                    'the model changes input "{}" in place, but that shares memory with "{}"; '
                    "pass a copy".format(*names)
                )
