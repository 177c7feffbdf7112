"""What a translator is given, and the table of translators."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from partita import sym
from partita.dtypes import BOOL, INT64, DType
from partita.errors import FormatError, UnsupportedError
from partita.frontends.onnx.elements import dtype_of
from partita.frontends.onnx.values import Value, known, sizes_of, tensor_of
from partita.graph import Builder
from partita.ops.arguments import as_size, normal_dim
from partita.ops.promotion import cast
from partita.ops.tensor import Tensor
from partita.sym import Condition, Shape, Size

if TYPE_CHECKING:
    from partita.frontends.onnx.document import NodeDef
    from partita.frontends.onnx.schemas import Schema
    from partita.frontends.onnx.translation import Scope

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(slots=True)
class Node:
    """One node with its inputs' values.

    An argument is asked for by name, as many moved from attributes to inputs between opsets.
    """

    definition: NodeDef
    schema: Schema | None
    attributes: Mapping[str, Any]
    inputs: Sequence[Value]
    scope: Scope
    builder: Builder

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    @property
    def version(self) -> int:
        """The opset in which the operator last changed."""
        return self.schema.version if self.schema else 1

    @property
    def output_count(self) -> int:
        return len(self.definition.outputs)

    def gives(self, position: int) -> bool:
        return position < self.output_count and bool(self.definition.outputs[position])

    def input(self, name: str | int) -> Value:
        position = (
            self.schema.positions.get(name) if self.schema and isinstance(name, str) else name
        )
        is_given = isinstance(position, int) and position < len(self.inputs)
        return self.inputs[position] if is_given else None  # type: ignore[index]

    def tensor(self, name: str | int) -> Tensor | None:
        value = self.input(name)
        return None if value is None else tensor_of(value, self.builder)

    def sizes(self, name: str) -> Shape | None:
        """Integers that may differ from call to call."""
        if (value := self.input(name)) is not None:
            return sizes_of(value, self.builder)
        given = self.get(name)
        return None if given is None else tuple(given) if isinstance(given, list) else (given,)

    def size(self, name: str, default: Size | None = None) -> Size:
        sizes = self.sizes(name)
        if sizes is None and default is not None:
            return default
        if sizes is None or len(sizes) != 1:
            self.reject(f'needs one number for "{name}"')
        return sizes[0]

    def ints(self, name: str) -> tuple[int, ...] | None:
        """Integers that decide the program's structure, so that each value is compiled for."""
        sizes = self.sizes(name)
        return None if sizes is None else tuple(map(self.builder.specialize, sizes))

    def axis(self, rank: int, name: str = "axis", default: int | None = None) -> int:
        axis = self.builder.specialize(self.size(name, default))
        return normal_dim(axis, rank, self.definition.operator)

    def axes(self, rank: int, name: str = "axes") -> tuple[int, ...] | None:
        if (given := self.ints(name)) is None:
            return None
        axes = tuple(normal_dim(axis, rank, self.definition.operator) for axis in given)
        if len(set(axes)) != len(axes):
            self.reject(f"got the same axis twice in {list(given)}")
        return axes

    def dtype(self, attribute: str, default: DType | None = None) -> DType:
        code = self.get(attribute, 0)
        return default if not code and default is not None else dtype_of(code)

    def choice(self, attribute: str, allowed: Collection[Any], default: Any = None) -> Any:
        if (value := self.get(attribute, default)) not in allowed:
            self.refuse(f"with {attribute}={value!r}")
        return value

    def condition(self, value: Value) -> Condition:
        """A bool tensor of one element."""
        if (flags := known(value)) is not None and flags.array.size == 1 and flags.dtype == BOOL:
            return self.builder.facts.simplify(flags.array.item())  # type: ignore[no-any-return]
        flag = cast(cast(tensor_of(value, self.builder), BOOL), INT64)
        return sym.ne(as_size(flag, self.builder), 0)

    def refuse(self, case: str) -> NoReturn:
        raise UnsupportedError(f"{self.definition.title} {case} is not supported")

    def refuse_unless(self, condition: Condition, case: str) -> None:
        """`refuse`, on the calls where `condition` fails."""
        message = sym.say(
            "{} {} is not supported", self.definition.title, case, error=UnsupportedError
        )
        self.builder.require(condition, message)

    def reject(self, problem: str) -> NoReturn:
        raise FormatError(f"{self.definition.title} {problem}")


@dataclass(frozen=True)
class Translator:
    """`function` takes the node, then as many of its inputs as it has parameters, as tensors."""

    function: Callable[..., Any]
    tensor_count: int | None
    note: str
    is_random: bool
    is_contributed: bool
    """Whether ONNX Runtime defines it, in some or all opsets, where onnx has no schema."""

    def __call__(self, node: Node) -> Any:
        count = len(node.inputs) if self.tensor_count is None else self.tensor_count
        return self.function(node, *map(node.tensor, range(count)))


TRANSLATORS: dict[str, Translator] = {}
"""By operator, with its domain in front unless that is the standard one."""


def translates(
    *operators: str, note: str = "", is_random: bool = False, is_contributed: bool = False
) -> Callable[[F], F]:
    """Registers a translator, which gives one value or a tuple. `note` goes into the docs."""

    def register(function: F) -> F:
        code = function.__code__
        count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
        translator = Translator(function, count, note, is_random, is_contributed)
        TRANSLATORS.update(dict.fromkeys(operators, translator))
        return function

    return register
