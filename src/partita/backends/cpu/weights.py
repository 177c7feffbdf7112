"""Constants as the generated code reads them: right operands of products are packed into panels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from partita import stowage
from partita.backends.cpu import machine, matmul, pairing, recoding
from partita.backends.cpu.balancing import Balance, balance
from partita.backends.cpu.halving import Halving
from partita.backends.cpu.matmul import Packed
from partita.backends.cpu.target import Target
from partita.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType, computed_in
from partita.lower.plan import ALIGNMENT, Buffer, Part
from partita.lower.products import products_of, stride_along
from partita.lower.terms import Dot, Load, Map, walk

_PACKING_THREADS, _WORTH_THREADS = 2, 1 << 24
_WORTH_NARROWING = 1 << 14  # Elements. Fewer than this stay in the cache anyway.


@dataclass(frozen=True)
class Packing:
    """A view of a constant with axes (batch..., depth..., column), to be cut into panels."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    batch_axes: int
    width: int
    stored: DType

    @property
    def source(self) -> Array:
        contents = cast(Array, self.buffer.contents)
        strides = [stride * contents.itemsize for stride in self.strides]
        return as_strided(contents[self.offset :], self.shape, strides, writeable=False)

    @property
    def depth(self) -> int:
        return math.prod(self.shape[self.batch_axes : -1])

    @property
    def packed_shape(self) -> tuple[int, ...]:
        batch, depth = self.shape[: self.batch_axes], self.shape[self.batch_axes : -1]
        return (*batch, math.ceil(self.shape[-1] / self.width), *depth, self.width)

    def fill(self, panels: Array) -> None:
        source = self.source
        for number, panel in enumerate(np.moveaxis(panels, self.batch_axes, 0)):
            columns = source[..., number * self.width : (number + 1) * self.width]
            panel[..., : columns.shape[-1]] = columns
        stowage.rest(self.buffer.contents)

    def balances(self) -> list[Balance] | None:
        """One for each matrix, if all have one."""
        matrices = self.source.reshape(-1, self.depth, self.shape[-1])
        each = [balance(matrix.astype(FLOAT32, copy=False)) for matrix in matrices]
        stowage.rest(self.buffer.contents)
        return None if any(one is None for one in each) else cast(list[Balance], each)


Recipe: TypeAlias = Buffer | Packing
"""How one entry of a program's table of weights comes from a constant."""


def arrays(recipes: Sequence[Recipe]) -> list[Array]:
    """All panels share one block, in the order of use, which NumPy puts on huge pages."""
    packed = [recipe for recipe in recipes if isinstance(recipe, Packing)]
    sizes = [math.prod(p.packed_shape) * p.stored.itemsize for p in packed]
    padded = [size + -size % ALIGNMENT for size in sizes]
    machine.make_room(sum(padded))
    block, start, panels = stowage.aligned_zeros(sum(padded), ALIGNMENT), 0, {}
    for packing, size, step in zip(packed, sizes, padded, strict=True):
        panels[packing] = (
            block[start : start + size].view(packing.stored).reshape(packing.packed_shape)
        )
        start += step
    with ThreadPoolExecutor(_PACKING_THREADS) as pool:  # NumPy copies without the GIL.
        list((pool.map if start > _WORTH_THREADS else map)(Packing.fill, panels, panels.values()))
    return [panels[r] if isinstance(r, Packing) else _aligned(r) for r in recipes]


def _aligned(constant: Buffer) -> Array:
    """A vector that straddles two cache lines takes two loads. Large constants start a page."""
    contents = cast(Array, constant.contents)
    if contents.nbytes >= stowage.LARGE or contents.ctypes.data % ALIGNMENT == 0:
        return contents
    copy = stowage.aligned_zeros(contents.nbytes, ALIGNMENT).view(contents.dtype)
    copy[...] = contents
    return copy


