"""Mutates the descriptions in our own small files, and then loads, compiles and runs them.

    python -m tests.saving.fuzz FIRST LAST

Every mutant has to be refused with an error of ours, or run inside protected pages and give the
shapes that the reference back end gives. A checksum would stop them all, so it is left out.
"""

import copy
import dataclasses
import faulthandler
import json
import math
import os
import random
import sys
from collections import Counter
from functools import cache

import numpy as np

import partita as pt
from partita import saving, sym, trees
from partita.dtypes import BY_NAME
from partita.graph import Loop, Node
from partita.ops.primitives import FUNCTIONS
from partita.runtime.inputs import bind_symbols
from partita.runtime.options import Options
from partita.saving.operators import OPERATORS
from tests.fuzz import guards
from tests.saving.samples import FILTERS, WEIGHT, doubled_if_long

_ODD = [None, True, 0.5, "", [], {}, -1, 2**40, 2**62, 2**63, -(2**63), 2**64 + 1, 10**40]
_VOCABULARIES = [[*BY_NAME], [*FUNCTIONS], [*OPERATORS.kinds], ["min", "max", "broadcast"]]
_MOST_ELEMENTS = 100_000

_TOO_LARGE = "past the limit of 64 bits, which the reference does not have"
_FUNCTIONS = [
    lambda x, y, n: pt.softmax(x @ WEIGHT, 1)[:, 1:5] * y,
    lambda x, y, n: (x[n:].flip(0).cumsum(0), x.mT.reshape(-1)[::3] + 1, x.size(0) // 2),
    lambda x, y, n: pt.cat(pt.split(x, n).map(lambda block: block - block.amax(0))),
    lambda x, y, n: pt.split(x, n).fold(lambda total, block: total + block.sum(0), y.sum(0)),
    lambda x, y, n: doubled_if_long(x).sum(1).to("int32"),
    lambda x, y, n: (x[x > 0].sort()[0], x.index_add(0, y[:, 0].to("int64") * 0, y)),
    lambda x, y, n: pt.conv1d(x[:, None], FILTERS, stride=2, padding=1),
    lambda x, y, n: pt.scaled_dot_product_attention(x, y, y, is_causal=True),
    lambda x, y, n: [pt.split(x, n), pt.split(y, 2).map(pt.relu), pt.roll(x, n, 0), x.mT],
    lambda x, y, n: (pt.unbind(x), pt.split(y, 2).map(lambda b: {"b": b, "sum": b.sum().item()})),
]


@cache
def _package(number):
    inputs = [pt.Spec(("rows", 4)), pt.Spec(("others", 4)), int]
    model = pt.compile(_FUNCTIONS[number], inputs, device="reference")
    return saving.Package.of("f", [model.compilations[0].program])


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if key not in ("origin", "origins", "interface"):
            yield value, key
        if isinstance(value[key], dict | list) and key != "origins":
            yield from _places(value[key])


def _mutate(program, choices):
    """Most changes keep the form, so that they reach the type rules and the generated code."""
    places = list(_places(program))
    holder, key = choices.choice(places)
    old, kind = holder[key], choices.random()
    if kind < 0.15:
        del holder[key]
    elif kind < 0.25:
        holder[key] = choices.choice(_ODD)
    elif kind < 0.35 and isinstance(holder, list):
        holder.insert(choices.randrange(len(holder)), copy.deepcopy(old))
    elif isinstance(old, bool):
        holder[key] = not old
    elif isinstance(old, int) or (isinstance(old, str) and old in program["sizes"]):
        near = old + choices.choice((-1, 1)) if isinstance(old, int) else 0
        holder[key] = choices.choice(
            (near, choices.randrange(9), choices.choice([*program["sizes"]]))
        )
    elif words := next((words for words in _VOCABULARIES if old in words), None):
        holder[key] = choices.choice(words)
    else:
        holder[key] = copy.deepcopy(
            choices.choice([h[k] for h, k in places if type(h[k]) is type(old)])
        )


def _drop_checks(body, choices):
    body["steps"] = [s for s in body["steps"] if s["op"] != "check" or choices.random() < 0.3]
    for step in body["steps"]:
        for inner in (step, step.get("if_true", {}), step.get("if_false", {})):
            if "steps" in inner:
                _drop_checks(inner, choices)


def _is_small(graph, arrays):
    """A mutant may well ask for a year's work. Sizes that depend on data are taken to be 8."""
    known = bind_symbols(graph, arrays)
    nodes = [step for step in graph.walk() if isinstance(step, Node)]
    shapes = [(node.op.count,) if isinstance(node.op, Loop) else node.shape for node in nodes]
    values = {v: known.get(v, 8) for shape in shapes for v in sym.variables_of(*shape)}
    counts = (math.prod(max(abs(sym.evaluate(s, values)), 1) for s in shape) for shape in shapes)
    return max(counts, default=0) <= _MOST_ELEMENTS


def _outcome(model, arrays):
    try:
        return [np.shape(x) for x in trees.leaves(model(*map(guards.guarded, arrays)))]
    except pt.Error as error:
        return _TOO_LARGE if "64 bits" in str(error) else None


def trial(seed):
    """What became of one mutant."""
    choices = random.Random(seed)
    package = _package(choices.randrange(len(_FUNCTIONS)))
    record = json.loads(package.description)
    if choices.random() < 0.5:
        _drop_checks(record["programs"][0], choices)
    _mutate(record["programs"][0], choices)
    try:
        source = dataclasses.replace(package, description=json.dumps(record)).source("the mutant")
        with guards.guarding():
            models = [pt.Model(source, Options(device=device)) for device in ("cpu", "reference")]
    except pt.Error:
        return "refused"
    graph, outcome = source.programs[0].graph, "loaded"
    for _ in range(4):
        sizes = {
            axis: choices.choice((0, 1, 2, 5, 5, 5)) for n in graph.parameters for axis in n.shape
        }
        shapes = [
            [a if isinstance(a, int) else sizes[a] for a in n.shape] for n in graph.parameters
        ]
        if (
            max((math.prod(max(n, 1) for n in shape) for shape in shapes), default=0)
            > _MOST_ELEMENTS
        ):
            break
        numbers = np.random.default_rng(seed)
        arrays = [
            np.asarray(numbers.integers(-1, 5, shape)).astype(node.dtype)
            for node, shape in zip(graph.parameters, shapes, strict=True)
        ]
        if _is_small(graph, arrays):
            own, expected = (_outcome(model, arrays) for model in models)
            assert own in (expected, _TOO_LARGE), f"the CPU gives {own}, not {expected}"
            with guards.protecting_starts():
                _outcome(models[0], arrays)
            outcome = "ran" if isinstance(own, list) else outcome
    return outcome


def campaign(seeds):
    """Counts of outcomes, and the seeds that failed."""
    counts, failures = Counter(), {}
    for seed in seeds:
        print(f"seed {seed}", end="\r", file=sys.stderr)  # For a mutant that ends the process.
        try:
            counts[trial(seed)] += 1
        except Exception as error:
            failures[seed] = error
    return counts, failures


if __name__ == "__main__":
    os.environ["PARTITA_CACHE"] = "off"
    faulthandler.enable()
    counts, failures = campaign(range(*map(int, sys.argv[1:3])))
    print(dict(counts), *(f"seed {n}: {error!r:.200}" for n, error in failures.items()), sep="\n")
    sys.exit(bool(failures))
