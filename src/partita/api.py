"""`jit` and `compile`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import MethodType
from typing import Any, overload

from partita import forking, saving
from partita.errors import ArgumentError
from partita.frontends.tracing import JitSource, trace
from partita.model import Model
from partita.ops.calling import builder_of
from partita.runtime.options import Options
from partita.runtime.program import Source


class Jitted(Model):
    """A function that compiles itself when called. Inside another trace it is just the function."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(JitSource(function), options)
        self._function = function
        functools.update_wrapper(self, function, updated=())

    def _call(self, args: tuple[Any, ...], kwargs: Any) -> Any:
        if builder_of((args, kwargs)) is not None:
            return self._function(*args, **kwargs)
        return super()._call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` on its first call, with every axis and every int argument dynamic.

    It is traced again only for a new rank or dtype, for a new value of another kind of argument,
    or when a decision that Python took on a size now goes the other way. The attributes of an
    object that compares by identity, such as `self`, are read only while tracing.
    """
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function):
        raise ArgumentError(f"jit takes a function, but got {type(function).__name__}")
    return Jitted(function, Options.of(options))


def compile(model: Any, inputs: Any = None, **options: Any) -> Model:
    """Compile a function, an ONNX model or a PyTorch model, once for every shape.

    `model` is a function, a path to an `.onnx` or `.pt2` file, an `onnx.ModelProto`, an
    `ExportedProgram` or an `nn.Module`. A function and a module need `inputs`.
    """
    settings = Options.of(options)
    with forking.postponed():
        return Model(_source(model, inputs), settings)


def load(path: str | os.PathLike[str], **options: Any) -> Model:
    """Verify a file that `Model.save` wrote, and compile it for this machine."""
    settings = Options.of(options)
    with forking.postponed():
        return Model(saving.read(Path(path)).source(os.fspath(path)), settings)


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _source(model: Any, inputs: Any) -> Source:
    is_path = isinstance(model, str | os.PathLike)
    if is_path and Path(model).suffix.lower() == ".partita":
        raise ArgumentError(f"{model} is a saved model; open it with pt.load")
    if (
        (is_path and Path(model).suffix.lower() == ".pt2")
        or _is_instance(model, "torch.nn", "Module")
        or _is_instance(model, "torch.export", "ExportedProgram")
    ):
        from partita.frontends import pytorch

        return pytorch.source(model, inputs)
    if is_path or isinstance(model, bytes) or _is_instance(model, "onnx", "ModelProto"):
        from partita.frontends import onnx

        return onnx.source(model, inputs)
    if not callable(model):
        raise ArgumentError(f"compile takes a function or a model, but got {type(model).__name__}")
    if inputs is None:
        raise ArgumentError("compiling a function needs inputs=[pt.Spec(...), ...]; or use pt.jit")
    return trace(model, inputs if isinstance(inputs, list | tuple | dict) else [inputs])
