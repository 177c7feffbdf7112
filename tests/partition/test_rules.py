"""The rules give the same pieces on symbols as on ints, in each way that a layout can be read."""

import numpy as np
import pytest
import torch

import partita as pt
from partita import sym
from partita.graph import map_sizes
from partita.partition import AT_ONCE, rules

N, K, INDEX = (sym.Symbol(name, serial, name == "k") for serial, name in enumerate("nki"))

ORACLES = {
    rules.chunk: torch.chunk,
    rules.split: torch.split,
    rules.tensor_split: torch.tensor_split,
    rules.split_even: lambda x, count: np.split(x.numpy(), count),
}


class Recorder(list):
    def require(self, condition, message):
        self.append(condition)


def expected_pieces(rule, length, argument):
    try:
        lengths = [len(piece) for piece in ORACLES[rule](torch.empty(length), argument)]
    except (RuntimeError, ValueError, ZeroDivisionError):
        return None
    return [(sum(lengths[:i]), size) for i, size in enumerate(lengths)]


@pytest.mark.parametrize("rule", ORACLES, ids=lambda rule: rule.__name__)
def test_a_rule_on_symbols_agrees_with_its_original_at_every_value(rule):
    conditions = Recorder()
    symbolic = rule(N, K, conditions)
    for length in range(24):
        for argument in range(-1, 9):
            values, expected = {N: length, K: argument}, expected_pieces(rule, length, argument)
            assert all(sym.evaluate(c, values) for c in conditions) == (expected is not None)
            if expected is None:
                continue

            def known(value, index=0, values=values):
                return map_sizes(value, lambda size: sym.evaluate(size, {**values, INDEX: index}))

            count = len(expected)
            assert [known(symbolic.piece(INDEX), i) for i in range(count)] == expected
            assert list(map(known, symbolic.pieces(count))) == expected
            assert list(zip(*known(symbolic).extents(), strict=True)) == expected
            assert [k for k in range(26) if known(symbolic.has_count(k))] == [count]


def test_blocks_may_be_absent_from_an_empty_axis():
    empty, full = (rules.split(length, 2, AT_ONCE, when_empty=0) for length in (0, 3))
    assert (empty.count, empty.extents(), empty.has_count(0)) == (0, ([], []), True)
    assert (full.count, full.extents(), full.has_count(0)) == (2, ([0, 2], [2, 1]), False)


def test_the_rest_is_refused_where_the_source_has_none():
    assert rules.split_sizes(5, [2, -1], AT_ONCE).lengths == (2, 3)
    with pytest.raises(pt.ShapeError, match=r"must not be negative$"):
        rules.split_sizes(5, [2, -1], AT_ONCE, allow_rest=False)
