"""Cutting a tensor, joining tensors and asking for sizes."""

from partita.ops.cutting.cuts import chunk, narrow, size, split, split_even, tensor_split, unbind
from partita.ops.cutting.joins import cat, concat, concatenate, stack
from partita.ops.cutting.sequence import PieceList, Pieces

__all__ = [
    "PieceList",
    "Pieces",
    "cat",
    "chunk",
    "concat",
    "concatenate",
    "narrow",
    "size",
    "split",
    "split_even",
    "stack",
    "tensor_split",
    "unbind",
]
