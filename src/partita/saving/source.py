"""A saved model as a source of programs. It has those that were saved, and can make no others."""

from __future__ import annotations

import random
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from partita.arrays import is_array
from partita.backends.reference import Interpreter
from partita.dtypes import Array
from partita.errors import ArgumentError, ShapeError
from partita.graph import CheckFailed, Graph, prune
from partita.runtime.inputs import worded
from partita.runtime.interface import Interface, Slot
from partita.runtime.program import Call, Program
from partita.runtime.signature import bind_names

_ADVICE = "a saved model serves only the kinds of call that it was compiled for before saving"


def failed_check(graph: Graph, arrays: Sequence[Array]) -> CheckFailed | None:
    """The first check that a call would fail. It computes only what the checks depend on."""
    interpreter = Interpreter(graph, [np.asarray(array) for array in arrays])
    try:
        interpreter.run(prune(Graph(graph.parameters, graph.steps, ())))
    except CheckFailed as failure:
        return failure
    return None


class SavedSource:
    """Programs that take the same arguments, and differ only in their guards, have one key."""

    def __init__(self, name: str, programs: Sequence[Program]) -> None:
        self.name, self.programs = name, programs
        self._groups: dict[Hashable, list[Program]] = {}
        for program in programs:
            kinds = [(node.dtype.name, len(node.shape)) for node in program.graph.parameters]
            self._groups.setdefault(f"{program.calls.arguments} {kinds}", []).append(program)
        self._seeds = random.SystemRandom()

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        calls, refusals = [], []
        for key, (program, *_) in self._groups.items():
            try:
                calls.append(self._call(key, program.calls, args, kwargs))
            except ArgumentError as refusal:
                refusals.append(refusal)
        if not calls:
            forms = dict.fromkeys(_shown(program.calls.arguments) for program in self.programs)
            others = f"; it was saved for {' and for '.join(forms):.400}" * (len(forms) > 1)
            raise ArgumentError(f"{refusals[0]}\n  {_ADVICE}{others}")
        # Where none fits exactly, running the first one words the error.
        return calls[0] if len(calls) == 1 else max(calls, key=self._fit)

    def _call(
        self, key: Hashable, interface: Interface, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        wanted = interface.arguments
        if len(args) > len(interface.positional):
            raise ArgumentError(
                f"{self.name} takes {', '.join(map(repr, wanted)) or 'no inputs'}, and at most "
                f"{len(interface.positional)} by position, but got {len(args)}"
            )
        names = list(dict.fromkeys([*interface.positional, *wanted]))
        unused = [name for name in names if name not in wanted]
        given = bind_names(self.name, names, args, kwargs, (*interface.optional, *unused))
        slots: list[tuple[Slot, Any]] = []
        if extra := [name for name in given if name in unused]:
            raise ArgumentError(f"{self.name} was saved without {extra[0]!r}")
        for name, form in wanted.items():
            if name in given and not _match(form, given[name], slots):
                raise ArgumentError(
                    f"{self.name} was saved for {name}={_shown(form):.200}, "
                    f"but got {given[name]!r:.60}"
                )
        seed = [self._seeds.getrandbits(63)] if interface.has_seed else []
        return Call(key, [*(value for _, value in slots), *interface.state, *seed], slots)

    def _fit(self, call: Call) -> int:
        """How few arguments are of another kind, rank or dtype than the call's programs take."""
        parameters = self._groups[call.key][0].graph.parameters
        return -sum(
            (slot is Slot.INT) == is_array(value)
            or getattr(value, "ndim", 0) != len(node.shape)
            or (is_array(value) and str(value.dtype).removeprefix("torch.") != node.dtype.name)
            for (slot, value), node in zip(call.context, parameters, strict=False)
        )

    def ahead_of_time(self) -> tuple[Hashable, Program]:
        return next(iter(self._groups)), self.programs[0]

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        for program in reversed(self._groups[call.key]):
            failure = failed_check(program.graph, arrays)
            if failure is None or not failure.check.is_guard:
                return program
        assert failure is not None
        raise ShapeError(f"{self.name}: {worded(failure, program.graph, arrays)}\n  {_ADVICE}")


def _shown(form: Any) -> str:
    return repr(form).replace(repr(Slot.ARRAY), "array").replace(repr(Slot.INT), "int")


def _match(form: Any, value: Any, slots: list[tuple[Slot, Any]]) -> bool:
    """Whether `value` has this form. What stands in its slots is appended to `slots`."""
    if isinstance(form, Slot):
        slots.append((form, value))
        return is_array(value) or isinstance(value, np.generic) or type(value) is int
    if isinstance(form, dict):  # A function may depend on the order of the keys.
        if not isinstance(value, dict) or list(form) != list(value):
            return False
        form, value = list(form.values()), list(value.values())
    if isinstance(form, tuple | list):
        return (
            isinstance(value, tuple | list)
            and len(form) == len(value)
            and all(_match(*pair, slots) for pair in zip(form, value, strict=True))
        )
    return type(form) is type(value) and repr(form) == repr(value)
