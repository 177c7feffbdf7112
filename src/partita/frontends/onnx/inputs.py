"""A model's inputs as a graph's parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from partita.dtypes import Array
from partita.errors import ArgumentError, FormatError, ShapeError
from partita.frontends.onnx.document import ValueType
from partita.frontends.onnx.elements import dtype_of
from partita.frontends.onnx.values import Value
from partita.frontends.specs import Declarations, Dim, Spec
from partita.graph import Builder, Check, Origin, TensorType
from partita.ops.tensor import Tensor
from partita.sym import eq, say


def specs_by_name(given: Any, declared: Mapping[str, ValueType]) -> dict[str, Spec]:
    """The user's `inputs=`: a Spec or None for each input in order, or Specs by name."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        given = given if isinstance(given, list | tuple) else [given]
        if len(given) != len(declared):
            raise ArgumentError(f"`inputs` has {len(given)} entries for {list(declared)}")
        given = dict(zip(declared, given, strict=True))
    for name in given.keys() - declared.keys():
        raise ArgumentError(f"`inputs` names {name!r}, but the inputs are {list(declared)}")
    return {n: _fitted(n, spec, declared[n]) for n, spec in given.items() if spec is not None}


def _fitted(name: str, spec: Any, declared: ValueType) -> Spec:
    if not isinstance(spec, Spec) or declared.kind != "tensor":
        raise ArgumentError(f'input "{name}": only a pt.Spec can describe it, and only a tensor')
    if spec.dtype != (dtype := dtype_of(declared.element)):
        raise ArgumentError(f'input "{name}" has dtype {dtype}, but its Spec says {spec.dtype}')
    if declared.shape is None:
        return spec
    if len(spec.shape) != len(declared.shape) or any(
        isinstance(own, int) and isinstance(given, int) and own != given
        for own, given in zip(declared.shape, spec.shape, strict=True)
    ):
        shown = tuple(axis.name if isinstance(axis, Dim) else axis for axis in spec.shape)
        raise ShapeError(f'input "{name}" has shape {declared.shape}, but its Spec says {shown}')
    pairs = zip(declared.shape, spec.shape, strict=True)
    return Spec([own if isinstance(own, int) else given for own, given in pairs], dtype)


def with_fixed_dims(declared: ValueType, sizes: Mapping[Any, int]) -> ValueType:
    if declared.shape is None:
        return declared
    return replace(declared, shape=tuple(sizes.get(axis, axis) for axis in declared.shape))


def form_of(name: str, declared: ValueType, value: Any, leaves: list[Any]) -> Hashable:
    """What a call settles that the file leaves open: a rank, a length, or that nothing is there.

    The arrays in `value` are appended to `leaves`.
    """
    if declared.kind == "optional" and declared.item:
        return "empty" if value is None else form_of(name, declared.item, value, leaves)
    if declared.kind == "seq" and declared.item:
        if not isinstance(value, list | tuple):
            kind = type(value).__name__
            raise ArgumentError(f'input "{name}" must be a list of arrays, but got {kind}')
        return tuple(form_of(name, declared.item, item, leaves) for item in value)
    leaves.append(value)
    return getattr(value, "ndim", 0) if declared.shape is None else None


class Parameters:
    """Each dynamic axis gets its own symbol, as a shared name in the file promises nothing."""

    def __init__(self, builder: Builder, specs: Mapping[str, Spec]) -> None:
        self._builder, self._specs = builder, specs
        self._declarations = Declarations(builder)
        self._named: list[tuple[str, int, int]] = []  # A name, a parameter's position and an axis.

    def expect_shared_names(self, arrays: Sequence[Array] | None) -> None:
        """Translates for calls where axes with one name are equal, unless `arrays` are not such.

        Exporters read one input's shape to stand for another's. Without these equalities even
        the number of attention heads would be a quotient of symbols.
        """
        first: dict[str, tuple[int, int]] = {}
        pairs = [(first.setdefault(name, (n, dim)), (n, dim)) for name, n, dim in self._named]
        if arrays is not None:
            sizes = {
                (n, dim): size for n, x in enumerate(arrays) for dim, size in enumerate(x.shape)
            }
            if any(sizes.get(one) != sizes.get(other) for one, other in pairs):
                return
        for pair in pairs:
            one, other = (self._builder.parameters[n].shape[dim] for n, dim in pair)
            message = say("this compilation is for calls where {} equals {}", str(other), str(one))
            self._builder.check(Check(eq(one, other), message, Origin("input"), is_guard=True))

    def declare(self, name: str, declared: ValueType, form: Any) -> Value:
        if name in self._specs:
            return self._declarations.parameter(name, self._specs[name])
        if declared.kind == "optional" and declared.item:
            return None if form == "empty" else self.declare(name, declared.item, form)
        if declared.kind == "seq" and declared.item:
            return [self.declare(f"{name}[{n}]", declared.item, own) for n, own in enumerate(form)]
        if not declared.element:
            raise FormatError(f'input "{name}" has no declared type')
        axes: Sequence[int | str | None] = (
            [None] * form if declared.shape is None else declared.shape
        )
        shape = tuple(
            axis if isinstance(axis, int) else self._builder.symbol(axis or f"{name}.size({dim})")
            for dim, axis in enumerate(axes)
        )
        position = len(self._builder.parameters)
        self._named += [(axis, position, d) for d, axis in enumerate(axes) if isinstance(axis, str)]
        node = self._builder.parameter(name, TensorType(shape, dtype_of(declared.element)))
        return Tensor(node, self._builder)
