"""One run of `torch.export`, set up so that its guards say all that the graph depends on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from types import EllipsisType
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.overrides import TorchFunctionMode, redispatch_function

from partita import trees
from partita.errors import LimitError, ShapeError, UnsupportedError
from partita.frontends.pytorch import assignments, objects, recurrent
from partita.frontends.pytorch.decompositions import size_obliviously
from partita.frontends.pytorch.inputs import Input
from partita.frontends.pytorch.recorded import place_in, summary_of
from partita.frontends.specs import Dim, Spec

Arrange = Callable[[Sequence[Any]], tuple[Sequence[Any], Mapping[str, Any]]]
"""Makes the positional and the named arguments of a call from its leaves."""

_ONE_AT_A_TIME = threading.RLock()  # An export changes settings of the whole process.
_WINDOWED = ("conv", "conv_transpose", "avg_pool", "max_pool", "adaptive_avg_pool")
_FUNCTIONS_AND_METHODS = ("clone", "flatten", "matmul", "reshape")
_RECORDED_WHOLE = {
    *(getattr(F, f"{name}{rank}d") for name in _WINDOWED for rank in (1, 2, 3)),
    *(F.scaled_dot_product_attention, F.linear, F.batch_norm, F.group_norm, F.layer_norm),
    *(getattr(owner, name) for owner in (torch, torch.Tensor) for name in _FUNCTIONS_AND_METHODS),
    *(torch.cat, torch.stack, torch.Tensor.copy_, torch.Tensor.view),
    torch.ops.aten.contiguous.default,
}
_GET_DATA, _SET_DATA = (getattr(torch.Tensor.data, name) for name in ("__get__", "__set__"))


class ExportError(ShapeError, UnsupportedError):
    """The module failed under `torch.export`: it refuses these sizes, or cannot be traced."""


class _SizesFromZero(ShapeEnv):
    """PyTorch declares each size positive even when size-oblivious, which loses `if size == 0`."""

    def create_symbol(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["positive"] = None
        return super().create_symbol(*args, **kwargs)


class _WithoutKernelGuards(TorchFunctionMode):
    """Drops the guards by which PyTorch picks a kernel or a memory format, such as `batch != 1`.

    Each of these functions is recorded as the same node at every size. So a guard of theirs could
    matter only through the shape of their result, and the interpreter compares that with its own.
    """

    def __init__(self, environment: ShapeEnv) -> None:
        super().__init__()
        self._environment = environment

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # The body of a `cond` or of a loop.
            return func(*args, **kwargs)
        if kwargs.get("generator") is not None:  # The export would silently drop it.
            raise UnsupportedError(f"{func.__name__} cannot draw from a generator of its own")
        if func == _SET_DATA:
            raise UnsupportedError("assigning to a tensor's `.data` cannot be traced; use `copy_`")
        if func is F.multi_head_attention_forward:  # It is Python, whose steps we want to see.
            with self:
                return redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if func in recurrent.STAND_INS and isinstance(args[3], bool):  # Not a packed sequence.
            func = recurrent.STAND_INS[func]
        elif func is torch.Tensor.__setitem__ and _is_plain_copy(*args):
            # Assignment itself asks whether each leading size is 1.
            func, args = torch.Tensor.copy_, (args[0][args[1]], args[2])
        elif func is torch.Tensor.contiguous:  # The method is recorded only where it copies.
            func = torch.ops.aten.contiguous.default
        elif func == _GET_DATA:  # The export would lose track of the result.
            func = torch.Tensor.detach
        with self._environment.suppress_guards() if func in _RECORDED_WHOLE else nullcontext():
            return func(*args, **kwargs)


def _is_plain_copy(target: torch.Tensor, key: Any, value: Any) -> bool:
    keys = key if isinstance(key, tuple) else (key,)
    is_view = all(type(k) in (int, slice, torch.SymInt, EllipsisType) for k in keys)
    return is_view and isinstance(value, torch.Tensor) and value.ndim <= target[key].ndim


class _Flattened(nn.Module):
    """The module as a function of its leaves, which first tells PyTorch what the specs declare."""

    def __init__(
        self, module: nn.Module, arrange: Arrange, inputs: Sequence[Input], least: float
    ) -> None:
        super().__init__()
        self.module, self.arrange, self.inputs, self.least = module, arrange, inputs, least

    def forward(self, *values: Any) -> Any:
        remaining, leaves, sizes = iter(values), list[Any](), dict[str, Any]()
        for given in self.inputs:
            leaves.append(next(remaining) if given.is_parameter else given.kind)
            for dim, axis in enumerate(given.kind.shape if isinstance(given.kind, Spec) else ()):
                if isinstance(axis, Dim):
                    size = leaves[-1].size(dim)
                    for fact in (
                        size == sizes.setdefault(axis.name, size),
                        size >= axis.min,
                        isinstance(size, int) or size >= self.least,
                        axis.max is None or size <= axis.max,
                        size % axis.multiple_of == 0,
                    ):
                        torch._check(fact)  # type: ignore[no-untyped-call]
        args, kwargs = self.arrange(leaves)
        mode: Any = torch._guards.detect_fake_mode(values)
        buffers = assignments.buffers_of(self.module)
        with _WithoutKernelGuards(mode.shape_env):
            trees.require_shallow(result := self.module(*args, **kwargs))
            return assignments.write_back(buffers, objects.opened(result))


def _dynamic_axes(kind: Any, example: Any, least: float) -> Any:
    """One input's entry in `dynamic_shapes`. Sizes under `least` are fixed."""
    automatic = torch.export.Dim.AUTO
    if kind is int:
        return automatic if abs(int(example)) >= least else None
    pairs = enumerate(zip(kind.shape, example.shape, strict=True))
    return {dim: automatic for dim, (axis, n) in pairs if isinstance(axis, Dim) and n >= least}


