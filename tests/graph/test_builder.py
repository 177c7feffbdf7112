import itertools

import numpy as np
import pytest

import partita as pt
from partita import limits
from partita.backends.reference import Interpreter
from partita.dtypes import FLOAT32, INT64
from partita.graph import Builder, CheckFailed, Constant, TensorType, map_sizes, rewrite, sizes_in
from partita.ops.primitives import Elementwise, Expand, Narrow, Reshape
from partita.ops.tensor import Tensor
from partita.sym import eq, ge, lt, say, substitute
from tests.graph.building import apply, outline, run, start


def test_a_graph_prints_as_text():
    builder, x, y, _, _ = start()
    assert str(builder.finish([apply(builder, "add", x, y)])).splitlines() == [
        "graph(%0: float32[n], %1: float32[m]):",
        "  check m == n",
        "  %2 = add(%0, %1): float32[n]",
        "  return %2",
    ]


def test_a_condition_is_proved_checked_once_or_refused():
    builder, x, _, n, _ = start()
    builder.emit(Narrow(0, 0, n // 2), x)
    for _ in range(2):
        builder.emit(Narrow(0, 1, 2), x)
    with pytest.raises(pt.ShapeError, match="too long"):
        builder.require(lt(n, 2), say("too long"))
    assert outline(builder.finish([])) == ["narrow", "check", "narrow", "narrow"]


def test_what_a_region_checks_is_checked_again_after_it():
    builder, x, _, _, _ = start(share=True)
    with builder.region() as region:
        builder.emit(Narrow(0, 1, 2), x)
    builder.emit(Narrow(0, 1, 2), x)
    assert outline(region.graph()) == outline(builder.finish([])) == ["check", "narrow"]


def test_a_node_cannot_be_used_outside_its_region():
    builder, x, _, _, _ = start()
    with builder.region():
        inner = apply(builder, "neg", x)
    with pytest.raises(pt.TraceError, match="outside"):
        apply(builder, "neg", inner)


def test_types_follow_facts_that_are_learned_later():
    builder, _, y, _, m = start()
    assert apply(builder, "neg", y).shape == (m,)
    builder.require(eq(m, 3), say("not three"))
    assert apply(builder, "neg", y).shape == (3,)


def test_constants_fold_unless_that_would_waste_memory():
    builder = Builder()
    two = builder.constant(np.array([2], FLOAT32))
    assert apply(builder, "mul", two, two).op == Constant(np.array([4], FLOAT32))
    wide = builder.emit(Expand((2 * limits.MAX_FOLDED,)), two)
    assert apply(builder, "mul", wide, wide).op == Elementwise("mul")


def test_a_snapshot_keeps_what_the_array_held():
    builder, array = Builder(), np.zeros(20, FLOAT32)
    first = builder.snapshot(array, array)
    array += 1
    second = builder.snapshot(array, array)
    assert (builder.value_of(first).sum(), builder.value_of(second).sum()) == (0, 20)


def test_a_decision_becomes_a_guard():
    builder, x, _, n, _ = start(example=lambda graph: [1])
    assert builder.decide(ge(n, 2))
    graph = builder.finish([x])
    assert run(graph, 2, 0) == [[0, 1]]
    with pytest.raises(CheckFailed) as failure:
        run(rewrite(graph), 1, 0)
    assert failure.value.check.is_guard


def test_a_value_read_from_a_tensor_may_be_negative():
    builder = Builder()
    value = builder.read(builder.parameter("k", TensorType((), INT64)))
    assert not builder.facts.proves(ge(value, 0))


def test_rules_see_the_nodes_that_rules_emit():
    def halve(builder, node):
        (length,), is_long = node.shape, node.shape[0] > 1
        return builder.emit(Narrow(0, 0, length // 2), *node.operands) if is_long else None

    builder, x, _, _, _ = start(rules={Narrow: [halve]})
    assert builder.emit(Narrow(0, 0, 8), x).shape == (1,)


def test_sizes_are_found_and_mapped_at_any_depth():
    _, _, _, n, m = start()
    value = (Reshape((n, 2)), say("{} {}", "text", (m, n + 1)))
    assert list(sizes_in(value)) == [n, m, n + 1]
    mapped = map_sizes(value, lambda size: substitute(size, {n: 4}))
    assert mapped == (Reshape((4, 2)), say("{} {}", "text", (m, 5)))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[:3])
@pytest.mark.parametrize("known", [None, 0, 1, 2])
def test_dynamic_sizes_broadcast_exactly_where_numpy_says(order, known):
    builder = Builder()
    sizes = [builder.symbol(name) for name in "abc"]
    inputs = [builder.parameter(s.name, TensorType((s,), FLOAT32)) for s in sizes]
    x, y, z = (Tensor(inputs[position], builder) for position in order)
    result = x + y + z + x
    if known is not None:
        builder.require(eq(sizes[1], known), say("b is wrong"))
    graph = builder.finish([(result + y).node])
    for lengths in itertools.product(range(4), range(4) if known is None else [known], range(4)):
        a, b, c = arrays = [np.arange(length, dtype=FLOAT32) for length in lengths]
        for version in (graph, rewrite(graph)):
            if len(set(lengths) - {1}) > 1:
                with pytest.raises(CheckFailed):
                    Interpreter(version, arrays).run(version)
            else:
                (actual,) = Interpreter(version, arrays).run(version)
                expected = a + b + c + arrays[order[0]] + arrays[order[1]]
                np.testing.assert_array_equal(actual, expected, strict=True)
