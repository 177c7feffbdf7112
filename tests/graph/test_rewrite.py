"""Rebuilding and pruning keep every check, each in its own region."""

import pytest

import partita as pt
from partita.dtypes import INT64
from partita.graph import (
    CheckFailed,
    Graph,
    Iteration,
    Node,
    Origin,
    Part,
    branch,
    loop,
    prune,
    rewrite,
)
from partita.ops.primitives import Cast, Concat, Elementwise, Narrow, Reduce, Reshape
from partita.sym import ceildiv, ge, le, minimum, say
from tests.graph.building import apply, outline, run, start


@pytest.fixture(params=[lambda graph: graph, prune, lambda graph: rewrite(rewrite(graph))])
def change(request):
    return request.param


def read_sum(builder, x):
    total = builder.emit(Reshape(()), builder.emit(Reduce("add", (0,)), x))
    return builder.read(builder.emit(Cast(INT64), total))


def test_equal_nodes_are_shared_and_dead_ones_dropped():
    builder, x, y, _, _ = start()
    apply(builder, "exp", y)
    result = apply(builder, "add", apply(builder, "neg", x), apply(builder, "neg", x))
    assert outline(rewrite(builder.finish([result]))) == ["neg", "add"]


def test_the_check_of_a_dead_node_survives(change):
    builder, x, y, _, _ = start()
    apply(builder, "add", x, y)
    graph = change(builder.finish([x]))
    assert run(graph, 2, 2) == [[0, 1]]
    with pytest.raises(CheckFailed):
        run(graph, 2, 3)


def test_a_check_on_data_keeps_what_computes_it(change):
    builder, x, y, _, _ = start()
    builder.require(le(read_sum(builder, y), 3), say("too much"))
    graph = change(builder.finish([x]))
    assert run(graph, 1, 3) == [[0]]
    with pytest.raises(CheckFailed):
        run(graph, 1, 4)


def test_a_size_result_keeps_what_computes_it():
    builder, x, _, _, _ = start()
    graph = rewrite(builder.finish([], [read_sum(builder, x)]))
    assert outline(graph) == ["reduce", "reshape", "cast", "read"]


def test_a_check_stays_in_its_branch_even_if_the_result_is_unused(change):
    builder, x, y, n, _ = start()
    branch(builder, ge(n, 2), lambda: [builder.emit(Narrow(0, 0, 3), y)], lambda: [x])
    graph = change(builder.finish([x]))
    assert "check" not in outline(graph)
    assert run(graph, 1, 0) == [[0]]
    with pytest.raises(CheckFailed):
        run(graph, 2, 2)


def test_a_sure_failure_waits_for_its_branch(change):
    builder, x, _, n, _ = start()

    def refuse():
        builder.require(False, say("never"))
        return [x]

    graph = change(builder.finish(branch(builder, ge(n, 2), refuse, lambda: [x])))
    assert run(graph, 1, 0) == [[0]]
    with pytest.raises(CheckFailed):
        run(graph, 2, 0)


def test_branches_may_differ_in_size(change):
    builder, x, y, n, m = start()
    (longer,) = branch(builder, ge(n, m), lambda: [x], lambda: [apply(builder, "neg", y)])
    graph = change(builder.finish([builder.emit(Concat(0), longer, longer)]))
    assert (run(graph, 2, 1), run(graph, 0, 2)) == ([[0, 1, 0, 1]], [[0, -1, 0, -1]])


def test_a_check_in_a_loop_that_never_runs_does_not_fail(change):
    builder, x, y, n, _ = start()

    def body(index, carried):
        builder.emit(Narrow(0, index, 1), y)
        return Iteration([apply(builder, "add", carried[0], x)])

    graph = change(builder.finish(loop(builder, n, [x], body)))
    assert (run(graph, 0, 0), run(graph, 2, 2)) == ([[]], [[0, 3]])
    with pytest.raises(CheckFailed):
        run(graph, 3, 2)


def test_a_loop_joins_pieces_of_any_length(change):
    builder, x, _, n, _ = start()

    def body(index, carried):
        piece = builder.emit(Narrow(0, 3 * index, minimum(3, n - 3 * index)), x)
        return Iteration(parts=[Part(apply(builder, "neg", piece), 0, (n,))])

    graph = change(builder.finish(loop(builder, ceildiv(n, 3), [], body)))
    for length in range(8):
        assert run(graph, length, 0) == [[-i for i in range(length)]]


@pytest.mark.parametrize("length", [3, 5])
def test_pieces_that_do_not_fill_their_join_exactly_are_refused(change, length):
    builder, x, y, n, _ = start()
    results = loop(builder, 2, [], lambda index, carried: Iteration(parts=[Part(y, 0, (n,))]))
    graph = change(builder.finish([*results, x]))
    assert run(graph, 4, 2)[0] == [0, 1, 0, 1]
    with pytest.raises(CheckFailed):
        run(graph, length, 2)


def test_a_carried_value_may_grow_until_the_data_says_stop(change):
    builder, x, y, _, _ = start()

    def body(index, carried):
        grown = builder.emit(Concat(0), carried[0], y)
        return Iteration([grown], stop=ge(read_sum(builder, grown), 2))

    graph = change(builder.finish(loop(builder, 3, [x], body, varying=[(0, 0)])))
    assert (run(graph, 1, 2), run(graph, 0, 1)) == ([[0, 0, 1, 0, 1]], [[0, 0, 0]])


def test_rebuilding_restores_a_check_that_a_graph_lacks():
    _, x, y, _, _ = start()
    unchecked = Node(Elementwise("add"), (x, y), x.type, Origin())
    assert outline(rewrite(Graph((x, y), (unchecked,), (unchecked,)))) == ["check", "add"]
    with pytest.raises(pt.TraceError):
        rewrite(Graph((x,), (unchecked,), (unchecked,)))


def test_an_edit_replaces_one_node():
    builder, x, _, _, _ = start()
    inner = apply(builder, "exp", x)
    graph = builder.finish([apply(builder, "neg", inner)])
    edits = {inner: lambda replay: apply(replay.builder, "abs", replay.nodes[x])}
    assert outline(rewrite(graph, edits=edits)) == ["abs", "neg"]
