"""`map` and `fold`, compiled once, against plain Python over PyTorch's pieces."""

import numpy as np
import pytest
import torch

import partita as pt
from partita.graph import Loop, Node

MATRIX = pt.Spec(("n", 3), "float32")


def matrix(n, columns=3):
    return np.random.default_rng(n).standard_normal((n, columns), np.float32)


def loops_of(model):
    steps = model.compilations[0].program.graph.walk()
    return [step.op for step in steps if isinstance(step, Node) and isinstance(step.op, Loop)]


def assert_close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected, equal_nan=True)


# Each is written with methods that PyTorch's tensors and ours share, beside the loops it needs.
BLOCKS = {
    "same length": (lambda p: p.softmax(0), 1),
    "one row": (lambda p: p.sum(0, keepdim=True), 1),
    "linear length": (lambda p: p.repeat(2, 1), 1),
    "rounded length": (lambda p: p[::2] * 2, 1),
    "squared length": (lambda p: (p @ p.T).reshape(-1, 1), 1),
    "length from data": (lambda p: p[p[:, 0] > 0], 2),
}


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(("op", "argument"), [("split", 4), ("chunk", 3), ("tensor_split", 3)])
def test_a_map_joined_again_equals_the_loop_in_python(op, argument, block, device):
    function, loops = BLOCKS[block]
    model = pt.compile(
        lambda x: pt.cat(getattr(x, op)(argument).map(function)), [MATRIX], device=device
    )
    assert len(loops_of(model)) == loops
    for n in [*range(18), 1001]:
        x = matrix(n)
        pieces = getattr(torch.from_numpy(x), op)(argument)
        assert_close(model(x), torch.cat([function(piece) for piece in pieces]))


@pytest.mark.parametrize("block", BLOCKS)
def test_a_packed_batch_is_mapped_by_one_compilation(block, device):
    function, _ = BLOCKS[block]
    model = pt.jit(lambda x, sizes: pt.cat(x.split(sizes).map(function)), device=device)
    for sizes in [[5], [0], [3, 0, 4], [1] * 40, [7, 2, 0, 0, 9, 1]]:
        x = matrix(sum(sizes))
        expected = torch.cat([function(piece) for piece in torch.from_numpy(x).split(sizes)])
        assert_close(model(x, np.array(sizes)), expected)
    assert len(model.compilations) == 1


def test_the_kernels_do_not_grow_with_the_count(device):
    def kernels(rows):
        spec = pt.Spec((rows, 3), "float32")
        return pt.compile(lambda x: pt.cat(x.split(4).map(pt.exp)), [spec], device=device).kernels

    assert len(kernels(40_001)) == len(kernels(9)) <= 1


