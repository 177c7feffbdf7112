"""Which kernels and buffers a program comes to. The conformance suite checks their results."""

import numpy as np
import pytest

import partita as pt
from partita.lower import lower
from partita.ops.nn.attention import Attention
from partita.passes import optimise
from partita.sym import evaluate

WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32)


def plan_of(function, *shapes):
    model = pt.compile(function, [pt.Spec(shape) for shape in shapes], device="reference")
    graph = model.compilations[0].program.graph
    return lower(optimise(graph, lambda node: isinstance(node.op, Attention)))


def copies(plan):
    return sum(part.is_copy for kernel in plan.kernels for part in kernel.parts)


def scratch(plan, size):
    return evaluate(
        plan.scratch_bytes, dict.fromkeys(getattr(plan.scratch_bytes, "variables", ()), size)
    )


def swiglu(x):
    gate, up = pt.chunk(x, 2, dim=-1)
    return pt.silu(gate) * up


def lstm_gates(gates, cell):
    keep, forget, update, emit = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + keep.sigmoid() * update.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def swap_halves(x):
    head, tail = x.split([x.size(1) // 2, -1], dim=1)
    return pt.cat((tail * 0.5, head + 1), dim=1)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (swiglu, [("b", "s", 3072)]),
        (swiglu, [("b", "s", "d")]),
        (lstm_gates, [("b", 1024), ("b", 256)]),
        (swap_halves, [("b", "s", 512)]),
        (lambda x: x + pt.layer_norm(x, (64,)), [("n", 64)]),
        (lambda x: pt.softmax(x * 2, -1), [("m", "n")]),
        (lambda x: x + pt.gelu(x @ WEIGHT + 1), [("n", 64)]),
        (lambda x: swiglu(x @ WEIGHT), [("n", 64)]),
    ],
)
def test_one_kernel_and_no_intermediate_buffer(function, shapes):
    plan = plan_of(function, *shapes)
    assert (len(plan.kernels), plan.scratch_bytes) == (1, 0)


def test_products_write_straight_into_a_join():
    plan = plan_of(lambda x, y: pt.cat([x @ WEIGHT, (y @ WEIGHT).relu()], 1), ("n", 64), ("n", 64))
    assert (copies(plan), plan.scratch_bytes) == (0, 0)


def test_products_and_attention_read_pieces_in_place():
    def function(x):
        heads = (piece.unflatten(1, (2, 32)).transpose(0, 1) for piece in x.chunk(3, 1))
        return pt.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1) @ WEIGHT

    plan = plan_of(function, ("n", 192))
    assert (len(plan.kernels), copies(plan)) == (2, 0)


def test_layers_share_their_scratch():
    def deep(x):
        for _ in range(12):
            x = (x @ WEIGHT).tanh()
        return x

    assert scratch(plan_of(deep, ("n", 64)), 100) == 2 * 100 * 64 * 4


def test_a_loop_over_blocks_needs_scratch_for_one_block():
    def blockwise(x):
        return pt.cat(x.split(16).map(lambda block: (block @ WEIGHT).tanh() @ WEIGHT))

    assert scratch(plan_of(blockwise, ("n", 64)), 10**6) <= 16 * 64 * 4
