"""Typed scalars, vectors and pointers of generated code, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir

from partita.dtypes import BOOL, INT32, INT64, DType, is_float

if TYPE_CHECKING:
    from partita.backends.cpu.code import Code

POINTER = ir.PointerType()
_CONTRACT = ("contract",)  # Lets a product and a sum fuse. Nothing else may be reordered.


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if lanes > 1:
        return ir.VectorType(llvm_type(dtype), lanes)
    if is_float(dtype):
        return {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


def suffix(dtype: DType, lanes: int = 1) -> str:
    """How an intrinsic's name spells a type."""
    return (f"v{lanes}" if lanes > 1 else "") + str(llvm_type(dtype).intrinsic_name)


def _arithmetic(on_floats: str | None, signed: str, unsigned: str | None = None) -> Any:
    def method(self: Value, other: Operand) -> Value:
        left, right = self.matched(other)
        builder = self.code.builder
        if on_floats and is_float(self.dtype):
            return left.like(getattr(builder, on_floats)(left.ir, right.ir, flags=_CONTRACT))
        name = unsigned if unsigned and self.dtype.kind == "u" else signed
        return left.like(getattr(builder, name)(left.ir, right.ir))

    return method


def _comparison(relation: str) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        (left, right), builder = self.matched(other), self.code.builder
        if is_float(self.dtype):
            compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.dtype.kind == "i" else builder.icmp_unsigned
        return left.like(compare(relation, left.ir, right.ir), BOOL)

    return method


def _reflected(method: Callable[[Value, Value], Value]) -> Callable[[Value, float], Value]:
    return lambda self, number: method(self.matched(number)[1], self)


