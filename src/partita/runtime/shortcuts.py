"""A quick way through for calls that have the form of an earlier one.

An executable's own shortcut takes arrays by position and gives them flat. This adds names, nested
arguments, integers, fixed values and nested results, without asking the front end again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from partita import trees
from partita.dtypes import INT64
from partita.runtime.interface import Slot
from partita.runtime.program import Program
from partita.runtime.results import Outcome

Shortcut = Callable[[Sequence[Any], Mapping[str, Any]], Any]
"""From the positional and the named arguments to the result, or else to NotImplemented."""

_Reader = Callable[[Any, list[Any]], bool]
"""Whether an argument has a certain form. If so, its arrays are now in their places in the list."""


def for_calls_like(
    args: Sequence[Any], kwargs: Mapping[str, Any], program: Program, run: Callable[..., Any]
) -> Shortcut | None:
    """`run` is the shortcut of `program`, which has just served these arguments."""
    if program.writes or not program.output.only_arranges:
        return None
    interface, count = program.calls, len(program.graph.parameters)
    if sum(isinstance(leaf, Slot) for leaf in trees.leaves(interface.arguments)) != count:
        return None  # The others are hidden, or inside objects that only the front end can open.
    places, names = itertools.count(), list(kwargs)
    given = {**dict(zip(interface.positional, args, strict=False)), **kwargs}
    readers = {
        name: _reader(form, given[name], places.__next__)
        for name, form in interface.arguments.items()
        if name in given
    }
    if len(readers) != len(args) + len(kwargs):
        return None
    in_order, build = [readers[name] for name in given], program.output.build
    positional, is_bare = len(args), len(program.graph.results) == 1

    def shortcut(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if len(args) != positional or list(kwargs) != names:
            return NotImplemented
        arrays = [None] * count
        for read, value in zip(in_order, (*args, *kwargs.values())):  # noqa: B905
            if not read(value, arrays):
                return NotImplemented
        if (results := run(*arrays)) is NotImplemented:
            return results
        return build(Outcome((), (results,) if is_bare else results, {}, _unchanged))

    return shortcut


def _unchanged(array: Any) -> Any:
    return array


def _reader(form: Any, example: Any, next_place: Callable[[], int]) -> _Reader:
    if isinstance(form, Slot):
        is_int = form is Slot.INT or type(example) is int
        return (_read_int if is_int else _read_array)(next_place())
    if not isinstance(form, tuple | list | dict):
        return lambda value, _: value is example
    items = form.items() if isinstance(form, dict) else enumerate(form)
    parts = [(key, _reader(part, example[key], next_place)) for key, part in items]
    kind, keys = type(example), list(example) if isinstance(form, dict) else None

    def read(value: Any, arrays: list[Any]) -> bool:
        if type(value) is not kind or len(value) != len(parts) or (keys and list(value) != keys):
            return False
        for key, read_part in parts:  # noqa: SIM110
            if not read_part(value[key], arrays):
                return False
        return True

    return read


def _read_array(place: int) -> _Reader:
    def read(value: Any, arrays: list[Any]) -> bool:
        arrays[place] = value  # The executable's shortcut refuses what is not an array.
        return True

    return read


def _read_int(place: int) -> _Reader:
    def read(value: Any, arrays: list[Any]) -> bool:
        if fits := type(value) is int and -(2**63) <= value < 2**63:
            arrays[place] = np.array(value, INT64)
        return fits

    return read
