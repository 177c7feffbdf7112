"""Finding pieces that are computed in the same way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TypeVar

from partita.graph import Node

T = TypeVar("T")
Pieces = tuple[Node, ...]

_MAX_DEPTH = 100


class UnlikeError(Exception):
    """The pieces are not computed in one way."""


def like_runs(pieces: Sequence[Node]) -> Iterator[Pieces]:
    """Runs of pieces that the same kinds of operator compute, whatever their sizes."""

    @cache
    def are_alike(left: Node, right: Node, depth: int) -> bool:
        if left is right or depth > _MAX_DEPTH:
            return left is right
        kinds = [(n.op.name, n.dtype, len(n.shape), len(n.operands)) for n in (left, right)]
        pairs = zip(left.operands, right.operands, strict=True)
        return kinds[0] == kinds[1] and all(are_alike(a, b, depth + 1) for a, b in pairs)

    start = 0
    for end in range(1, len(pieces) + 1):
        if end == len(pieces) or not are_alike(pieces[start], pieces[end], 0):
            yield tuple(pieces[start:end])
            start = end


def same(items: Iterable[T]) -> T:
    first, *rest = items
    if any(item != first for item in rest):
        raise UnlikeError
    return first


def operands_of(pieces: Pieces) -> list[Pieces]:
    return list(zip(*(piece.operands for piece in pieces), strict=True))
