"""Recognises attention that is written out, and masks that are causal or say nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from partita import sym
from partita.dtypes import BOOL, FLOAT32, FLOAT64
from partita.graph import Builder, Node
from partita.ops.arithmetic import any_true
from partita.ops.nn.activations import Softmax
from partita.ops.nn.attention import Attention
from partita.ops.primitives import Elementwise, Expand, MatMul, Permute, Remap, Reshape
from partita.ops.reductions import reduce
from partita.ops.tensor import Tensor
from partita.passes.formulas import Choice, formula_of
from partita.passes.patterns import filled, function_of, scaling, sole_value
from partita.sym import Condition, Shape, Size, axes_of
from partita.sym.expr import Compare

# Adding a number this low to a score gives that number, so adding it is the same as filling it in.
_ABSORBING = -1e30
# As the only mask, a fill this low gives a weight of 0 or, in a row of nothing else, equal weights.
_NEGLIGIBLE = -1e9
_MAX_DEPTH = 8


@dataclass(frozen=True)
class _Scores:
    """`query @ transposed_key * scale + bias`, which `nodes` compute."""

    nodes: tuple[Node, ...]
    query: Node
    transposed_key: Node
    scale: float = 1.0
    bias: Node | None = None


def recognise_attention(
    claims: Callable[[Node], bool], builder: Builder, node: Node
) -> Node | None:
    weights, value = node.operands
    weights = _beneath_batch_reshape(weights)
    softmax = _beneath_nan_guard(weights)
    if softmax.op != Softmax(len(softmax.shape) - 1):
        return None
    (logits,) = softmax.operands
    scores = _match_scores(builder, logits, _MAX_DEPTH) or _match_filled_scores(builder, logits)
    if scores is None:
        return None
    batch, rank = softmax.shape[:-2], len(softmax.shape)
    query, key, value = (
        builder.emit(Reshape((*batch, *matrix.shape[-2:])), matrix)
        for matrix in (scores.query, scores.transposed_key, value)
    )
    query, query_scale = scaling(query) or (query, 1.0)
    key = builder.emit(Permute((*range(rank - 2), rank - 1, rank - 2)), key)
    key, key_scale = _unscaled_key(builder, key)
    op = Attention(scores.scale * query_scale * key_scale, None, softmax is not weights)
    bias = [builder.emit(Reshape(softmax.shape), scores.bias)] if scores.bias else []
    with builder.at(builder.origin.absorbing((*scores.nodes, softmax, weights))):
        result = builder.emit(op, query, key, value, *bias)
    return builder.emit(Reshape(node.shape), result) if claims(result) else None


def _unscaled_key(builder: Builder, key: Node) -> tuple[Node, float]:
    if isinstance(key.op, Permute) and (scaled := scaling(key.operands[0])):
        return builder.emit(key.op, scaled[0]), scaled[1]
    return scaling(key) or (key, 1.0)


def _beneath_batch_reshape(node: Node) -> Node:
    is_of_batch = isinstance(node.op, Reshape) and node.shape[-2:] == node.operands[0].shape[-2:]
    return node.operands[0] if is_of_batch else node


def _beneath_nan_guard(node: Node) -> Node:
    """`x`, if `node` is `where(isnan(x), 0, x)`."""
    if function_of(node) == "where":
        flags, fill, x = node.operands
        if function_of(flags) == "ne" and flags.operands == (x, x) and sole_value(fill) == 0:
            return x
    return node


def _match_scores(builder: Builder, node: Node, depth: int) -> _Scores | None:
    node = _beneath_batch_reshape(node)
    if isinstance(node.op, MatMul):
        return _Scores((node,), node.operands[0], node.operands[1])
    if isinstance(node.op, Expand):
        return _expanded(builder, _match_scores(builder, node.operands[0], depth), node)
    inner, factor = scaling(node) or (None, 1.0)
    function = function_of(node)
    for position, operand in enumerate(node.operands if depth else ()):
        others = node.operands[:position] + node.operands[position + 1 :]
        is_masked = function == "maximum" or (function == "where" and position)
        fill = sole_value(others[-1]) if is_masked else None
        is_bias = function == "add" or (function == "sub" and position == 0)
        if not (operand is inner or is_bias or (fill is not None and fill <= _ABSORBING)):
            continue
        if (scores := _match_scores(builder, operand, depth - 1)) is None:
            continue
        scores = replace(scores, nodes=(*scores.nodes, node))
        if operand is inner and scores.bias is None:
            return replace(scores, scale=scores.scale * factor)
        # What this operator does to the scores, it does to their bias.
        bias = scores.bias or filled(builder, -0.0, node.dtype, node.shape)
        bias = builder.emit(Reshape(node.shape), bias)
        bias = builder.emit(node.op, *others[:position], bias, *others[position:])
        return replace(scores, scale=scores.scale * factor, bias=bias)
    return None


def _match_filled_scores(builder: Builder, node: Node) -> _Scores | None:
    """`masked_fill(scores, mask, -1e9)`, where the lowest number would do just the same."""
    for position in (1, 2) if function_of(node) == "where" else ():
        if (fill := sole_value(node.operands[3 - position])) is not None and fill <= _NEGLIGIBLE:
            scores = _match_scores(builder, node.operands[position], _MAX_DEPTH)
            if scores is not None and scores.bias is None and node.dtype in (FLOAT32, FLOAT64):
                numbers = (0, np.finfo(node.dtype).min)[:: 1 if position == 1 else -1]
                values = (filled(builder, number, node.dtype, node.shape) for number in numbers)
                return replace(scores, bias=builder.emit(node.op, node.operands[0], *values))
    return None


def _expanded(builder: Builder, scores: _Scores | None, expansion: Node) -> _Scores | None:
    """Scores are expanded where a mask's dynamic sizes are not known to be theirs."""
    if scores is None:
        return None
    (*batch, rows, columns), width = expansion.shape, scores.query.shape[-1]

    def widened(matrix: Node, *sizes: Size) -> Node:
        matrix = builder.emit(
            Reshape((*expansion.operands[0].shape[:-2], *matrix.shape[-2:])), matrix
        )
        return builder.emit(Expand((*batch, *sizes)), matrix)

    query, key = widened(scores.query, rows, width), widened(scores.transposed_key, width, columns)
    bias = scores.bias and widened(scores.bias, rows, columns)
    return replace(scores, query=query, transposed_key=key, bias=bias)


