"""How an operator is called: on traced values it adds to their graph, on arrays it runs at once."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from partita import trees
from partita.arrays import is_array, is_torch, to_host, to_numpy, to_torch
from partita.errors import AllocationError, ArgumentError, TraceError
from partita.graph import Builder, Origin
from partita.ops.tensor import METHODS, Tensor, Traced, lift, plain
from partita.sym import Expr, Predicate

R = TypeVar("R")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TENSOR_KINDS = {"Tensor": (Tensor,), "Tensor | None": (Tensor, type(None))}
_FLAGS = ("bool", "bool | None")


def operator(definition: Callable[..., R]) -> Callable[..., R]:
    """Makes a public operator, and a tensor method, of a function on `Tensor`s and plain sizes.

    Arrays among the arguments arrive as constant tensors, and `SymInt`s as plain sizes. A function
    with no tensor operand asks for the graph by a keyword parameter named `builder`. A parameter of
    type `bool` decides the program's structure, so a condition on sizes arrives as its answer.
    """
    name = definition.__name__
    signature = inspect.signature(definition)
    takes_builder = "builder" in signature.parameters
    starred = next(
        (p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL), ""
    )

    def run(builder: Builder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        args, kwargs = trees.map_leaves(lambda value: admit(value, builder), (args, kwargs))
        if takes_builder:
            kwargs["builder"] = builder
        if builder.origin.operator:
            return definition(*args, **kwargs)
        if starred in kwargs:  # As in `flip(x, dims=[0])`.
            args += (kwargs.pop(starred),)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{name}: {error}") from None
        with operating(name, builder):
            for key, value in bound.arguments.items():
                parameter = signature.parameters[key]
                if parameter.annotation in _TENSOR_KINDS:
                    _require_tensors(name, parameter, value)
                elif parameter.annotation in _FLAGS and isinstance(value, Expr | Predicate):
                    bound.arguments[key] = bool(lift(value, builder))
            return definition(*bound.args, **bound.kwargs)

    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (builder := builder_of((args, kwargs))) is not None:
            return run(builder, args, kwargs)
        given = list(trees.leaves((args, kwargs)))
        wants_torch = any(map(is_torch, given))
        if not any(map(is_array, given)):  # NumPy's arithmetic turns rank 0 into its scalars.
            args = tuple(np.asarray(a) if isinstance(a, np.generic) else a for a in args)
        try:
            result = run(Builder(eager=True), args, kwargs)
        except MemoryError as error:
            raise AllocationError(f"{name}: {error}") from None
        return trees.map_leaves(lambda value: _contents(value, wants_torch), result)

    METHODS[name] = call
    return call


def named(name: str, definition: Callable[..., R], home: str = "torch") -> Callable[..., R]:
    """An operator made of a function that was written for a whole family."""
    definition.__name__ = definition.__qualname__ = name
    definition.__doc__ = f"As `{home}.{name}`."
    return operator(definition)


def _require_tensors(name: str, parameter: inspect.Parameter, given: Any) -> None:
    for value in given if parameter.kind is parameter.VAR_POSITIONAL else (given,):
        if not isinstance(value, _TENSOR_KINDS[parameter.annotation]):
            kind = type(value).__name__
            raise ArgumentError(f"{name} needs a tensor for `{parameter.name}`, but got {kind}")


def operating(name: str, builder: Builder) -> AbstractContextManager[None]:
    """Puts new steps down to `name` at the user's line, unless another operator is calling it."""
    return builder.at(builder.origin if builder.origin.operator else Origin(name, caller()))


def alias(name: str, original: Callable[..., R]) -> Callable[..., R]:
    """A second name for an operator."""
    METHODS[name] = original
    return original


def builder_of(arguments: Any) -> Builder | None:
    """The graph that the traced values among `arguments` belong to."""
    for value in trees.leaves(arguments):
        if isinstance(value, Traced | Builder):
            return value.builder if isinstance(value, Traced) else value
    return None


def admit(value: Any, builder: Builder) -> Any:
    """An argument in the form that operators' definitions expect."""
    if isinstance(value, Traced):
        if value.builder is not builder:
            raise TraceError("a traced value was used outside the function that made it")
        return plain(value)
    if isinstance(value, np.generic):
        return value.item()
    if is_array(value):
        array = to_numpy(value) if builder.is_eager else to_host(value)
        return Tensor(builder.snapshot(value, array), builder)
    return value


def _contents(value: Any, wants_torch: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    array = value.builder.value_of(value.node)
    assert array is not None
    return to_torch(array) if wants_torch else array


def caller() -> str:
    """The line of the user's code that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
