"""A 3x3 convolution as Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.

With tiles this small, each output still depends on its own window alone.
"""

from __future__ import annotations

import numpy as np

from partita import stowage, sym
from partita.dtypes import FLOAT32, Array
from partita.graph import Builder, Node
from partita.ops.creation import positions
from partita.ops.nn.convolution import Convolution
from partita.ops.padding import pad_axes
from partita.ops.primitives import MatMul, Narrow, Reshape
from partita.ops.promotion import cast
from partita.ops.shapes import joined, movedim, remap
from partita.ops.tensor import Tensor
from partita.passes.patterns import contents

LEAST_CHANNELS = 128
"""With fewer, moving the transformed tiles through memory costs what the products save."""

_FILTER = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], FLOAT32)


def suits(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Convolution) or (op.strides, op.dilations, op.groups) != (
        (1, 1),
        (1, 1),
        1,
    ):
        return False
    weight = contents(node.operands[1])
    if weight is None or weight.dtype != FLOAT32 or weight.shape[2:] != (3, 3):
        return False
    return all(count >= LEAST_CHANNELS for count in weight.shape[:2])


def _filters(weight: Array) -> Array:
    """[16, channels, filters]"""
    filters, channels = weight.shape[:2]
    taps = weight.reshape(filters * channels, 9).T
    with np.errstate(all="ignore"):
        transformed: Array = np.kron(_FILTER, _FILTER) @ taps
    stowage.rest(weight)
    return stowage.stow(transformed.reshape(16, filters, channels))


def _spread(x: Tensor, dim: int, tiles: sym.Size) -> list[Tensor]:
    a, b, c, d = (x.apply(Narrow(dim, start, tiles, 2)) for start in range(4))
    return [a - c, b + c, c - b, b - d]


def convolve(builder: Builder, node: Node) -> Node:
    op, x, weight = node.op, Tensor(node.operands[0], builder), contents(node.operands[1])
    assert isinstance(op, Convolution) and weight is not None
    (batch, filters, *space), channels = node.shape, weight.shape[1]
    down, across = tiles = [sym.ceildiv(length, 2) for length in space]
    margins = {
        dim: (before, after + 2 * count - length)
        for dim, (before, after), count, length in zip((1, 2), op.pads, tiles, space, strict=True)
    }
    padded, count = pad_axes(movedim(x, 1, -1), margins), batch * down * across
    pieces = (piece for rows in _spread(padded, 1, down) for piece in _spread(rows, 2, across))
    left = joined([piece.apply(Reshape((1, count, channels))) for piece in pieces], 0)
    products = left.apply(MatMul(), Tensor(builder.constant(_filters(weight)), builder).mT)
    products = products.apply(Reshape((4, 4, batch, down, across, filters)))

    def term(row: int, column: int) -> Tensor:
        """Along each axis an output is `m[1] + sign * (m[2] + m[3 * parity])`."""

        def source(b: sym.Size, y: sym.Size, x: sym.Size, f: sym.Size) -> sym.Shape:
            return row or 3 * (y % 2), column or 3 * (x % 2), b, y // 2, x // 2, f

        return remap(products, (batch, *space, filters), source)

    y_sign, x_sign = (
        cast(1 - 2 * (positions(length, builder, trailing=trailing) & 1), FLOAT32)
        for length, trailing in zip(space, (2, 1), strict=True)
    )
    rest, first, second = (
        term(row, 1) + x_sign * (term(row, 2) + term(row, 0)) for row in range(3)
    )
    return movedim(first + y_sign * (second + rest), -1, 1).node