def simplify_mask(builder: Builder, node: Node) -> Node | None:
    """Moves what is causal from the bias to the diagonal, and drops what hides nothing."""
    op, (query, key, value, *biases) = node.op, node.operands
    assert isinstance(op, Attention)
    facts = builder.facts
    if op.diagonal is not None and facts.proves(sym.ge(op.diagonal, key.shape[-2] - 1)):
        return builder.emit(replace(op, diagonal=None), *node.operands)
    if not biases:
        return None
    (bias,) = biases
    if isinstance(choice := formula_of(bias, facts), Choice):
        seen = choice.where(lambda number: number == 0)
        if seen is True:
            return builder.emit(op, query, key, value)
        # A finite fill hides a key only in a row that can see some other key.
        if choice.where(lambda number: number == 0 or float(number) <= _ABSORBING) is True:
            diagonal = _diagonal(builder, seen, bias.shape)
            if diagonal is not None and facts.proves(sym.ge(diagonal, 0)):
                return builder.emit(_within(op, diagonal), query, key, value)
    if causal := _split_causal(builder, bias, _MAX_DEPTH):
        return builder.emit(_within(op, causal[0]), query, key, value, causal[1])
    if op.diagonal is None and (diagonal := _diagonal_from_data(builder, bias)) is not None:
        return builder.emit(_within(op, diagonal), *node.operands)
    return None


