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
from partita.errors import ArgumentError, TraceError
from partita.graph import Builder, Origin
from partita.ops.tensor import METHODS, Tensor, Traced, plain

R = TypeVar("R")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TENSOR_KINDS = {"Tensor": (Tensor,), "Tensor | None": (Tensor, type(None))}


def operator(definition: Callable[..., R]) -> Callable[..., R]:
    """Makes a public operator, and a tensor method, of a function on `Tensor`s and plain sizes.

    Arrays among the arguments arrive as constant tensors, and `SymInt`s as plain sizes. A function
    with no tensor operand asks for the graph by a keyword parameter named `builder`.
    """
    name = definition.__name__
    signature = inspect.signature(definition)
    takes_builder = "builder" in signature.parameters
    tensor_parameters = [p for p in signature.parameters.values() if p.annotation in _TENSOR_KINDS]

    def run(builder: Builder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        args, kwargs = trees.map_leaves(lambda value: admit(value, builder), (args, kwargs))
        if takes_builder:
            kwargs["builder"] = builder
        if builder.origin.operator:
            return definition(*args, **kwargs)
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{name}: {error}") from None
        for parameter in tensor_parameters:
            if parameter.name in given:
                _require_tensors(name, parameter, given[parameter.name])
        with operating(name, builder):
            return definition(*args, **kwargs)

    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (builder := builder_of((args, kwargs))) is not None:
            return run(builder, args, kwargs)
        wants_torch = any(map(is_torch, trees.leaves((args, kwargs))))
        result = run(Builder(eager=True), args, kwargs)
        return trees.map_leaves(lambda value: _contents(value, wants_torch), result)

    METHODS[name] = call
    return call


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
