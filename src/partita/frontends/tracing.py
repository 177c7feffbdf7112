"""Python functions as graphs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partita import trees
from partita.arrays import is_array
from partita.backends.reference import Interpreter
from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.frontends.outputs import finish
from partita.frontends.specs import Declarations, Spec
from partita.graph import Builder, CheckFailed, Graph, TensorType, prune
from partita.ops.tensor import Tensor
from partita.runtime.inputs import worded
from partita.runtime.interface import Interface, Slot
from partita.runtime.program import Call, Program
from partita.runtime.signature import bind_names


def example_sizes(arrays: Sequence[Array]) -> Callable[[Graph], list[int]]:
    """Answers a builder's questions about sizes, by running what it has so far on one call."""
    interpreter: Interpreter | None = None

    def sizes(graph: Graph) -> list[int]:
        nonlocal interpreter
        interpreter = interpreter or Interpreter(graph, [np.asarray(x) for x in arrays])
        try:
            interpreter.run(prune(graph), resume=True)
        except CheckFailed as failure:
            raise worded(failure, graph, arrays) from None
        return [interpreter.size(size) for size in graph.sizes]

    return sizes


def key_of(fixed: Any) -> tuple[Any, Any]:
    """A fixed argument as a key. Floats go by text, as 0.0 equals -0.0 and NaN equals nothing."""
    return type(fixed), repr(fixed) if isinstance(fixed, float | np.floating) else fixed


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


class JitSource:
    """A function that is traced when it is called. Every axis and every int is symbolic."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, _name_of(function)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        values: list[Any] = []

        def key(value: Any) -> Hashable:
            if isinstance(value, tuple | list):
                return type(value), *map(key, value)
            if isinstance(value, dict):
                return dict, *value, *map(key, value.values())
            if _is_integer(value):
                values.append(value)
                return int
            if is_array(value):
                values.append(value)
                return value.dtype, value.ndim
            try:  # The hash goes first, as tensors inside an object cannot be compared.
                return hash(fixed := key_of(value)), fixed
            except TypeError:
                raise ArgumentError(
                    f"{self.name} got an unhashable {type(value).__name__}; "
                    "pass arrays on their own, or in tuples, lists and dicts"
                ) from None

        trees.require_shallow(*args, *kwargs.values())
        return Call((key(args), key(kwargs) if kwargs else None), values, (args, kwargs))

    def ahead_of_time(self) -> None:
        return None

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        args, kwargs = call.context
        builder = Builder(example=example_sizes(arrays))
        remaining = iter(arrays)

        def traced(name: str, argument: Any) -> Any:
            if isinstance(argument, tuple | list | dict):
                labels = iter(trees.paths(argument, name))
                return trees.map_leaves(lambda leaf: traced(next(labels), leaf), argument)
            if not (_is_integer(argument) or is_array(argument)):
                return argument
            array = next(remaining)
            if _is_integer(argument):
                return Declarations(builder).integer(name)
            shape = tuple(builder.symbol(f"{name}.size({dim})") for dim in range(array.ndim))
            return Tensor(builder.parameter(name, TensorType(shape, array.dtype)), builder)

        names = _positional_names(self.function, args, kwargs)
        # A list, because Python would unpack a lazy iterator only after the keywords.
        positional = list(map(traced, names, args))
        result = self.function(*positional, **{name: traced(name, v) for name, v in kwargs.items()})
        arguments = trees.map_leaves(_slot, {**dict(zip(names, args, strict=True)), **kwargs})
        program = finish(builder, result, share_inputs=True)
        return replace(program, interface=Interface(arguments, tuple(names)))


def _slot(leaf: Any) -> Any:
    return Slot.INT if _is_integer(leaf) else Slot.ARRAY if is_array(leaf) else leaf


def _positional_names(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some of Python's own functions have none.
        return [f"args[{n}]" for n in range(len(args))]
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{_name_of(function)}: {error}") from None
    names = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}[{n}]" for n in range(len(args))]
        names.append(parameter.name)
    return names[: len(args)]


class FixedSource:
    """One program, whose inputs are its graph's parameters, by position or by name."""

    def __init__(self, name: str, program: Program) -> None:
        self.name, self.program = name, program
        self._names = [parameter.origin.place for parameter in program.graph.parameters]

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        return Call((), list(bind_names(self.name, self._names, args, kwargs).values()))

    def ahead_of_time(self) -> tuple[Hashable, Program]:
        return (), self.program

    def translate(self, call: Call, arrays: Sequence[Array]) -> Program:
        return self.program


def trace(function: Callable[..., Any], inputs: Sequence[Any] | Mapping[str, Any]) -> FixedSource:
    """`function` traced once. Each input is a `Spec`, or `int` for an integer argument."""
    builder = Builder()
    declarations = Declarations(builder)

    def traced(name: str, spec: Any) -> Any:
        if spec is int:
            return declarations.integer(name)
        if not isinstance(spec, Spec):
            kind = type(spec).__name__
            raise ArgumentError(f'input "{name}" must be declared by a pt.Spec or int, not {kind}')
        return declarations.parameter(name, spec)

    if isinstance(inputs, Mapping):
        _positional_names(function, (), inputs)
        result = function(**{name: traced(name, spec) for name, spec in inputs.items()})
    else:
        result = function(*map(traced, _positional_names(function, inputs, {}), inputs))
    return FixedSource(_name_of(function), finish(builder, result, share_inputs=True))
