"""The operators on sequences and optionals.

A sequence is a list of tensors, or the `Pieces` of a cut, whose number may differ between calls.
"""

from __future__ import annotations

import itertools
from typing import Any

from partita.dtypes import BOOL
from partita.errors import BoundsError, DTypeError, ShapeError
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import Known, items_of, sequence, tensor_of
from partita.ops.cutting import joins
from partita.ops.cutting.sequence import Pieces
from partita.ops.tensor import Tensor


@translates("ConcatFromSequence")
def _concat_from_sequence(node: Node) -> Any:
    pieces = sequence(node.inputs[0])
    return (joins.stack if node["new_axis"] else joins.cat)(pieces, node["axis"])


@translates("SequenceEmpty", "SequenceConstruct")
def _sequence_construct(node: Node, *tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@translates("SequenceLength")
def _sequence_length(node: Node) -> Known:
    pieces = sequence(node.inputs[0])
    return Known.of(pieces.count if isinstance(pieces, Pieces) else len(pieces))


def _position(node: Node, count: int, *, default: int | None = None, past_end: int = 0) -> int:
    position = node.builder.specialize(node.size("position", default))
    if not -count <= position < count + past_end:
        name = node.definition.operator
        raise BoundsError(f"{name} got the position {position} for a sequence of {count}")
    return position + count if position < 0 else position


@translates("SequenceAt")
def _sequence_at(node: Node) -> Any:
    pieces = sequence(node.inputs[0])
    if isinstance(pieces, Pieces):
        return pieces[node.size("position")]
    position, facts = node.size("position"), node.builder.facts
    if pieces and not isinstance(position, int):
        if all(facts.same_shape(piece.sizes, pieces[0].sizes) for piece in pieces):
            return joins.stack(pieces).select(0, position)
    return pieces[_position(node, len(pieces))]


@translates("SequenceInsert")
def _sequence_insert(node: Node) -> list[Tensor]:
    items, new = items_of(node.inputs[0]), tensor_of(node.inputs[1], node.builder)
    if items and items[0].dtype != new.dtype:
        raise DTypeError(f"SequenceInsert got {new.dtype} for a sequence of {items[0].dtype}")
    position = _position(node, len(items), default=len(items), past_end=1)
    return [*items[:position], new, *items[position:]]


@translates("SequenceErase")
def _sequence_erase(node: Node) -> list[Tensor]:
    items = items_of(node.inputs[0])
    position = _position(node, len(items), default=-1)
    return [*items[:position], *items[position + 1 :]]


@translates("SequenceMap")
def _sequence_map(node: Node) -> tuple[Any, ...]:
    first, *others = (value for value in node.inputs if isinstance(value, list | Pieces))
    serial = itertools.count()

    def body(*items: Tensor) -> tuple[Tensor, ...]:
        own = iter(items)
        inputs = [next(own) if isinstance(v, list | Pieces) else v for v in node.inputs]
        results = node.scope.within(next(serial)).call(node["body"], inputs)
        return tuple(tensor_of(result, node.builder) for result in results)

    if isinstance(first, Pieces) and not node.scope.is_random:
        mapped = first.map(body, *others)
    else:
        lists = [items_of(value) for value in (first, *others)]
        if len(lengths := set(map(len, lists))) > 1:
            raise ShapeError(f"SequenceMap needs sequences of one length, not {sorted(lengths)}")
        mapped = list(map(body, *lists))
    if isinstance(mapped, Pieces):
        return tuple(mapped.map(lambda results, n=n: results[n]) for n in range(node.output_count))
    return tuple([results[n] for results in mapped] for n in range(node.output_count))


@translates("Optional")
def _optional(node: Node) -> Any:
    return (node.input(0),)


@translates("OptionalHasElement")
def _optional_has_element(node: Node) -> Known:
    return Known.of(node.input(0) is not None, BOOL)


@translates("OptionalGetElement")
def _optional_get_element(node: Node) -> Any:
    if node.inputs[0] is None:
        raise BoundsError("OptionalGetElement got an optional that is empty")
    return node.inputs[0]