class Value:
    """A scalar, or a vector of `lanes`. A scalar or a number that meets a vector is repeated.

    Integers wrap, and `//` and `%` truncate as the machine does.
    """

    __slots__ = ("code", "dtype", "ir", "lanes")

    def __init__(self, code: Code, value: Any, dtype: DType, lanes: int = 1) -> None:
        self.code, self.ir, self.dtype, self.lanes = code, value, dtype, lanes

    def like(self, value: Any, dtype: DType | None = None) -> Value:
        return Value(self.code, value, self.dtype if dtype is None else dtype, self.lanes)

    def matched(self, other: Operand) -> tuple[Value, Value]:
        if not isinstance(other, Value):
            return self, self.code.constant(other, self.dtype, self.lanes)
        lanes = max(self.lanes, other.lanes)
        return self.repeated(lanes), other.repeated(lanes)

    def repeated(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if isinstance(self.ir, ir.Constant):
            return self.code.constant(self.ir.constant, self.dtype, lanes)
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = self.code.builder.insert_element(empty, self.ir, llvm_type(INT32)(0))
        zeros = ir.Constant(llvm_type(INT32, lanes), None)
        return Value(
            self.code, self.code.builder.shuffle_vector(first, empty, zeros), self.dtype, lanes
        )

    def shuffled(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The lanes `picks` of this vector followed by `other`."""
        builder = self.code.builder
        if len(picks) == 1:
            lane = builder.extract_element(self.ir, llvm_type(INT32)(picks[0]))
            return Value(self.code, lane, self.dtype)
        mask = ir.Constant(llvm_type(INT32, len(picks)), list(picks))
        picked = builder.shuffle_vector(self.ir, (self if other is None else other).ir, mask)
        return Value(self.code, picked, self.dtype, len(picks))

    def permuted(self, picks: Value) -> Value:
        """As `shuffled`, for one x86 register of 32-bit lanes, by picks that are data."""
        name = "llvm.x86.avx512.permvar.si.512" if self.lanes == 16 else "llvm.x86.avx2.permd"
        operands = [self.bits_as(INT32).ir, picks.ir]
        return picks.like(self.code.call_typed(name, picks.ir.type, operands)).bits_as(self.dtype)

    def everywhere(self) -> Value:
        """Whether this condition holds in every lane."""
        name = f"llvm.vector.reduce.and.{suffix(BOOL, self.lanes)}"
        return Value(self.code, self.code.call_typed(name, llvm_type(BOOL), [self.ir]), BOOL)

    def padded(self, lanes: int, fill: float) -> Value:
        """This value in the first lanes of a vector of `lanes`."""
        if lanes == self.lanes:
            return self
        own = self.repeated(max(self.lanes, 2))
        picks = [lane if lane < self.lanes else own.lanes for lane in range(lanes)]
        return own.shuffled(picks, own.matched(fill)[1])

    def folded(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All lanes combined into one scalar."""
        value = self
        while half := value.lanes // 2:
            value = combine(value.shuffled(range(half)), value.shuffled(range(half, 2 * half)))
        return value

    def in_pieces(self, lanes: int, function: Callable[..., Value], *others: Value) -> Value:
        """`function` of each run of `lanes` lanes, joined again."""
        if self.lanes <= lanes:
            return function(self, *others)
        half = self.lanes // 2
        low, high = (
            self.shuffled(part).in_pieces(lanes, function, *(v.shuffled(part) for v in others))
            for part in (range(half), range(half, self.lanes))
        )
        return (
            low.padded(2, 0).shuffled([0, 2], high.repeated(2))
            if half == 1
            else low.shuffled(range(self.lanes), high)
        )

    def choose(self, if_true: Operand, if_false: Operand) -> Value:
        """One of two values, by this condition. Two plain numbers are taken as int64."""
        if isinstance(if_true, Value):
            first, second = if_true.matched(if_false)
        elif isinstance(if_false, Value):
            second, first = if_false.matched(if_true)
        else:
            first, second = self.code.constant(if_true).matched(if_false)
        first, second = (v.repeated(max(self.lanes, v.lanes)) for v in (first, second))
        chosen = self.code.builder.select(self.ir, first.ir, second.ir)
        if self.lanes == 1:  # Or LLVM may make it a branch.
            chosen.set_metadata("unpredictable", self.code.module.ir.add_metadata([]))
        return first.like(chosen)

    def at_most(self, limit: Operand) -> Value:
        """The smaller of the two. This value wins if either is NaN."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Operand) -> Value:
        return (self < limit).choose(limit, self)

    def to(self, dtype: DType) -> Value:
        """C's conversion. A float that an integer type cannot hold gives an undefined value."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self != 0
        signed, grows = self.dtype.kind == "i", self.dtype.itemsize < dtype.itemsize
        if is_float(self.dtype) and is_float(dtype):
            name = "fpext" if grows else "fptrunc"
        elif is_float(self.dtype):
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        elif is_float(dtype):
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if grows or self.dtype == BOOL else "trunc"
        convert = getattr(self.code.builder, name)
        return self.like(convert(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def bits_as(self, dtype: DType) -> Value:
        return self.like(self.code.builder.bitcast(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """One of LLVM's intrinsics whose operands and result have one type."""
        lanes = max(v.lanes for v in (self, *others) if isinstance(v, Value))
        first = self.repeated(lanes)
        operands = [first.ir, *(first.matched(other)[1].ir for other in others)]
        full_name = f"llvm.{name}.{suffix(self.dtype, lanes)}"
        return first.like(self.code.call_typed(full_name, first.ir.type, operands))

    def times_plus(self, factor: Operand, addend: Operand) -> Value:
        return self.intrinsic("fmuladd", factor, addend)

    def accumulated(self, instruction: str, left: Value, right: Value) -> Value:
        """An x86 instruction that adds to this vector, in its own register and in this order.

        Left to itself, LLVM reorders a tile and moves its sums until they no longer fit.
        """
        signature = ir.FunctionType(self.ir.type, [self.ir.type] * 3)
        text, operands = f"{instruction} $3, $2, $0", [self.ir, left.ir, right.ir]
        return self.like(self.code.builder.asm(signature, text, "=v,0,v,v", operands, True))

    def __neg__(self) -> Value:
        return self.like(self.code.builder.fneg(self.ir)) if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if is_float(self.dtype) else (self < 0).choose(-self, self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("generated code takes its decisions with Code.when")

    Binary: TypeAlias = Callable[["Value", "Operand"], "Value"]
    __add__: Binary = _arithmetic("fadd", "add")
    __sub__: Binary = _arithmetic("fsub", "sub")
    __mul__: Binary = _arithmetic("fmul", "mul")
    __truediv__: Binary = _arithmetic("fdiv", "")
    __floordiv__: Binary = _arithmetic(None, "sdiv", "udiv")
    __mod__: Binary = _arithmetic("frem", "srem", "urem")
    __and__: Binary = _arithmetic(None, "and_")
    __or__: Binary = _arithmetic(None, "or_")
    __xor__: Binary = _arithmetic(None, "xor")
    __lshift__: Binary = _arithmetic(None, "shl")
    __rshift__: Binary = _arithmetic(None, "ashr", "lshr")
    __radd__, __rmul__, __rsub__ = __add__, __mul__, _reflected(__sub__)
    __rtruediv__, __rfloordiv__ = _reflected(__truediv__), _reflected(__floordiv__)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__: Binary = _comparison("==")  # type: ignore[assignment]
    __ne__: Binary = _comparison("!=")  # type: ignore[assignment]


Operand: TypeAlias = Value | float


def _in_memory(dtype: DType) -> DType:
    """Bools are bytes there, and 16-bit floats are only bits."""
    narrow_float = is_float(dtype) and dtype.itemsize == 2
    return np.dtype(f"uint{8 * dtype.itemsize}") if narrow_float or dtype == BOOL else dtype


class Pointer:
    """Addresses elements of `dtype`. Lanes outside a mask are not touched, and read as 0."""

    def __init__(self, code: Code, value: Any, dtype: DType) -> None:
        self.code, self.ir, self.dtype = code, value, _in_memory(dtype)

    @property
    def address(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.ir, llvm_type(INT64)), INT64)

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int) and not offset:
            return self
        index = self.code.word(offset).ir
        moved = self.code.builder.gep(self.ir, [index], source_etype=llvm_type(self.dtype))
        return Pointer(self.code, moved, self.dtype)

    def as_type(self, dtype: DType) -> Pointer:
        return Pointer(self.code, self.ir, dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, value: Operand | Pointer) -> None:
        if isinstance(value, Pointer):
            value = value.address
        (self + offset).store(
            value if isinstance(value, Value) else self.code.constant(value, self.dtype)
        )

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        if mask is not None:
            return self._masked_read("load", self.ir, "p0", mask)
        loaded = self.code.builder.load(
            self.ir, align=self.dtype.itemsize, typ=llvm_type(self.dtype, lanes)
        )
        return Value(self.code, loaded, self.dtype, lanes)

    def store(self, value: Value, mask: Value | None = None) -> None:
        assert value.dtype == self.dtype
        if mask is None:
            self.code.builder.store(value.ir, self.ir, align=self.dtype.itemsize)
        else:
            self._masked_write("store", value, self.ir, "p0", mask)

    def stream_if(self, condition: Value, value: Value) -> None:
        """A store that passes the caches by, if `condition` holds and it fills whole lines."""
        code = self.code
        if value.lanes * self.dtype.itemsize < 64:
            return self.store(value)
        with code.either(condition & (self.address & 63 == 0)) as (past, through):
            with past:
                hint = code.module.ir.add_metadata([llvm_type(INT32)(1)])
                code.builder.store(value.ir, self.ir, align=64).set_metadata("nontemporal", hint)
            with through:
                self.store(value)
        return None

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        mask = self.code.constant(True, BOOL, offsets.lanes) if mask is None else mask
        return self._masked_read("gather", self._each(offsets), f"v{offsets.lanes}p0", mask)

    def scatter(self, offsets: Value, value: Value, mask: Value | None = None) -> None:
        mask = self.code.constant(True, BOOL, offsets.lanes) if mask is None else mask
        self._masked_write("scatter", value, self._each(offsets), f"v{offsets.lanes}p0", mask)

    def prefetch(self) -> None:
        """Start to bring this cache line into the second level. Any address is allowed."""
        read, locality, data = (llvm_type(INT32)(n) for n in (0, 2, 1))
        self.code.call_typed("llvm.prefetch.p0", ir.VoidType(), [self.ir, read, locality, data])

    def _each(self, offsets: Value) -> Any:
        pointers = self.code.builder.gep(self.ir, [offsets.ir], source_etype=llvm_type(self.dtype))
        pointers.type = ir.VectorType(POINTER, offsets.lanes)  # llvmlite does not infer this.
        return pointers

    def _masked_read(self, kind: str, where: Any, spelled: str, mask: Value) -> Value:
        zeros = self.code.constant(0, self.dtype, mask.lanes)
        name = f"llvm.masked.{kind}.{suffix(self.dtype, mask.lanes)}.{spelled}"
        operands = [where, llvm_type(INT32)(self.dtype.itemsize), mask.ir, zeros.ir]
        return zeros.like(self.code.call_typed(name, zeros.ir.type, operands))

    def _masked_write(self, kind: str, value: Value, where: Any, spelled: str, mask: Value) -> None:
        name = f"llvm.masked.{kind}.{suffix(self.dtype, mask.lanes)}.{spelled}"
        operands = [
            value.repeated(mask.lanes).ir,
            where,
            llvm_type(INT32)(self.dtype.itemsize),
            mask.ir,
        ]
        self.code.call_typed(name, ir.VoidType(), operands)

    def read_atomically(self) -> Value:
        loaded = self.code.builder.load_atomic(self.ir, "seq_cst", 8, typ=llvm_type(INT64))
        return Value(self.code, loaded, INT64)

    def change_atomically(self, operation: str, value: Value | int) -> Value:
        """LLVM's `atomicrmw`, such as "add" or "xchg". Gives the old value."""
        operand = self.code.word(value)
        return operand.like(self.code.builder.atomic_rmw(operation, self.ir, operand.ir, "seq_cst"))

    def swap_if(self, expected: int, value: int) -> Value:
        """Whether the word was `expected`, and so is now `value`."""
        old, new, builder = self.code.word(expected).ir, self.code.word(value).ir, self.code.builder
        outcome = builder.cmpxchg(self.ir, old, new, "seq_cst", "seq_cst")
        return Value(self.code, builder.extract_value(outcome, 1), BOOL)
