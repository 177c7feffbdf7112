"""A test program as text, and what it computes with either library.

    with cpu=x86-64-v3 threads=2
    input x0: a 4 float32
    constant w1: 4 3 float32
    v2 ~= x0 @ w1
    v3 = m.flip(v2, [0])
    return v3
    at a=5

`m` is the library. `~=` marks a step that rounds, and `at` gives the sizes of one call.
"""

import math
import re
import zlib
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch

import partita as pt

NAME = re.compile(r"\b[xwv]\d+\b")
"""An input, a constant or a step. The parameters of lambdas start with other letters."""


@dataclass(frozen=True)
class Given:
    """An input, or a constant. An axis is an int or a name."""

    kind: str
    axes: tuple
    dtype: str


@dataclass(frozen=True)
class Step:
    code: str
    rounds: bool = False


@dataclass(frozen=True)
class Program:
    given: dict
    steps: dict
    results: tuple
    calls: tuple
    settings: dict = field(default_factory=dict)

    @property
    def inputs(self):
        return {name: given for name, given in self.given.items() if given.kind == "input"}

    @property
    def specs(self):
        return [pt.Spec([*map(self._dim, x.axes)], x.dtype) for x in self.inputs.values()]

    def _dim(self, axis):
        """With `bounds`, an axis declares all that its sizes in the calls have in common."""
        if isinstance(axis, int) or "bounds" not in self.settings:
            return axis
        sizes = [call[axis] for call in self.calls]
        return pt.Dim(axis, min=min(sizes), max=max(sizes), multiple_of=math.gcd(*sizes) or 1)

    def tensors(self, kind, sizes):
        """Where PyTorch folds a norm's infinite weight it gets NaN, so weights stay finite."""
        odd = kind == "input" and "specials" in self.settings
        own = ((name, given) for name, given in self.given.items() if given.kind == kind)
        return {
            name: contents(name, given, sizes, odd and (name == "x1" or len(given.axes) > 1))
            for name, given in own
        }

    def run(self, library, values):
        values = {"m": library, **values}
        for name, step in self.steps.items():
            values[name] = evaluate(step.code, values)
        return tuple(values[name] for name in self.results)

    def pruned(self, kept=()):
        """Without the steps that lead neither to a result nor to one of `kept`."""
        used = {*self.results, *kept}
        for name, step in reversed(self.steps.items()):
            used.update(NAME.findall(step.code) if name in used else ())
        given, steps = ({n: v for n, v in d.items() if n in used} for d in (self.given, self.steps))
        axes = {axis for each in given.values() for axis in each.axes}
        calls = {tuple(pair for pair in call.items() if pair[0] in axes): 0 for call in self.calls}
        return replace(self, given=given, steps=steps, calls=tuple(map(dict, calls)))

    def __str__(self):
        lines = [f"with {_pairs(self.settings)}"] if self.settings else []
        for name, given in self.given.items():
            lines.append(" ".join([given.kind, f"{name}:", *map(str, given.axes), given.dtype]))
        lines += [f"{name} {'~' * s.rounds}= {s.code}" for name, s in self.steps.items()]
        lines.append(f"return {' '.join(self.results)}")
        return "\n".join([*lines, *(f"at {_pairs(call)}".strip() for call in self.calls)])


def _pairs(values):
    return " ".join(f"{name}={value}" for name, value in values.items())


def parse(text):
    def item(word):
        return int(word) if word.isdigit() else word

    def pairs(words):
        return {name: item(value) for name, value in (word.split("=") for word in words)}

    given, steps, results, calls, settings = {}, {}, (), [], {}
    for line in text.strip().splitlines():
        match line.split():
            case ["#", *_]:
                pass
            case ["with", *words]:
                settings = pairs(words)
            case ["at", *words]:
                calls.append(pairs(words))
            case ["return", *results]:
                pass
            case ["input" | "constant" as kind, name, *axes, dtype]:
                given[name.rstrip(":")] = Given(kind, tuple(map(item, axes)), dtype)
            case [name, sign, *_]:
                steps[name] = Step(line.split("= ", 1)[1], sign == "~=")
    return Program(given, steps, tuple(results), tuple(calls), settings)


def evaluate(code, values):
    return eval(_compiled(code), values)


@cache
def _compiled(code):
    return compile(code, "<program>", "eval")


def contents(name, given, sizes, has_specials=False):
    """The same for a name and a shape every time. Half of the names hold only multiples of 1/4."""
    shape, dtype = [sizes.get(axis, axis) for axis in given.axes], getattr(torch, given.dtype)
    seed = zlib.crc32(name.encode())
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    if dtype == torch.bool:
        return torch.tensor(values > 0)
    if not dtype.is_floating_point:
        bounds, values = np.iinfo(given.dtype), np.array(values * 6).astype(int).astype(given.dtype)
        specials = np.array([bounds.min, bounds.max, bounds.max // 2 + 1], given.dtype)
    else:
        values = np.array(np.round(values * 4) / 4 if seed % 2 else values)
        specials = np.array([math.nan, math.inf, -math.inf, -0.0])
    if has_specials and values.size:
        count = 1 + values.size // (16 if not dtype.is_floating_point else 256)
        values.flat[rng.integers(values.size, size=count)] = rng.choice(specials, count)
    return torch.from_numpy(values).to(dtype)