def test_the_function_is_traced_once_however_it_is_used(device):
    calls = []

    def program(x):
        mapped = x.split(2).map(lambda piece: calls.append(piece) or piece + 1)
        return pt.cat(mapped), mapped[0], mapped[-1], mapped

    x = matrix(5)
    whole, first, last, pieces = pt.compile(program, [MATRIX], device=device)(x)
    assert len(calls) == 1
    expected = [x + 1, x[:2] + 1, x[4:] + 1, x[:2] + 1, x[2:4] + 1, x[4:] + 1]
    for actual, wanted in zip([whole, first, last, *pieces], expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_stack_adds_an_axis_and_needs_pieces_of_one_shape(dim, device):
    model = pt.compile(lambda x: pt.stack(x.split(2).map(pt.exp), dim), [MATRIX], device=device)
    for n in [0, 1, 2, 8]:
        x = matrix(n)
        assert_close(model(x), torch.stack(torch.from_numpy(x).exp().split(2), dim))
    with pytest.raises(pt.ShapeError):
        model(matrix(5))


def test_pieces_are_joined_along_another_axis_than_they_were_cut(device):
    model = pt.compile(lambda x: pt.cat(x.split(2), 1), [MATRIX], device=device)
    for n in [0, 1, 2, 6]:
        x = matrix(n)
        assert_close(model(x), torch.cat(torch.from_numpy(x).split(2), 1))
    with pytest.raises(pt.ShapeError):
        model(matrix(3))


def test_maps_chain_and_nest(device):
    def inner(piece):
        return pt.cat(piece.split(2, 1).map(lambda part: part.softmax(1)), 1)

    model = pt.jit(
        lambda x: pt.cat(x.split(3).map(inner).map(lambda p: p.cumsum(0))), device=device
    )
    for shape in [(7, 5), (0, 2), (3, 0), (1, 1), (10, 8)]:
        x = matrix(*shape)
        rows = [
            torch.cat([part.softmax(1) for part in piece.split(2, 1)], 1).cumsum(0)
            for piece in torch.from_numpy(x).split(3)
        ]
        assert_close(model(x), torch.cat(rows))
    assert len(model.compilations) == 1


def test_map_takes_further_sequences_of_the_same_count(device):
    def program(x, sizes, weights):
        return pt.cat(pt.split(x, sizes).map(pt.matmul, pt.unbind(weights)))

    model = pt.jit(program, device=device)
    x, weights = matrix(6), matrix(9, 2).reshape(3, 3, 2)
    expected = np.concatenate([x[:1] @ weights[0], x[1:] @ weights[2]])
    for run in (model, program):
        np.testing.assert_allclose(run(x, np.array([1, 0, 5]), weights), expected, atol=1e-6)
        with pytest.raises(pt.ShapeError, match="expected 2 pieces, but there are 3"):
            run(x, np.array([1, 5]), weights)


def test_lengths_from_two_different_cuts_are_added_up(device):
    def program(x, y):
        return pt.cat(x.tensor_split(3).map(lambda a, b: pt.cat([a, b]), y.tensor_split(3)))

    model = pt.jit(program, device=device)
    for n, m in [(7, 5), (3, 8), (0, 1)]:
        x, y = matrix(n), matrix(m)
        pairs = zip(np.array_split(x, 3), np.array_split(y, 3), strict=True)
        np.testing.assert_array_equal(
            model(x, y), np.concatenate([p for pair in pairs for p in pair])
        )


def test_map_takes_a_python_list_beside_the_pieces(device):
    model = pt.compile(lambda x: pt.cat(x.split(2).map(pt.mul, [2, 3])), [MATRIX], device=device)
    x = matrix(3)
    np.testing.assert_array_equal(model(x), x * np.float32([[2], [2], [3]]))
    with pytest.raises(pt.ShapeError, match="takes 2 pieces"):
        model(matrix(5))


def test_a_long_list_of_sizes_is_one_loop(device):
    sizes = [n % 5 for n in range(1000)]
    model = pt.compile(
        lambda x: pt.stack(x.split([*sizes, -1]).map(lambda p: p.sum(0))), [MATRIX], device=device
    )
    assert len(loops_of(model)) == 1
    x = matrix(2003)
    assert_close(model(x), torch.stack([p.sum(0) for p in torch.from_numpy(x).split([*sizes, 3])]))


@pytest.mark.parametrize("use", [lambda mapped, x: mapped[0], lambda mapped, x: x + 1])
def test_the_functions_checks_hold_for_pieces_that_nothing_reads(use, device):
    model = pt.compile(
        lambda x: use(x.split(4).map(lambda p: p.narrow(0, 0, 2)), x), [MATRIX], device=device
    )
    assert model(matrix(6)).shape[1] == 3
    with pytest.raises(pt.ShapeError, match=r"narrow cannot take 2 .* length 1.*\n.*test_loops.py"):
        model(matrix(5))


@pytest.mark.parametrize("block", [lambda p: p[1:].narrow(0, 1, p.size(0) - 3), lambda p: p[2]])
def test_a_check_that_fails_in_a_joined_map_is_an_error(block, device):
    model = pt.compile(lambda x: pt.cat(x.split(4).map(block)), [MATRIX], device=device)
    x = matrix(7)
    assert_close(model(x), torch.cat([block(piece) for piece in torch.from_numpy(x).split(4)]))
    for n in [1, 5, 6]:
        with pytest.raises(
            pt.Error, match=r"^(narrow cannot|getitem got the index).*\n.*test_loops"
        ):
            model(matrix(n))


def test_the_functions_checks_do_not_hold_where_there_is_no_piece(device):
    model = pt.jit(lambda x: x.unbind().map(lambda row: row[5]), device=device)
    assert model(matrix(0)) == []
    with pytest.raises(pt.BoundsError):
        model(matrix(1))


def test_joining_no_pieces_is_an_error(device):
    model = pt.jit(lambda x: pt.stack(x.unbind().map(pt.exp)), device=device)
    with pytest.raises(pt.ShapeError, match="at least one"):
        model(matrix(0))


def decides_per_piece(x):
    return pt.cat(x.split(4).map(lambda piece: piece * 2 if piece.shape[0] == 4 else -piece))


def test_jit_unrolls_a_map_in_which_python_decides_per_piece(device):
    model = pt.jit(decides_per_piece, device=device)
    for n in [9, 8, 3, 10]:
        x = matrix(n)
        np.testing.assert_array_equal(
            model(x), np.concatenate([x[: n // 4 * 4] * 2, -x[n // 4 * 4 :]])
        )


def test_compile_refuses_a_map_in_which_python_decides_per_piece(device):
    with pytest.raises(pt.TraceError, match="between iterations"):
        pt.compile(decides_per_piece, [MATRIX], device=device)


def test_a_returned_map_is_a_list_of_whatever_the_function_returns(device):
    def describe(piece):
        rows = piece.shape[0]
        return {"kept": piece[piece > 0], "sum": piece.sum(), "n": (rows, rows / 2, rows > 1, None)}

    model = pt.compile(lambda x: x.split(3).map(describe), [MATRIX], device=device)
    for n in [0, 1, 3, 8]:
        x = matrix(n)
        actual, expected = model(x), [describe(piece) for piece in torch.from_numpy(x).split(3)]
        assert [repr(item.pop("n")) for item in actual] == [repr(i.pop("n")) for i in expected]
        assert_close(
            [item["sum"].item() for item in actual], torch.stack([i["sum"] for i in expected])
        )
        assert [item["kept"].tolist() for item in actual] == [i["kept"].tolist() for i in expected]


FOLDS = {
    "fixed state": (lambda state, p: state * 0.5 + p.sum(0), np.ones(3, np.float32)),
    "from a number": (lambda state, p: state + p.sum(0), 0),
    "sizes": (lambda state, p: state * 2 + p.shape[0], 1),
    "growing": (lambda state, p: pt.cat([p, state]), np.zeros((0, 3), np.float32)),
    "last piece": (lambda state, p: p, None),
    "nest": (
        lambda s, p: {"total": s["total"] + p.sum(0), "rows": s["rows"] + p.shape[0] / 2},
        {"total": np.zeros(3, np.float32), "rows": 0.0},
    ),
}


@pytest.mark.parametrize("fold", FOLDS)
def test_a_fold_equals_the_loop_in_python(fold, device):
    step, initial = FOLDS[fold]
    model = pt.compile(lambda x: x.split(4).fold(step, initial), [MATRIX], device=device)
    assert len(loops_of(model)) == 1
    for n in [0, 1, 4, 5, 19]:
        x, state = matrix(n), initial
        for piece in np.split(x, range(4, n, 4)):
            state = step(state, piece)
        torch.testing.assert_close(model(x), state)
        torch.testing.assert_close(pt.split(x, 4).fold(step, initial), state)


@pytest.mark.parametrize(("fold", "traces"), [("fixed state", 1), ("growing", 4)])
def test_nesting_folds_does_not_multiply_the_traces_of_the_step(fold, traces):
    (step, initial), calls = FOLDS[fold], []

    def nested(state, x, sizes=(8, 4, 2)):
        if not sizes:
            calls.append(x)
            return step(state, x)
        return pt.split(x, sizes[0]).fold(lambda s, piece: nested(s, piece, sizes[1:]), state)

    model = pt.compile(lambda x: nested(initial, x), [MATRIX], device="reference")
    assert len(calls) == traces
    x, state = matrix(19), initial
    for piece in np.split(x, range(2, 19, 2)):
        state = step(state, piece)
    torch.testing.assert_close(model(x), state)


def test_an_axis_that_grows_in_one_inner_fold_stays_fixed_in_the_next():
    def step(rows, block):
        rows = block.split(2).fold(lambda s, p: pt.cat([s, p]), rows)
        return rows + block.split(2).fold(lambda s, p: s + len(s), np.zeros((1, 3), np.float32))

    def program(x):
        return pt.split(x, 4).fold(step, x[:0])

    x = torch.from_numpy(matrix(4))
    torch.testing.assert_close(pt.compile(program, [MATRIX], device="reference")(x), x + 2)


def test_a_fold_over_no_pieces_gives_the_initial_state(device):
    model = pt.jit(lambda x: x.unbind().fold(lambda total, row: total + row, 0), device=device)
    assert model(matrix(0)) == 0
    np.testing.assert_allclose(model(matrix(4)), matrix(4).sum(0), atol=1e-6)


def test_a_fold_consumes_a_map(device):
    def program(x):
        return x.split(3).map(lambda p: p.amax(0)).fold(pt.minimum, np.full(3, np.inf, np.float32))

    model = pt.compile(program, [MATRIX], device=device)
    assert len(loops_of(model)) == 1
    x = matrix(8)
    np.testing.assert_array_equal(model(x), np.min([p.max(0) for p in np.split(x, [3, 6])], 0))
    with pytest.raises(pt.ShapeError, match="empty axis"):
        model(matrix(0))
