"""Normal forms, simplification and proofs, each compared with Python's integers."""

import random

import numpy as np
import pytest

from partita import sym
from partita.sym.numeric import evaluate_on_arrays
from tests.sym import formulas
from tests.sym.formulas import SYMBOLS, VARIABLES, computed

POINTS = {SYMBOLS: list(formulas.points(False)), VARIABLES: list(formulas.points(True))}
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))]


def defined(formula, points):
    return [(point, value) for point in points if (value := formula.at(point)) is not None]


@pytest.mark.parametrize("seed", SEEDS)
def test_normal_forms_keep_their_value(seed):
    rng = random.Random(seed)
    complete = [point for point in POINTS[VARIABLES] if len(point) == len(VARIABLES)]
    for _ in range(150):
        formula = rng.choice([formulas.size, formulas.condition])(rng, VARIABLES, 3)
        for point, expected in defined(formula, rng.sample(complete, 12)):
            assert computed(formula.value, point) == expected, (formula.value, point)
            assert sym.evaluate(formula.value, point) == expected, (formula.value, point)
            arrays = {variable: np.array([value]) for variable, value in point.items()}
            assert evaluate_on_arrays(formula.value, arrays) == expected, (formula.value, point)


@pytest.mark.parametrize("seed", SEEDS)
def test_printed_sizes_are_python_that_computes_them(seed):
    rng = random.Random(seed)
    for _ in range(100):
        formula = rng.choice([formulas.size, formulas.condition])(rng, SYMBOLS, 3)
        for point, expected in defined(formula, rng.sample(POINTS[SYMBOLS], 4)):
            names = {variable.name: value for variable, value in point.items()}
            names["broadcast"] = lambda *sizes: next((size for size in sizes if size != 1), 1)
            assert eval(sym.show(formula.value), names) == expected, (formula.value, point)


@pytest.mark.parametrize("seed", SEEDS)
def test_substitution_replaces_all_variables_at_once(seed):
    rng = random.Random(seed)
    for _ in range(60):
        formula = formulas.size(rng, SYMBOLS, 2)
        parts = {variable: formulas.size(rng, SYMBOLS, 1) for variable in SYMBOLS}
        result = sym.substitute(formula.value, {v: part.value for v, part in parts.items()})
        for point in rng.sample(POINTS[SYMBOLS], 12):
            inner = {variable: part.at(point) for variable, part in parts.items()}
            if None not in inner.values() and (expected := formula.at(inner)) is not None:
                assert computed(result, point) == expected, (formula.value, parts, point)


def random_scope(rng, variables):
    """Facts from a few assumptions that can hold together, and the points where they do."""
    facts, points, assumed = sym.Facts(), POINTS[variables], []
    for _ in range(rng.randint(0, 4)):
        assumption = formulas.condition(rng, variables, rng.randint(0, 2))
        if holding := [point for point in points if assumption.at(point)]:
            facts, points = facts.given(assumption.value), holding
            assumed.append(assumption.value)
    return facts, rng.sample(points, min(len(points), 40)), assumed


@pytest.mark.parametrize("variables", [SYMBOLS, VARIABLES], ids=["symbols", "axes"])
@pytest.mark.parametrize("seed", SEEDS)
def test_what_facts_conclude_holds_wherever_their_assumptions_do(seed, variables):
    rng, decided = random.Random(seed), 0
    for _ in range(40):
        facts, points, assumed = random_scope(rng, variables)
        for _ in range(6):
            formula = formulas.size(rng, variables, rng.randint(0, 3))
            simple, (low, high) = facts.simplify(formula.value), facts.interval(formula.value)
            values = defined(formula, points)
            for point, expected in values:
                assert computed(simple, point) == expected, (assumed, formula.value, point)
                assert low <= expected <= high, (assumed, formula.value, point)
            # A bound that fails by just one is the easiest thing to prove by mistake.
            if seen := [expected for _, expected in values]:
                assert not facts.proves(sym.gt(formula.value, min(seen))), (assumed, formula.value)
                assert not facts.proves(sym.lt(formula.value, max(seen))), (assumed, formula.value)
            question = formulas.condition(rng, variables, 2)
            verdict = facts.simplify(question.value)
            decided += isinstance(verdict, bool) and not isinstance(question.value, bool)
            for point, expected in defined(question, points):
                assert computed(verdict, point) == expected, (assumed, question.value, point)
    assert decided > 20


@pytest.mark.parametrize("seed", SEEDS)
def test_facts_that_contradict_each_other_still_give_answers(seed):
    rng = random.Random(seed)  # A branch that can never run is compiled under such facts.
    for _ in range(60):
        facts = sym.Facts().given(*(formulas.condition(rng, VARIABLES, 1).value for _ in range(8)))
        assert isinstance(facts.simplify(formulas.size(rng, VARIABLES, 3).value), int | sym.Expr)
