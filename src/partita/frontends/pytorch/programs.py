"""An `ExportedProgram` as a source. It answers wherever `program.module()` does."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree

from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.frontends.pytorch.inputs import declared
from partita.frontends.pytorch.recorded import sizes_of
from partita.frontends.pytorch.translation import Translator, argument_names, user_placeholders
from partita.frontends.specs import Dim
from partita.runtime.program import Call, Program
from partita.runtime.signature import bind_names


class ProgramSource:
    def __init__(self, name: str, program: ExportedProgram, *, owns_weights: bool = False) -> None:
        self.name, self._program = name, program
        self._names, self._translator = argument_names(program), Translator(can_export=False)
        if owns_weights:
            self._translator.snapshot.adopt(program.state_dict.values())
        positional, named = program.call_spec.in_spec.children()
        self._structures = [*positional.children(), *named.children()]
        self._is_flat = all(structure.is_leaf() for structure in self._structures)
        labels = [
            name + pytree.keystr(path)
            for name, structure in zip(self._names, self._structures, strict=True)
            for path, _ in pytree.tree_leaves_with_path(
                pytree.tree_unflatten(range(structure.num_leaves), structure)
            )
        ]
        dims: dict[Any, Dim] = {}
        self._inputs = [
            declared(label, node.meta.get("val"), dims, program.range_constraints)
            for label, node in zip(labels, user_placeholders(program), strict=True)
        ]
        self._fixed = [n for n, given in enumerate(self._inputs) if not given.is_parameter]

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        leaves = list(bind_names(self.name, self._names, args, kwargs).values())
        if not self._is_flat:
            named = zip(self._names, self._structures, leaves, strict=True)
            leaves = [leaf for triple in named for leaf in _leaves(*triple)]
        for position in reversed(self._fixed):
            given, value = self._inputs[position], leaves.pop(position)
            if isinstance(value, tuple | list | dict) or repr(value) != repr(given.kind):
                raise ArgumentError(
                    f"{self.name} was exported with {given.name}={given.kind!r}, "
                    f"but got {reprlib.repr(value)}"
                )
        return Call((), leaves + self._translator.hidden.values())

    def ahead_of_time(self) -> tuple[Hashable, Program]:
        pairs = zip(self._inputs, user_placeholders(self._program), strict=True)
        examples = [_example(node.meta["val"]) for given, node in pairs if given.is_parameter]
        return (), self._translated(examples)

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        return self._translated(arrays)

    def _translated(self, examples: Sequence[Any]) -> Program:
        program = self._translator.translate(self._program, self._inputs, examples)
        slots = [given.slot for given in self._inputs]
        args, kwargs = pytree.tree_unflatten(slots, self._program.call_spec.in_spec)
        named = dict(zip(self._names, (*args, *kwargs.values()), strict=True))
        return replace(program, interface=self._translator.hidden.interface(named, self._names))


def _example(recorded: Any) -> Any:
    """An int, or something with a shape, like the input that the program was exported with."""
    sizes = tuple(map(optimization_hint, sizes_of(recorded)))
    return np.broadcast_to(0, sizes) if isinstance(recorded, torch.Tensor) else sizes[0]


def _leaves(name: str, structure: Any, value: Any) -> list[Any]:
    try:
        leaves: list[Any] = structure.flatten_up_to(value)
    except ValueError as error:
        raise ArgumentError(f'input "{name}" is not nested as it was at export: {error}') from None
    return leaves
