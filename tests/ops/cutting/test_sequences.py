"""What Python may do with pieces whose count is symbolic."""

import numpy as np
import pytest
import torch

import partita as pt

VECTOR = pt.Spec(("n",), "int64")


def as_lists(pieces):
    return [piece.tolist() for piece in pieces]


@pytest.mark.parametrize(("op", "argument"), [("chunk", 3), ("split", 4)])
def test_returned_pieces_are_views_of_the_input_and_run_no_kernel(op, argument, device):
    model = pt.compile(lambda x: getattr(pt, op)(x, argument), [VECTOR], device=device)
    assert model.kernels == []
    for n in range(1001):
        x = np.arange(n)
        pieces = model(x)
        assert type(pieces) is list
        assert as_lists(pieces) == as_lists(getattr(torch.arange(n), op)(argument))
        assert all(piece.base is x for piece in pieces)
    assert len(model.compilations) == 1


def test_pieces_of_a_torch_input_are_torch_views_of_it(device):
    x = torch.arange(12).reshape(3, 4)
    pieces = pt.jit(lambda x: x.T.unbind(), device=device)(x)
    pieces[1] += 100
    assert x[:, 1].tolist() == [101, 105, 109]


def test_pieces_of_a_result_outlive_later_calls(device):
    model = pt.compile(lambda x: (x + 1).split(2), [VECTOR], device=device)
    first = model(np.arange(5))
    model(np.zeros(5, np.int64))
    assert as_lists(first) == [[1, 2], [3, 4], [5]]


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x.chunk(3),
        lambda x: x.split(2),
        lambda x: x.unbind(),
        lambda x: x.split([1, 1, 5]),
    ],
)
def test_an_index_is_checked_on_each_call(cut, device):
    model = pt.compile(lambda x, i: cut(x)[i] + 1, [VECTOR, int], device=device)
    for n in [7] if cut(torch.arange(7))[-1].numel() == 5 else range(8):
        expected = cut(torch.arange(n) + 1)
        for index in range(-9, 9):
            if -len(expected) <= index < len(expected):
                assert model(np.arange(n), index).tolist() == expected[index].tolist()
            else:
                with pytest.raises(pt.BoundsError, match=f"piece {index} among {len(expected)}"):
                    model(np.arange(n), index)


def test_the_first_and_the_last_piece_exist_at_every_length(device):
    model = pt.compile(lambda x: [-x.chunk(3)[0], -x.split(4)[-1]], [VECTOR], device=device)
    for n in range(14):
        x = -torch.arange(n)
        assert as_lists(model(np.arange(n))) == as_lists([x.chunk(3)[0], x.split(4)[-1]])


USES = [
    lambda pieces: [piece * (i + 1) for i, piece in enumerate(pieces)],
    lambda pieces: [*reversed(pieces), *pieces[1:]],
    lambda pieces: [pieces[0] + len(pieces)],
]


@pytest.mark.parametrize("use", USES)
def test_jit_traces_an_iteration_once_per_count(use, device):
    model = pt.jit(lambda x: use(x.split(4)), device=device)
    for n in [5, 8, 0, 12, 3, 9, 6]:
        assert as_lists(model(np.arange(n))) == as_lists(use(torch.arange(n).split(4)))
    assert len(model.compilations) == 3


def test_jit_iterates_over_a_count_that_follows_the_data(device):
    model = pt.jit(lambda x: [piece.sum() for piece in x[x > 0].chunk(2)], device=device)
    for values, sums in [([1, 2, 3], [3, 3]), ([0, 5, 0], [5]), ([0, 0, 0], [0, 0])]:
        assert as_lists(model(np.array(values))) == sums


def test_compile_takes_a_chunk_to_give_its_count_and_says_what_would_work(device):
    model = pt.compile(lambda x: [-piece for piece in x.chunk(3)], [VECTOR], device=device)
    for n in [0, 3, 5, 6, 100]:
        assert as_lists(model(np.arange(n))) == as_lists((-torch.arange(n)).chunk(3))
    for n, count in [(1, 1), (2, 2), (4, 2)]:
        wording = (
            rf"(?s)3 pieces from chunk, but a length of {n} gives {count}.*tensor_split\(x, 3\)"
        )
        with pytest.raises(pt.ShapeError, match=wording):
            model(np.arange(n))


@pytest.mark.parametrize("use", USES)
def test_compile_refuses_to_iterate_over_a_count_with_no_default(use, device):
    with pytest.raises(pt.TraceError, match=r"(?s)number of pieces that split gives.*map\(fn\)"):
        pt.compile(lambda x: use(x.split(4)), [VECTOR], device=device)


def test_declared_bounds_can_settle_the_count(device):
    spec = pt.Spec((pt.Dim("n", min=5, max=8),), "int64")
    model = pt.compile(lambda x: [piece.sum() for piece in x.split(4)], [spec], device=device)
    assert as_lists(model(np.arange(6))) == [6, 9]


@pytest.mark.parametrize(
    "prepare", [pt.jit, lambda f, **options: pt.compile(f, [VECTOR], **options)]
)
def test_unpacking_checks_the_count(prepare, device):
    def swap(x):
        first, second = x.split(4)
        return pt.cat([second, first])

    model = prepare(swap, device=device)
    assert model(np.arange(6)).tolist() == [4, 5, 0, 1, 2, 3]
    for n in [0, 4, 9]:
        with pytest.raises(pt.ShapeError, match=f"takes 2 pieces from split, but a length of {n}"):
            model(np.arange(n))
    assert len(model.compilations) == 1


def test_a_size_whose_multiples_wrap_around_does_not_pass_for_three_pieces(device):
    model = pt.compile(lambda x, size: -x.split(size).exactly(3)[1], [VECTOR, int], device=device)
    assert model(np.arange(5), 2).tolist() == [-2, -3]
    with pytest.raises(pt.ShapeError, match="takes 3 pieces"):
        model(np.arange(5), 2**63 - 1)


def test_too_many_pieces_to_trace_one_by_one_are_refused(device):
    with pytest.raises(pt.LimitError, match="map"):
        pt.jit(lambda x: list(x.unbind()), device=device)(np.arange(200_000))


def test_sizes_are_operands_arguments_and_results(device):
    def program(x):
        rows, columns = pt.size(x)
        half = pt.size(x, -1) // 2
        made = pt.arange(rows * columns).reshape(columns, rows)
        return rows * columns + 1, pt.size(x), pt.split(x, 2).piece_count, made[:half] + rows

    model = pt.jit(program, device=device)
    for rows, columns in [(3, 4), (0, 2), (5, 1)]:
        expected = np.arange(rows * columns).reshape(columns, rows)[: columns // 2] + rows
        *sizes, tensor = model(np.zeros((rows, columns)))
        assert sizes == [rows * columns + 1, (rows, columns), max(1, -(-rows // 2))]
        np.testing.assert_array_equal(tensor, expected, strict=True)
    assert len(model.compilations) == 1


def test_a_captured_array_is_cut_by_a_traced_size(device):
    table = np.arange(10)
    model = pt.jit(lambda x: pt.split(table, [x.size(0), -1])[0] + x, device=device)
    assert model(np.ones(3, np.int64)).tolist() == [1, 2, 3]


def test_many_integer_arguments_are_sizes(device):
    model = pt.jit(lambda x, sizes: [piece.sum() for piece in x.split(sizes)], device=device)
    assert as_lists(model(np.arange(12), [1] * 12)) == list(range(12))
    assert as_lists(model(np.arange(12), [0] * 10 + [-1, 1])) == [0] * 10 + [55, 11]
    assert len(model.compilations) == 1
