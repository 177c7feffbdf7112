"""The values that traced Python code handles: tensors, integers and conditions."""

from __future__ import annotations

import operator as python
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from partita import sym
from partita.dtypes import INT64, DType, is_float
from partita.errors import DivisionError, DTypeError, ShapeError, TraceError
from partita.graph import Builder, Node, Op, SizeValue
from partita.sym import Condition, Expr, Predicate, Shape, Size, say

METHODS: dict[str, Callable[..., Any]] = {}
"""The operators that a tensor offers as methods. `@operator` fills it."""


def _forward(name: str) -> Callable[..., Tensor]:
    return lambda *operands: METHODS[name](*operands)


def _reflected(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda right, left: METHODS[name](left, right)


def _to_whole(name: str) -> Callable[[Tensor], Any]:
    """As Python rounds a float to an int, which stays symbolic."""
    return lambda x: METHODS["item"](METHODS["to"](METHODS[name](x), INT64))


class Traced:
    """A value that belongs to a graph under construction."""

    builder: Builder
    __array_ufunc__ = None  # Makes `array + traced` call our reflected method.


class Tensor(Traced):
    """A tensor of a program that is being traced.

    `is_number` marks what eager code would hold as a Python number, such as `size / 2`. Like one,
    it does not widen the tensor that it meets.
    """

    def __init__(self, node: Node, builder: Builder, is_number: bool = False) -> None:
        self.node, self.builder, self.is_number = node, builder, is_number

    def apply(self, op: Op, *others: Tensor) -> Tensor:
        """The result of a primitive whose first operand is this tensor."""
        return Tensor(self.builder.emit(op, self.node, *(t.node for t in others)), self.builder)

    @property
    def sizes(self) -> Shape:
        """The shape as plain symbolic sizes, which is how operators read it."""
        return self.builder.facts.shape(self.node.shape)

    @property
    def shape(self) -> tuple[int | SymInt, ...]:
        return tuple(lift(size, self.builder) for size in self.node.shape)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def T(self) -> Tensor:  # noqa: N802
        return _forward("permute")(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:  # noqa: N802
        return _forward("transpose")(self, -2, -1)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in METHODS:
            raise AttributeError(f"a traced tensor has no attribute {name!r}")
        return partial(METHODS[name], self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *METHODS]

    def __repr__(self) -> str:
        return f"Tensor({self.builder.type_of(self.node)})"

    def __len__(self) -> int:
        if not self.ndim:
            raise ShapeError("a tensor of rank 0 has no length")
        return self.builder.specialize(self.sizes[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(METHODS["item"](self != 0))

    def __index__(self) -> int:
        if is_float(self.dtype):
            raise DTypeError(f"Python needs an integer here, but got a tensor of {self.dtype}")
        return python.index(METHODS["item"](self))

    def __int__(self) -> int:
        return python.index(self.__trunc__())

    def __float__(self) -> float:
        if isinstance(value := METHODS["item"](self), Tensor):
            raise TraceError(
                "Python needs the value of a float, which differs from call to call\n"
                "  use Partita's operators on it, as in pt.sqrt(n / 2) for math.sqrt(n / 2)"
            )
        return float(value)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return _to_whole("round")(self)
        return METHODS["round"](self, decimals=digits)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError("a traced tensor has no contents yet; use Partita's operators on it")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError("a traced tensor is never changed in place; use cat, where or index_put")

    __hash__ = object.__hash__
    __floor__, __ceil__, __trunc__ = map(_to_whole, ("floor", "ceil", "trunc"))
    __getitem__ = _forward("getitem")
    __neg__, __pos__, __abs__ = _forward("neg"), _forward("clone"), _forward("abs")
    __invert__ = _forward("bitwise_not")
    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _forward("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("lt", "le", "gt", "ge"))
    __eq__: Any = _forward("eq")
    __ne__: Any = _forward("ne")


def _on_sizes(
    rule: Callable[[Size, Size], Size | Condition] | None, name: str, *, reflected: bool = False
) -> Callable[[SymInt, Any], Any]:
    """A method that follows `rule` between integers, and is otherwise a tensor operator."""

    def method(self: SymInt, other: Any) -> Any:
        other = +other if isinstance(other, SymBool) else other
        if rule is None or not (isinstance(other, int | SymInt) or _is_integer_scalar(other)):
            if not isinstance(other, Traced | int | float) and not hasattr(other, "dtype"):
                return NotImplemented
            return METHODS[name](other, self) if reflected else METHODS[name](self, other)
        size = other.size if isinstance(other, SymInt) else int(other)
        left, right = (size, self.size) if reflected else (self.size, size)
        if name in ("floor_divide", "remainder"):
            message = say("the size {} was divided by zero", left, error=DivisionError)
            self.builder.require(sym.ne(right, 0), message)
        if name.startswith("bitwise"):  # Sizes have no formula for bits.
            left, right = map(self.builder.specialize, (left, right))
        return lift(rule(left, right), self.builder)

    return method


def _is_integer_scalar(value: Any) -> bool:
    return hasattr(type(value), "denominator") and hasattr(type(value), "__index__")


def _both_ways(rule: Any, name: str) -> tuple[Callable[[SymInt, Any], Any], ...]:
    return _on_sizes(rule, name), _on_sizes(rule, name, reflected=True)


class SymInt(Traced):
    """An integer that differs from call to call. It stays symbolic until Python needs its value."""

    def __init__(self, size: Size, builder: Builder) -> None:
        self.size, self.builder = size, builder

    def __index__(self) -> int:
        return self.builder.specialize(self.size)

    def __bool__(self) -> bool:
        return self.builder.decide(sym.ne(self.size, 0))

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __repr__(self) -> str:
        return sym.show(self.builder.facts.simplify(self.size))

    def __neg__(self) -> Any:
        return lift(-self.size, self.builder)

    def __abs__(self) -> Any:
        return lift(sym.maximum(self.size, -self.size), self.builder)

    def __pos__(self) -> SymInt:
        return self

    __floor__ = __ceil__ = __trunc__ = __pos__

    def __round__(self, digits: int = 0) -> Any:
        return self if digits >= 0 else round(int(self), digits)

    def __invert__(self) -> Any:
        return -1 - self

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else repr(self)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, SymInt) and self.builder.can_specialize:
            exponent = int(exponent)  # Its sign decides between an int and a float.
        if isinstance(exponent, int) and exponent >= 0:
            return lift(sym.product([self.size] * exponent), self.builder)
        return METHODS["pow"](self / 1, exponent)

    def __rpow__(self, base: Any) -> Any:
        return base ** self.__index__() if isinstance(base, int) else METHODS["pow"](base, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __add__, __radd__ = _both_ways(python.add, "add")
    __sub__, __rsub__ = _both_ways(python.sub, "sub")
    __mul__, __rmul__ = _both_ways(python.mul, "mul")
    __floordiv__, __rfloordiv__ = _both_ways(sym.floordiv, "floor_divide")
    __mod__, __rmod__ = _both_ways(python.mod, "remainder")
    __truediv__, __rtruediv__ = _both_ways(None, "div")
    __and__, __rand__ = _both_ways(python.and_, "bitwise_and")
    __or__, __ror__ = _both_ways(python.or_, "bitwise_or")
    __xor__, __rxor__ = _both_ways(python.xor, "bitwise_xor")
    __lshift__, __rlshift__ = _both_ways(python.lshift, "bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways(python.rshift, "bitwise_right_shift")
    __lt__, __gt__ = _both_ways(sym.lt, "lt")
    __le__, __ge__ = _both_ways(sym.le, "le")
    __eq__: Any = _on_sizes(sym.eq, "eq")
    __ne__: Any = _on_sizes(sym.ne, "ne")


def _as_0_or_1(rule: Callable[[Any, Any], Any]) -> Callable[[SymBool, Any], Any]:
    """Python's arithmetic on a bool. A tensor has its own rule, which keeps it a bool."""

    def method(self: SymBool, other: Any) -> Any:
        is_number = isinstance(other, int | float | SymInt | SymBool)
        return rule(+self, other) if is_number else NotImplemented

    return method


class SymBool(Traced):
    """A condition on sizes. Testing it in Python makes the trace depend on the answer."""

    def __init__(self, condition: Condition, builder: Builder) -> None:
        self.condition, self.builder = condition, builder

    def __bool__(self) -> bool:
        return self.builder.decide(self.condition)

    def __index__(self) -> int:
        return int(bool(self))

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __hash__(self) -> int:
        return hash(bool(self))

    def __and__(self, other: bool | SymBool) -> Any:
        return self._join(sym.all_of, other)

    def __or__(self, other: bool | SymBool) -> Any:
        return self._join(sym.any_of, other)

    def __xor__(self, other: bool | SymBool) -> Any:
        return +self != other if isinstance(other, bool | SymBool) else NotImplemented

    def __pos__(self) -> Any:
        return lift(sym.select(self.condition, 1, 0), self.builder)

    def __neg__(self) -> Any:
        return -1 * self

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __add__ = __radd__ = _as_0_or_1(python.add)
    __mul__ = __rmul__ = _as_0_or_1(python.mul)
    __sub__, __rsub__ = _as_0_or_1(python.sub), _as_0_or_1(lambda own, other: other - own)

    def _join(self, join: Callable[..., Condition], other: object) -> Any:
        if not isinstance(other, bool | SymBool):
            return NotImplemented
        return lift(join(self.condition, plain(other)), self.builder)

    def __repr__(self) -> str:
        return sym.show(self.condition)


def lift(value: Size | Condition, builder: Builder) -> Any:
    """A size or a condition as users' code holds it: a Python value if it is known."""
    value = builder.facts.simplify(value)
    if isinstance(value, Expr):
        return SymInt(value, builder)
    return SymBool(value, builder) if isinstance(value, Predicate) else value


def plain(value: Any) -> Any:
    """The reverse of `lift`. Other values pass through."""
    if isinstance(value, SymInt):
        return value.builder.facts.simplify(value.size)
    return value.builder.facts.simplify(value.condition) if isinstance(value, SymBool) else value


def size_tensor(size: Size, builder: Builder) -> Tensor:
    """A size as a rank-0 int64 tensor."""
    return Tensor(builder.emit(SizeValue(size)), builder, is_number=True)