def export(
    module: nn.Module, arrange: Arrange, inputs: Sequence[Input], examples: Any, least: float
) -> ExportedProgram:
    """`examples` has an int, or something with a shape, for each input that is a parameter.

    Sizes under `least` are fixed, and the export is for calls where the others are not under it.
    """
    name, parameters = type(module).__name__, [given for given in inputs if given.is_parameter]
    blanks = {
        given.name: int(example)
        if given.kind is int
        else torch.empty(example.shape, dtype=getattr(torch, given.kind.dtype.name), device="cpu")
        for given, example in zip(parameters, examples, strict=True)
    }
    axes = tuple(_dynamic_axes(p.kind, x, least) for p, x in zip(parameters, examples, strict=True))
    environment = _SizesFromZero(tracked_fakes=[], trace_asserts=True)
    mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True, export=True)
    try:
        with (
            _ONE_AT_A_TIME,
            torch.inference_mode(False),  # An export may happen within any call.
            torch.autocast("cpu", enabled=False),
            torch.device("cpu"),
            torch.no_grad(),
            assignments.undone(module),
            size_obliviously(),
            tracing(TracingContext(mode)),
        ):
            return torch.export.export(
                _Flattened(module, arrange, inputs, least),
                tuple(blanks.values()),
                dynamic_shapes=(axes,) if axes else None,
            )
    except (GuardOnDataDependentSymNode, DataDependentOutputException) as error:
        raise UnsupportedError(
            f"{name} takes a decision in Python that depends on a tensor's values\n"
            f"  at {place_in(error)}\n"
            '  use torch.cond or torch.where, or torch.compile(module, backend="partita")'
        ) from error
    except (LimitError, UnsupportedError):
        raise
    except Exception as error:  # The module's own code may raise anything.
        shown = (f"{k} {tuple(x.shape) if torch.is_tensor(x) else x}" for k, x in blanks.items())
        raise ExportError(
            f"{name} could not be exported for {', '.join(shown)}: "
            f"{summary_of(error)}\n  at {place_in(error)}"
        ) from error
