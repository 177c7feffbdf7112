"""What must be provable, and what must stay unknown."""

import pickle

import pytest

from partita.sym import (
    Axis,
    Facts,
    Symbol,
    any_of,
    broadcast,
    ceildiv,
    divides,
    eq,
    ge,
    le,
    lt,
    maximum,
    minimum,
    ne,
    select,
    variables_of,
)

n, m, k = (Symbol(name, serial, False) for serial, name in enumerate("nmk"))
i, j = Axis("i", n), Axis("j", m)

PROVABLE = [
    ([], eq((n + 1) // 2 + n // 2, n)),
    ([], eq(2 * (n // 2) + n % 2, n)),
    ([], eq((n // 2) // 3, n // 6)),
    ([], eq((i * m + j) // m, i)),
    ([lt(k, m)], eq((n * m + k) // m, n)),
    ([], eq((i * m + j) % m, j)),
    ([], lt(i * m + j, n * m)),
    ([], le(ceildiv(n, 3), n)),
    ([], lt(n % 5, 5)),
    ([], le(minimum(n, m), maximum(n, k))),
    ([le(m, n)], le(k * m, k * n)),
    ([], ge(minimum(4, n % 9), minimum(3, n % 9))),
    ([ge(k, 1), eq(n * k, m * k)], eq(n, m)),
    ([divides(4, n)], eq(4 * (n // 4), n)),
    ([divides(4, n)], divides(2, n)),
    ([le(n, m), le(m, k)], le(n, k)),
    ([ne(n, 0)], ge(n, 1)),
    ([eq(n, m), ge(m, 3)], ge(n, 3)),
    ([ge(m, 2)], eq(broadcast(n, m), m)),
    ([], ge(select(lt(n - 3, 0), 3 - n, n - 3), 0)),
]

UNKNOWN = [
    ([], ge(n, 1)),
    ([], eq(2 * (n // 2), n)),
    ([], eq(broadcast(n, m), n)),
    ([eq(n * k, m * k)], eq(n, m)),
    ([any_of(eq(n, m), eq(n, 1))], eq(n, m)),
]


@pytest.mark.parametrize(("given", "claim"), PROVABLE, ids=str)
def test_true_claims_are_proved(given, claim):
    assert Facts().given(*given).proves(claim)


@pytest.mark.parametrize(("given", "claim"), UNKNOWN, ids=str)
def test_claims_that_may_go_either_way_stay_unknown(given, claim):
    facts = Facts().given(*given)
    assert not facts.proves(claim)
    assert not facts.refutes(claim)


def test_halving_again_and_again_stays_one_quotient():
    size = n
    for _ in range(5):
        size = ceildiv(size, 2)
    assert size is (n + 31) // 32


def test_an_inner_scope_teaches_the_outer_one_nothing():
    outer = Facts()
    assert outer.given(eq(n, 3), le(m, k)).simplify(n) == 3
    assert outer.simplify(n) is n
    assert not outer.proves(le(m, k))


def test_a_size_is_never_restated_in_terms_of_what_is_bound_later():
    assert Facts().given(eq(n, k + 1)).simplify(n) is n
    assert variables_of(Facts().given(eq(k, i)).simplify(k)) == {k}


def test_a_symbolic_value_has_no_truth_value():
    for value in (n, ge(n, 1)):
        with pytest.raises(TypeError, match="a question for Facts"):
            bool(value)


def test_a_copy_of_an_expression_is_that_expression():
    size = minimum(n // 2, m * k) + 1
    assert pickle.loads(pickle.dumps(size)) is size