def narrowest_exact_type(contents: Array, target: Target) -> DType:
    """A 16-bit type that holds all of these floats, if there is one: it halves the traffic."""
    if contents.dtype != FLOAT32 or contents.size < _WORTH_NARROWING:
        return contents.dtype
    blocks = np.split(contents, range(1024, contents.size, 1 << 18))
    if not any(np.bitwise_or.reduce(block.view(np.uint32)) & 0xFFFF for block in blocks):
        return BFLOAT16
    with np.errstate(all="ignore"):
        is_half = target.converts_float16 and all((b.astype(FLOAT16) == b).all() for b in blocks)
    return FLOAT16 if is_half else FLOAT32


@dataclass(frozen=True)
class Operand:
    """A constant right operand, ready for use. `scales` go with `pairing`."""

    form: Packed
    packing: Packing
    scales: Buffer | None


class Weights:
    """Decides how each constant is stored, and numbers the entries of the program's table."""

    def __init__(self, target: Target, precision: str) -> None:
        self._target, self._rounds = target, precision == "bfloat16"
        self._numbers: dict[Recipe, int] = {}
        self._types: dict[Buffer, DType] = {}
        self._operands: dict[Packing, Operand] = {}

    @property
    def recipes(self) -> list[Recipe]:
        return list(self._numbers)

    def number(self, recipe: Recipe) -> int:
        return self._numbers.setdefault(recipe, len(self._numbers))

    def operands(self, part: Part) -> dict[int, Operand]:
        """By slot, the right operands of a part's products that can be packed now."""
        if not isinstance(part.nest, Map) or not matmul.is_tiled(part.nest):
            return {}
        products, found = products_of(part.nest), {}
        assert products.column is not None
        for dot in products.dots:
            address = part.slots[dot.right.slot]
            batch = products.matrices(dot)
            axes = (*batch, *dot.loops.members, products.column)
            shape = tuple(axis.extent for axis in axes)
            strides = tuple(stride_along(dot.right.offset, axis) for axis in axes)
            is_fixed = all(isinstance(number, int) for number in (address.offset, *shape, *strides))
            if address.buffer.kind == "constant" and is_fixed and _is_sole_reader(dot, part):
                width = matmul.panel_vectors(products, self._target) * self._target.lanes(dot.dtype)
                view = cast(
                    tuple[int, tuple[int, ...], tuple[int, ...]], (address.offset, shape, strides)
                )
                packing = Packing(
                    address.buffer, *view, len(batch), width, self._stored_type(address.buffer)
                )
                if packing not in self._operands:
                    self._operands[packing] = self._operand(packing)
                    stowage.rest(address.buffer.contents)
                found[dot.right.slot] = self._operands[packing]
        return found

    def _stored_type(self, buffer: Buffer) -> DType:
        if self._rounds and buffer.dtype == FLOAT32:
            return BFLOAT16
        if buffer not in self._types:
            self._types[buffer] = narrowest_exact_type(cast(Array, buffer.contents), self._target)
        return self._types[buffer]

    def _operand(self, packing: Packing) -> Operand:
        target, stored, width = self._target, packing.stored, packing.width
        dtype = packing.buffer.dtype
        if computed_in(dtype) == FLOAT32 and width % recoding.STRIP == 0:
            if (
                dtype == BFLOAT16 or (self._rounds and dtype == FLOAT32)
            ) and "avx512bf16" in target.features:
                return Operand(Packed(stored, Halving(target, stored, width)), packing, None)
            if target.adds_beside_multiplying and pairing.pays(packing.depth, packing.shape[-1]):
                if (balances := packing.balances()) is not None:
                    recoder = pairing.Pairing(target, stored, width)
                    scales = np.concatenate([*map(recoder.scales, balances)])
                    table = Buffer("constant", FLOAT32, scales.size, scales)
                    return Operand(Packed(stored, recoder), packing, table)
        return Operand(Packed(stored, None), packing, None)


def _is_sole_reader(dot: Dot, part: Part) -> bool:
    """The slot is about to hold panels, so nothing else may read through it."""
    children = (child for term in walk(part.nest) for child in term.children)
    return sum(isinstance(c, Load) and c.slot == dot.right.slot for c in children) == 1