def _diagonal_from_data(builder: Builder, bias: Node) -> Size | None:
    """For a causal mask with padding and a finite fill, which is what exported decoders have.

    A row that sees no key averages them all, so the diagonal is the causal one only on calls that
    have no such row. On other calls it hides nothing.
    """
    small = bias.operands[0] if isinstance(bias.op, Expand) else bias
    if (parts := _taken_apart(builder, small)) is None or parts[0] != "where":
        return None
    flags, *values = parts[1]
    numbers = [sole_value(value) for value in values]
    if 0 not in numbers or None in numbers or not min(numbers) <= _ABSORBING:
        return None
    hides, whole = numbers[0] != 0, builder.emit(Expand(bias.shape), flags)
    if (causal := _split_causal_flags(builder, whole, hides, _MAX_DEPTH)) is None:
        return None
    seen = ~Tensor(flags, builder) if hides else Tensor(flags, builder)
    has_blind_row = any_true(~reduce("maximum", seen, -1, keepdim=True))
    return sym.select(has_blind_row, bias.shape[-1], causal[0])


def _within(op: Attention, diagonal: Size) -> Attention:
    return replace(
        op, diagonal=sym.minimum(diagonal, diagonal if op.diagonal is None else op.diagonal)
    )


def _diagonal(builder: Builder, seen: Condition, shape: Shape) -> Size | None:
    """`d`, if `seen` says `column <= row + d`."""
    if not isinstance(seen, Compare) or seen.relation != ">=":
        return None
    row, column = Remap.axes(shape)[-2:]
    diagonal = builder.facts.simplify(seen.value + column - row)
    return None if axes_of(diagonal) else diagonal


def _split_causal(builder: Builder, bias: Node, depth: int) -> tuple[Size, Node] | None:
    """A diagonal above which `bias` is -inf, and a simpler bias that is the same elsewhere."""
    if isinstance(choice := formula_of(bias, builder.facts), Choice):
        seen = choice.where(lambda number: number != -math.inf)
        if (diagonal := _diagonal(builder, seen, bias.shape)) is not None:
            number = choice.if_true if seen is choice.condition else choice.if_false
            return diagonal, filled(builder, number, bias.dtype, bias.shape)
    match _taken_apart(builder, bias) if depth else None:
        case "add", terms:
            for term, other in (terms, terms[::-1]):
                if causal := _split_causal(builder, term, depth - 1):
                    return causal[0], builder.emit(Elementwise("add"), causal[1], other)
        case "where", (flags, *values):
            for hides, value in zip((True, False), values, strict=True):
                if sole_value(value) == -math.inf:
                    if causal := _split_causal_flags(builder, flags, hides, depth - 1):
                        return causal[0], builder.emit(Elementwise("where"), causal[1], *values)
    return None


def _split_causal_flags(
    builder: Builder, flags: Node, hides: bool, depth: int
) -> tuple[Size, Node] | None:
    """The same for a mask in which `hides` stands for -inf."""
    if isinstance(choice := formula_of(flags, builder.facts), Choice):
        seen = choice.where(lambda flag: flag != hides)
        if (diagonal := _diagonal(builder, seen, flags.shape)) is not None:
            return diagonal, filled(builder, not hides, BOOL, flags.shape)
    match _taken_apart(builder, flags) if depth else None:
        case "not", (inner,):
            if causal := _split_causal_flags(builder, inner, not hides, depth - 1):
                return causal[0], builder.emit(Elementwise("not"), causal[1])
        case str(junction), parts if junction == ("or" if hides else "and"):
            for part, other in (parts, parts[::-1]):
                if causal := _split_causal_flags(builder, part, hides, depth - 1):
                    return causal[0], builder.emit(Elementwise(junction), causal[1], other)
    return None


def _taken_apart(builder: Builder, node: Node) -> tuple[str, list[Node]] | None:
    """The function that `node` is, perhaps reshaped and expanded, and its operands likewise."""
    if not isinstance(node.op, Expand | Reshape):
        function = function_of(node)
        return None if function is None else (function, list(node.operands))
    if (parts := _taken_apart(builder, node.operands[0])) is None:
        return None
    return parts[0], [builder.emit(node.op, operand) for operand in parts[1]]
