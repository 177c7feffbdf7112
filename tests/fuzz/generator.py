"""A random program for each seed."""

import math
import random
import re
from dataclasses import dataclass, replace

from tests.fuzz import oracle
from tests.fuzz.program import NAME, Given, Program, Step, contents
from tests.fuzz.steps import DTYPES, KINDS, LONG_WIDTHS, WIDTHS

SYMBOLS = "abcd"
SIZES = [0, 1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33]
LONG_SIZES = [63, 64, 65, 97, 130, 193, 260, 400, 1025, 2049, 4100]
_WAYS = {"jit": 8, "onnx": 7, "saving": 6, "donation": 6, "pytorch": 3}  # With their weights.
# Steps are tried at these sizes, which tell the symbols apart. In the second, `d` broadcasts.
PROBES = ({"a": 6, "b": 12, "c": 4, "d": 6}, {"a": 4, "b": 6, "c": 8, "d": 1})


class _RejectedError(Exception):
    pass


@dataclass(frozen=True)
class Value:
    """`samples` are its tensors at the probes. If `is_exact`, both libraries get the same bits."""

    name: str
    samples: tuple
    is_exact: bool = True

    def __str__(self):
        return self.name

    @property
    def rank(self):
        return self.samples[0].ndim

    @property
    def dtype(self):
        return str(self.samples[0].dtype).removeprefix("torch.")

    @property
    def is_float(self):
        return self.samples[0].is_floating_point()

    @property
    def axes(self):
        """For each an int or a symbol, if it looks like one, or else None."""
        symbols = {tuple(probe[name] for probe in PROBES): name for name in SYMBOLS}
        pairs = zip(*(sample.shape for sample in self.samples), strict=True)
        return tuple(pair[0] if pair[0] == pair[1] else symbols.get(pair) for pair in pairs)


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.is_large = self.chance(0.12)
        self._given, self._steps, self._values, self._pool = {}, {}, {}, []
        self._count, self._depth, self._body_rounds = 0, 0, False

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def some(self, count, *choices):
        picks = self.rng.choices(choices, k=count)
        return picks[:1] * count if self.chance(0.6) else picks

    def require(self, condition):
        if not condition:
            raise _RejectedError

    def dim(self, x):
        self.require(x.rank)
        return self.one_of(x.rank - 1, *range(x.rank))

    def dims(self, x):
        dims = sorted({self.dim(x) for _ in range(self.one_of(1, 1, 2, 3))})
        return f"{dims}, keepdim={self.chance(0.5)}"

    def size(self, x):
        n = f"{x}.size({self.dim(x)})"
        return self.one_of(0, 1, 2, 3, n, f"{n} // 2", f"({n} - 1)", f"({n} + 2) // 3", f"{n} % 4")

    def axis(self):
        if self.chance(0.45):
            return self.one_of(*"aabbc")
        return self.one_of(*(LONG_WIDTHS if self.is_large and self.chance(0.4) else WIDTHS))

    def pieces(self, x, dim):
        n = f"{x}.size({dim})"
        read = f"m.stack([({x} != 0).sum() % ({n} + 1), {n} - ({x} != 0).sum() % ({n} + 1)])"
        return self.one_of(
            f"m.chunk({x}, {self.one_of(2, 3, 4)}, {dim})",
            f"m.split({x}, {self.one_of(1, 2, 3, 16)}, {dim})",
            f"m.split({x}, [1, {n} // 2, {n} - {n} // 2 - 1], {dim})",
            f"m.split({x}, {read if x.is_exact else 5}, {dim})",
            f"m.split_even({x}, {self.one_of(2, 3)}, {dim})",
            f"m.tensor_split({x}, {self.one_of(2, 3, [1, -1], [3, 2])}, {dim})",
        )

    def value(self):
        return self._pool[-1] if self.chance(0.6) else self.rng.choice(self._pool)

    def given(self, axes, dtype, kind="input"):
        self.require(None not in axes)
        self.require(math.prod(PROBES[0].get(n, n) for n in axes) <= oracle.MOST_ELEMENTS // 2)
        name, given = self._name("x" if kind == "input" else "w"), Given(kind, tuple(axes), dtype)
        self._given[name] = given
        self._values[name] = Value(name, _Samples(name, given))
        return self._values[name]

    def weight(self, axes, dtype):
        is_fixed = all(isinstance(axis, int) for axis in axes) and self.chance(0.8)
        return self.given(axes, dtype, "constant" if is_fixed else "input")

    def like(self, x, dtype=None):
        """A value that is likely to broadcast with `x`."""
        fitting = [y for y in self._pool if _broadcast(x, y) and dtype in (None, y.dtype)]
        if fitting and self.chance(0.6):
            return self.rng.choice(fitting)
        axes = [1 if n is None or self.chance(0.2) else n for n in x.axes]
        axes = ["d" if n == "a" and self.chance(0.4) else n for n in axes]
        dtype = dtype or (x.dtype if self.chance(0.9) else self.one_of(*DTYPES))
        return self.weight(axes[self.one_of(0, 0, 1, 2) :], dtype)

    @property
    def is_in_loop(self):
        return self._depth > 0

    def body(self, first_piece):
        """A parameter's name, and an expression of it, for a loop."""
        self.require(self._depth < 2)
        self._depth += 1
        try:
            value = piece = self._tried(first_piece)
            body = piece.name
            for _ in range(self.one_of(1, 1, 2)):
                following, step = self._step_from(value)
                body = step.code if value is piece else f"(lambda {value}: {step.code})({body})"
                value, self._body_rounds = following, self._body_rounds or step.rounds
        finally:
            self._depth -= 1
        return piece, body

    def _name(self, letter):
        self._count += 1
        return f"{letter}{self._count}"

    def _tried(self, code, rounds=False):
        operands = [self._values[name] for name in NAME.findall(code)]
        bound = [self._values[name] for name in re.findall(r"\bp\d+\b", code)]
        samples = tuple(
            oracle.value_of(code, {x.name: x.samples[n] for x in operands + bound})
            for n in range(len(PROBES))
        )
        self.require(samples[0].ndim == samples[1].ndim <= 5)
        self.require(samples[0].numel() or self.chance(0.1))
        is_exact = not rounds and all(x.is_exact for x in operands + bound)
        name = self._name("p" if self._depth else "v")
        self._values[name] = Value(name, samples, is_exact or not samples[0].is_floating_point())
        return self._values[name]

    def _step_from(self, x):
        for kind in self.rng.choices(KINDS, [kind.weight for kind in KINDS], k=12):
            for _ in range(2):
                self._body_rounds &= self._depth > 0
                try:
                    code = kind.write(self, x)
                    operands = [x, *(self._values[name] for name in NAME.findall(code))]
                    self.require(not kind.decides or all(y.is_exact for y in operands))
                    rounds = kind.rounds or self._body_rounds
                    value = self._tried(code, rounds)
                    return value, Step(code, rounds and value.is_float)
                except (_RejectedError, oracle.NoVerdictError, *oracle.REFUSALS):
                    continue
        raise _RejectedError

    def _add_input(self):
        while True:
            axes = [self.axis() for _ in range(self.one_of(1, 2, 2, 2, 3, 3, 3, 4, 4))]
            if math.prod(PROBES[0].get(n, n) for n in axes) < (60_000 if self.is_large else 4000):
                return self._pool.append(self.given(axes, self.one_of(*DTYPES)))

    def _call(self):
        most = oracle.MOST_ELEMENTS // (2 if self.is_large else 15)
        shapes = [given.axes for given in self._given.values()]
        for _ in range(20):
            sizes = {name: self.rng.choice(SIZES) for name in SYMBOLS}
            for name in self.rng.sample("abc", self.one_of(1, 1, 2) if self.is_large else 0):
                sizes[name] = self.rng.choice(LONG_SIZES)
            sizes["d"] = self.one_of(sizes["a"], sizes["a"], 1, 1, sizes["d"])
            if all(math.prod(sizes.get(n, n) for n in shape) <= most for shape in shapes):
                return sizes
        return PROBES[1]

    def _settings(self):
        text = " ".join(step.code for step in self._steps.values())
        multiplies = re.search("@|conv|linear", text)
        choices = {
            "cpu": (0.3, self.one_of("x86-64-v3", "x86-64")),
            "threads": (0.3, self.one_of(2, 3, 7)),
            "arenas": (0.4, "shared"),
            "specials": (0.2, "yes"),
            "precision": (0.15 if multiplies else 0, "bfloat16"),
            "thresholds": (0.5, "low"),
            "via": (0.3, self.rng.choices(list(_WAYS), _WAYS.values())[0]),
            "bounds": (0.15, "tight"),
        }
        return {name: value for name, (often, value) in choices.items() if self.chance(often)}

    def program(self):
        self._add_input()
        length = self.one_of(1, 2, 2, 2, 3, 3, 3, 4, 4, 7)
        while len(self._steps) < length:
            try:
                value, step = self._step_from(self.value())
                self._steps[value.name] = step
                self._pool.append(value)
            except _RejectedError:
                self._add_input()
        read = {name for step in self._steps.values() for name in NAME.findall(step.code)}
        # An end that is no result must still have its checks made.
        results = [n for n in self._steps if self.chance(0.1 if n in read else 0.85)]
        results = tuple(dict.fromkeys([*results, value.name]))
        program = Program(self._given, self._steps, results, (), self._settings())
        program = program.pruned(self._steps)
        self._given = program.given
        calls = (self.rng.choice(PROBES), *(self._call() for _ in range(6)))
        calls = calls[:3] if "bounds" in program.settings else calls
        return replace(program, calls=calls).pruned(self._steps)


class _Samples:
    """Made on first use, as most of what a step declares goes unused."""

    def __init__(self, name, given):
        self._name, self._given, self._made = name, given, {}

    def __getitem__(self, number):
        if number not in self._made:
            self._made[number] = contents(self._name, self._given, PROBES[number])
        return self._made[number]


def _broadcast(x, y):
    pairs = zip(x.samples[0].shape[::-1], y.samples[0].shape[::-1], strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


def generate(seed):
    return Generator(seed).program()
