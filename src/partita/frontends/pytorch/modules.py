"""An `nn.Module` as a source. It is exported again for a call that an export's guards exclude."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from types import NoneType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from partita import trees
from partita.arrays import is_array
from partita.dtypes import Array
from partita.errors import ArgumentError, ShapeError, UnsupportedError
from partita.frontends.pytorch.exporting import export
from partita.frontends.pytorch.inputs import Input, declare
from partita.frontends.pytorch.translation import Translator
from partita.frontends.pytorch.weights import frozen_copy
from partita.frontends.specs import Dim, Spec
from partita.frontends.tracing import example_sizes, key_of
from partita.graph import Builder
from partita.runtime.interface import Interface
from partita.runtime.program import Call, Program

_EXAMPLE_SIZES = ((32, 32), (2, 1), (8, 0), (840, 0))
"""The sizes to export at when only specs are given: (the first, the step from name to name)."""

_LEAST_DYNAMIC = (0, 1, 2, math.inf)
"""The least size that stays dynamic. Each is tried in turn until an export serves the call.

PyTorch may fail to match the lengths of slices, for example, unless it knows that a size is not 0.
"""

_UNCHANGING = (NoneType, int, float, str, Enum, np.generic, torch.dtype, torch.device)


class Arguments:
    """One call's arguments as leaves. `inputs` has one entry for each."""

    def __init__(self, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
        trees.require_shallow(*args, *kwargs.values())
        bound = signature.bind(*args, **kwargs)
        found, self.structure = pytree.tree_flatten_with_path(dict(bound.arguments))
        self.signature = signature
        self.leaves = {_label(signature, path): leaf for path, leaf in found}

    def rebuild(self, leaves: Sequence[Any]) -> inspect.BoundArguments:
        return inspect.BoundArguments(self.signature, pytree.tree_unflatten(leaves, self.structure))


def _label(signature: inspect.Signature, path: Any) -> str:
    if signature.parameters[path[0].key].kind is inspect.Parameter.VAR_KEYWORD:
        path = path[1:]
    return str(path[0].key) + pytree.keystr(path[1:])


class ModuleSource:
    def __init__(self, module: nn.Module, inputs: Any) -> None:
        self.name, self._translator = type(module).__name__, Translator(can_export=True)
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError("a TorchScript module cannot be exported; pass the original")
        module = getattr(module, "_orig_mod", module)  # What `torch.compile` has wrapped.
        self._signature = inspect.signature(module.forward)
        self._module = frozen_copy(module, self._translator.snapshot)
        args = inputs if isinstance(inputs, list | tuple) else [inputs]
        self._declared = self._arguments(
            *(((), inputs) if isinstance(inputs, Mapping) else (args, {}))
        )
        self._kinds = {
            name: _spec_of(name, leaf) if is_array(leaf) else leaf
            for name, leaf in self._declared.leaves.items()
            if is_array(leaf) or isinstance(leaf, Spec) or leaf is int
        }
        self._key = self._key_of(self._declared)
        bound = self._declared.rebuild(list(self._declared.leaves))
        self._is_flat = not bound.kwargs and list(bound.args) == list(self._kinds)

    def _arguments(self, args: Any, kwargs: Any) -> Arguments:
        try:
            return Arguments(self._signature, args, dict(kwargs))
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    def _key_of(self, arguments: Arguments) -> Hashable:
        fixed = [leaf for name, leaf in arguments.leaves.items() if name not in self._kinds]
        for leaf in fixed:
            if not isinstance(leaf, _UNCHANGING):
                raise ArgumentError(
                    f"{self.name} got a {type(leaf).__name__}, whose contents Partita cannot "
                    "follow; pass tensors and plain values, in tuples, lists and dicts"
                )
        return arguments.structure, *map(key_of, fixed)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        hidden = self._translator.hidden.values()
        if self._is_flat and not kwargs and len(args) == len(self._kinds):
            return Call(self._key, [*args, *hidden], self._declared)
        arguments = self._arguments(args, kwargs)
        given = [n for n, leaf in arguments.leaves.items() if n in self._kinds or is_array(leaf)]
        if set(given) != set(self._kinds):
            wanted, got = (", ".join(map(repr, names)) for names in (self._kinds, given))
            raise ArgumentError(f"{self.name} was compiled for the inputs {wanted}, but got {got}")
        values = [arguments.leaves[name] for name in given]
        return Call(self._key_of(arguments), values + hidden, arguments)

    def ahead_of_time(self) -> tuple[Hashable, Program]:
        inputs, failures = self._inputs(self._declared), []
        leaves = [self._declared.leaves[name] for name in self._kinds]
        for first, step in _EXAMPLE_SIZES[: 1 if all(map(is_array, leaves)) else None]:
            try:
                return self._key, self._program(
                    self._declared, inputs, _examples(leaves, first, step)
                )
            except ShapeError as failure:
                failures.append(failure)
        raise failures[0]

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        inputs, examples = self._inputs(call.context), arrays[: len(self._kinds)]
        builder = Builder()
        declare(builder, inputs, None)
        example_sizes(examples)(builder.finish(()))  # Refuses a call that the specs exclude.
        return self._program(call.context, inputs, examples)

    def _inputs(self, arguments: Arguments) -> list[Input]:
        return [Input(name, self._kinds.get(name, leaf)) for name, leaf in arguments.leaves.items()]

    def _program(
        self, arguments: Arguments, inputs: Sequence[Input], examples: Sequence[Any]
    ) -> Program:
        def call(leaves: Sequence[Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
            bound = arguments.rebuild(leaves)
            return bound.args, bound.kwargs

        parameters = [given for given in inputs if given.is_parameter]
        for least in _LEAST_DYNAMIC:
            try:
                program = export(self._module, call, inputs, examples, least)
                translated = self._translator.translate(program, parameters, examples)
                return replace(translated, interface=self._interface(arguments, inputs))
            except ShapeError as error:
                failure = error
        raise failure

    def _interface(self, arguments: Arguments, inputs: Sequence[Input]) -> Interface:
        given = arguments.rebuild([own.slot for own in inputs]).arguments
        named: dict[str, Any] = {}
        positional: list[str] = []
        for name, parameter in self._signature.parameters.items():
            own = {name: given[name]} if name in given else {}
            if parameter.kind is parameter.VAR_KEYWORD:
                own = given.get(name, {})
            elif parameter.kind is parameter.VAR_POSITIONAL:
                own = {f"{name}[{n}]": item for n, item in enumerate(given.get(name, ()))}
                positional += own
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                positional.append(name)
            named |= own
        return self._translator.hidden.interface(named, positional)


def _spec_of(name: str, example: Any) -> Spec:
    return Spec([f"{name}.size({dim})" for dim in range(example.ndim)], example.dtype)


def _examples(leaves: Sequence[Any], first: int, step: int) -> list[Any]:
    """Something with a shape for each spec. Each name gets a size that all of its bounds allow."""
    dims: dict[str, list[Dim]] = {}
    for axis in (axis for leaf in leaves if isinstance(leaf, Spec) for axis in leaf.shape):
        if isinstance(axis, Dim):
            dims.setdefault(axis.name, []).append(axis)
    sizes = {}
    for wanted, (name, bounds) in zip(itertools.count(first, step), dims.items(), strict=False):
        unit = math.lcm(*(dim.multiple_of for dim in bounds))
        size = math.ceil(max(wanted, *(dim.min + 1 for dim in bounds)) / unit) * unit
        sizes[name] = min([size, *(d.max // unit * unit for d in bounds if d.max is not None)])

    def example(leaf: Any) -> Any:
        if isinstance(leaf, Spec):
            shape = [sizes[axis.name] if isinstance(axis, Dim) else axis for axis in leaf.shape]
            return np.broadcast_to(0, shape)
        return first if leaf is int else leaf

    return list(map(example, leaves))
