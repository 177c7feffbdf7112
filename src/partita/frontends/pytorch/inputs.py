"""The inputs of a PyTorch graph as parameters of ours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._sympy.numbers import int_oo

from partita.dtypes import INT64, Array
from partita.frontends.pytorch.recorded import expression_of
from partita.frontends.specs import Declarations, Dim, Spec
from partita.graph import Builder, TensorType
from partita.ops.tensor import Tensor, plain
from partita.runtime.interface import Interface, Slot
from partita.sym import Symbol


@dataclass(frozen=True)
class Input:
    """One leaf of the arguments. `kind` is a `Spec`, the type `int`, or else a fixed value."""

    name: str
    kind: Any

    @property
    def is_parameter(self) -> bool:
        return isinstance(self.kind, Spec) or self.kind is int

    @property
    def slot(self) -> Any:
        """This leaf in an `Interface`."""
        if not self.is_parameter:
            return self.kind
        return Slot.INT if self.kind is int else Slot.ARRAY


def bounds_of(expression: Any, ranges: Mapping[Any, Any]) -> tuple[int | None, int | None]:
    """The least and the greatest value that an exported program enforces."""
    if (bounds := ranges.get(expression)) is None:
        return None, None
    # A least size of 2 is only the exporter's habit, and PyTorch does not enforce it.
    least = int(bounds.lower) if bounds.lower > 2 else None
    return least, None if bounds.upper == int_oo else int(bounds.upper)


def declared(name: str, recorded: Any, dims: dict[Any, Dim], ranges: Mapping[Any, Any]) -> Input:
    """An input as it was recorded. `dims` gathers one `Dim` for each distinct expression."""

    def axis(dim: int, size: Any) -> int | Dim:
        if isinstance(expression := expression_of(size), int):
            return expression
        if expression not in dims:
            least, most = bounds_of(expression, ranges)
            dims[expression] = Dim(f"{name}.size({dim})", least or 0, most)
        return dims[expression]

    if isinstance(recorded, torch.Tensor):
        return Input(
            name, Spec([axis(*pair) for pair in enumerate(recorded.shape)], recorded.dtype)
        )
    return Input(name, int if isinstance(recorded, torch.SymInt) else recorded)


def declare(
    builder: Builder, inputs: Sequence[Input], examples: Sequence[Any] | None
) -> tuple[list[Any], dict[Symbol, Any]]:
    """A value for each input, and their symbols' values if `examples` has one per parameter."""
    declarations, values = Declarations(builder), list[Any]()
    sizes: dict[Any, int | None] = {}
    remaining = iter(examples or ())
    for given in inputs:
        example = next(remaining, None) if given.is_parameter else None
        if isinstance(given.kind, Spec):
            values.append(declarations.parameter(given.name, given.kind))
            shape = values[-1].node.shape
            sizes.update(zip(shape, getattr(example, "shape", [None] * len(shape)), strict=False))
        elif given.kind is int:
            values.append(declarations.integer(given.name))
            sizes[plain(values[-1])] = None if example is None else int(example)
        else:
            values.append(given.kind)
    return values, {size: n for size, n in sizes.items() if isinstance(size, Symbol)}


def declare_seed(builder: Builder) -> Tensor:
    return Tensor(builder.parameter("random seed", TensorType((), INT64)), builder)


def fresh_seed() -> Array:
    """A seed from PyTorch's generator, so that `torch.manual_seed` repeats a run."""
    return torch.randint(2**62, (), device="cpu").numpy()


@dataclass
class HiddenInputs:
    """What a call passes besides its arguments: the buffers that the model changes, and a seed."""

    buffers: dict[str, Array] = field(default_factory=dict)
    has_seed: bool = False
    is_final: bool = False

    def values(self) -> list[Any]:
        return [*self.buffers.values(), *([fresh_seed()] if self.has_seed else [])]

    def interface(self, arguments: Mapping[str, Any], positional: Sequence[str]) -> Interface:
        state = tuple(self.buffers.values())
        return Interface(arguments, tuple(positional), state=state, has_seed=self.has_seed)
