import numpy as np
import pytest

import partita as pt
from partita.passes import optimise
from tests.passes.harness import Case


def test_a_split_and_a_cat_cancel_into_memory_of_its_own(device):
    case = Case(device, lambda lib, x: lib.cat(x.split([2, 4], 1), 1), ("n", 6))
    assert case.operators == []
    (x,) = case.examples(n=4)
    assert not np.shares_memory(case.model(x), x)
    case.agrees(n=[0, 4])


def test_a_cancelled_split_keeps_its_check(device):
    case = Case(device, lambda lib, x: lib.cat(x.split([2, 1, 1], 1), 1), (1, "n"))
    assert case.operators == []
    case.agrees(n=[4])
    with pytest.raises(pt.ShapeError):
        case.model(*case.examples(n=5))


def test_uneven_pieces_of_a_dynamic_axis_cancel(device):
    case = Case(device, lambda lib, x: lib.cat(x.tensor_split(5)), ("n", 2))
    assert case.operators == []
    case.agrees(n=[0, 3, 12])


def test_pieces_out_of_order_or_along_another_axis_do_not_cancel(device):
    def shuffled(lib, x):
        a, b, c = x.split(2)
        return lib.cat([b, c, a]), lib.cat([a, b, c], 1), lib.cat([a, c])

    case = Case(device, shuffled, (6, "n"))
    assert [len(node.operands) for node in case.nodes("concat")] == [2, 3, 2]
    case.agrees(n=[3])


def test_a_range_of_a_cat_is_taken_from_its_pieces(device):
    def ranges(lib, a, b, c):
        joined, n, m = lib.cat([a, b, c]), a.size(0), b.size(0)
        return (
            joined.narrow(0, n, m) * 2,
            joined.narrow(0, n + m + 1, 2),
            joined.narrow(0, 0, n + m),
        )

    case = Case(device, ranges, ("n",), ("m",), (4,))
    assert [len(node.operands) for node in case.nodes("concat")] == [2]
    case.agrees(n=[0, 2, 3], m=[1, 0, 5])


def test_nested_cats_become_one_without_their_empty_pieces(device):
    def grown(lib, x, empty):
        result = empty
        for factor in range(2, 6):
            result = lib.cat([result, x * factor], 1)
        return result

    case = Case(device, grown, (2, "n"), (2, 0))
    assert [len(node.operands) for node in case.nodes("concat")] == [4]
    case.agrees(n=[0, 3])


def test_a_range_of_very_deeply_nested_cats_compiles():
    def grown(lib, x):
        result = x
        for _ in range(600):
            result = lib.cat([result, x])
        return result[:1] * 2, result

    Case("reference", grown, (2, "n")).agrees(n=[2])


def test_chains_of_like_views_become_one(device):
    def chains(lib, x):
        y = x.exp()
        return (
            y.reshape(-1, 6).reshape(-1).reshape(2, -1),
            y.permute(1, 2, 0).permute(1, 0, 2),
            y[:, :, 1::2][:, :, 1:],
        )

    case = Case(device, chains, ("n", 2, 6))
    assert case.operators == ["exp", "reshape", "permute", "narrow"]
    case.agrees(n=[1, 3])


def test_transposes_cancel_across_a_reshape_of_the_batch(device):
    def twice(lib, x):
        return x.exp().flatten(0, 1).mT.unflatten(0, (x.size(0), 2)).mT

    case = Case(device, twice, ("b", 2, "n", 3))
    assert case.operators == ["exp"]
    case.agrees(b=[2], n=[4])


def test_each_pass_reports_its_graph():
    model = pt.compile(
        lambda x: x.softmax(0), inputs=[pt.Spec(("n",), "float32")], device="reference"
    )
    seen = {}
    graph = optimise(model.compilations[0].program.graph, lambda node: False, seen.__setitem__)
    assert list(seen) == ["simplify", "decompose"]
    assert "softmax" in str(seen["simplify"])
    assert seen["decompose"] is graph
