"""Constants as the generated code reads them: right operands of products are packed into panels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from partita.backends.cpu import matmul
from partita.backends.cpu.target import Target
from partita.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from partita.lower.plan import ALIGNMENT, Buffer, Part
from partita.lower.products import products_of, stride_along
from partita.lower.terms import Dot, Load, Map, walk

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

    @property
    def source(self) -> Array:
        contents = cast(Array, self.buffer.contents)
        strides = [stride * contents.itemsize for stride in self.strides]
        return as_strided(contents[self.offset :], self.shape, strides, writeable=False)

    @property
    def packed_shape(self) -> tuple[int, ...]:
        batch, depth = self.shape[: self.batch_axes], self.shape[self.batch_axes : -1]
        return (*batch, math.ceil(self.shape[-1] / self.width), *depth, self.width)

    def fill(self, panels: Array) -> None:
        source = self.source
        if panels.dtype == BFLOAT16:  # The upper halves, which is quicker than rounding.
            source, panels = source.view(np.uint32), panels.view(np.uint16)
        for number, panel in enumerate(np.moveaxis(panels, self.batch_axes, 0)):
            columns = source[..., number * self.width : (number + 1) * self.width]
            panel[..., : columns.shape[-1]] = columns >> 16 if panel.dtype == np.uint16 else columns


def packings(part: Part, target: Target) -> dict[Dot, Packing]:
    """For each product of a part whose right operand can be packed now."""
    if not isinstance(part.nest, Map) or not matmul.is_tiled(part.nest):
        return {}
    products, found = products_of(part.nest), {}
    assert products.column is not None
    for dot in products.dots:
        address = part.slots[dot.right.slot]
        batch = [axis for axis in products.batch if axis in dot.right.axes]
        axes = (*batch, *dot.loops.members, products.column)
        shape = tuple(axis.extent for axis in axes)
        strides = tuple(stride_along(dot.right.offset, axis) for axis in axes)
        is_fixed = all(isinstance(number, int) for number in (address.offset, *shape, *strides))
        if address.buffer.kind == "constant" and is_fixed and _is_sole_reader(dot, part):
            width = matmul.panel_vectors(products, target) * target.lanes(dot.dtype)
            found[dot] = Packing(address.buffer, address.offset, shape, strides, len(batch), width)  # type: ignore[arg-type]
    return found


def _is_sole_reader(dot: Dot, part: Part) -> bool:
    """The slot is about to hold panels, so nothing else may read through it."""
    children = (child for term in walk(part.nest) for child in term.children)
    return sum(isinstance(c, Load) and c.slot == dot.right.slot for c in children) == 1


def narrowest_exact_type(contents: Array, target: Target) -> DType:
    """A 16-bit type that holds every one of these floats, if there is one: it halves the traffic."""
    if contents.dtype != FLOAT32 or contents.size < _WORTH_NARROWING:
        return contents.dtype
    blocks = np.split(contents, range(1024, contents.size, 1 << 18))
    if not any(np.bitwise_or.reduce(block.view(np.uint32)) & 0xFFFF for block in blocks):
        return BFLOAT16
    with np.errstate(all="ignore"):
        is_half = target.converts_float16 and all((b.astype(FLOAT16) == b).all() for b in blocks)
    return FLOAT16 if is_half else FLOAT32


class Weights:
    """The table of constants that a program is given. Each has its number in `arrays`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._numbers: dict[Buffer | Packing, int] = {}
        self._types: dict[Buffer, DType] = {}

    def number(self, constant: Buffer | Packing) -> int:
        return self._numbers.setdefault(constant, len(self._numbers))

    def stored_type(self, packing: Packing) -> DType:
        buffer = packing.buffer
        if buffer not in self._types:
            self._types[buffer] = narrowest_exact_type(cast(Array, buffer.contents), self._target)
        return self._types[buffer]

    def arrays(self) -> list[Array]:
        """All panels share one block, in the order of use, which NumPy puts on huge pages."""
        packed = [constant for constant in self._numbers if isinstance(constant, Packing)]
        sizes = [math.prod(p.packed_shape) * self.stored_type(p).itemsize for p in packed]
        padded = [size + -size % ALIGNMENT for size in sizes]
        block = np.zeros(sum(padded) + ALIGNMENT, np.uint8)
        start, panels = -block.ctypes.data % ALIGNMENT, {}
        for packing, size, step in zip(packed, sizes, padded, strict=True):
            array = block[start : start + size].view(self.stored_type(packing))
            panels[packing] = array.reshape(packing.packed_shape)
            packing.fill(panels[packing])
            start += step
        return [
            panels[c] if isinstance(c, Packing) else cast(Array, c.contents) for c in self._numbers
        ]
