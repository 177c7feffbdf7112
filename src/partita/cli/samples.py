"""Sizes that a model takes, and random inputs of those sizes."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from partita import sym
from partita.cli import dims
from partita.cli.subject import Subject
from partita.dtypes import BOOL, Array, is_float
from partita.errors import AllocationError, ArgumentError, ShapeError
from partita.explain.cuts import nodes_in
from partita.graph import Check, Graph, Node
from partita.ops.primitives import Cast, Elementwise, Gather, View
from partita.sym import Condition, Facts, Symbol, evaluate, variables_of

Sizes = dict[Symbol, int]

_LADDER = (*range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 61, 64, 65, 96, 127, 128, 224, 257)
_DRAWS, _FARTHEST_STEP = 3000, 256
_MOST_ELEMENTS = 1 << 24  # Of the largest tensor in a call, unless the smallest call is near it.
_BEYOND_ANY_MEMORY = 1 << 48  # Where NumPy would not even try.
_USUAL = ((1, 9), (1, 128), (8, 128))  # For a leading axis, and for any other.
_DECLARATIONS = ("input", "export")


class Samples:
    """Axes that share a name are equal, and those that the model ties to others follow them."""

    def __init__(self, subject: Subject, choices: Sequence[dims.Choice], seed: int = 0) -> None:
        self._subject, self._seed = subject, seed
        self._graph = graph = subject.program.graph
        self._names = dims.names_of(graph)
        self._choices = dims.by_name(choices, self._names.values())
        self._parameters = {n.origin.place: n for n in graph.parameters[: len(subject.dtypes)]}
        known = self._names.keys()
        checks = [
            s for s in graph.steps if isinstance(s, Check) and variables_of(s.condition) <= known
        ]
        self._facts, self._wanted = Facts(), list(self._asked())
        for condition in (*self._wanted, *(check.condition for check in checks)):
            if not self._facts.refutes(condition):
                self._facts.assume(condition)
        self._formulas = {symbol: self._facts.simplify(symbol) for symbol in known}
        used = variables_of(*self._formulas.values())
        self._free = [symbol for symbol in known if symbol in used]
        self._checks = [c for c in checks if not self._facts.refutes(c.condition) or not c.is_guard]

    def _asked(self) -> Iterator[Condition]:
        first: dict[str, Symbol] = {}
        for symbol, name in self._names.items():
            yield sym.eq(symbol, first.setdefault(name, symbol))
        for name, choice in self._choices.items():
            size, bounds = first[name], choice.bounds
            yield from (sym.ge(size, bounds.min), sym.divides(bounds.multiple_of, size))
            yield bounds.max is None or sym.le(size, bounds.max)
            yield not choice.listed or sym.any_of(*(sym.eq(size, n) for n in choice.listed))
        for name, array in self._subject.given.items():
            pairs = zip(self._parameters[name].shape, array.shape, strict=False)
            yield from (sym.eq(size, n) for size, n in pairs if isinstance(size, Symbol))

    def named(self, sizes: Sizes) -> dict[str, int]:
        return {self._names[symbol]: size for symbol, size in sizes.items()}

    def _completed(self, free: Mapping[Symbol, int], checks: Sequence[Check]) -> Sizes | None:
        sizes = {symbol: evaluate(formula, free) for symbol, formula in self._formulas.items()}
        conditions = itertools.chain(self._wanted, (check.condition for check in checks))
        is_valid = min(sizes.values(), default=0) >= 0
        return sizes if is_valid and all(evaluate(c, sizes) for c in conditions) else None

    def _ladder(self, symbol: Symbol) -> list[int]:
        choice = self._choices.get(self._names[symbol])
        if choice and choice.listed:
            return list(choice.listed)
        conditions = (*self._wanted, *(check.condition for check in self._checks))
        own = [condition for condition in conditions if variables_of(condition) == {symbol}]

        def raised(size: int) -> Iterator[int]:
            """The next size that suits this axis, such as a multiple of 32, if one is near."""
            near = range(size, size + _FARTHEST_STEP)
            suitable = (n for n in near if all(evaluate(c, {symbol: n}) for c in own))
            return itertools.islice(suitable, 1)

        least, most = self._facts.interval(symbol)
        ends = [max(int(end), 1) for end in (least, least + 1, most) if math.isfinite(end)]
        return sorted({n for size in (*_LADDER, *ends) for n in raised(size)}) or [0]

    @cached_property
    def _valid(self) -> list[Sizes]:
        """Distinct sizes that pass the model's checks, in random order."""
        generator, ladders = random.Random(self._seed), list(map(self._ladder, self._free))
        found: dict[tuple[int, ...], Sizes | None] = {}
        for _ in range(_DRAWS):
            drawn: list[int] = []
            for ladder in ladders:  # Small sizes are likelier, and so are equal ones.
                fresh = ladder[int(len(ladder) * generator.random() ** 2)]
                drawn.append(
                    generator.choice(drawn) if drawn and generator.random() < 0.2 else fresh
                )
            if (key := tuple(drawn)) not in found:
                found[key] = self._completed(dict(zip(self._free, key, strict=True)), self._checks)
        valid = [sizes for sizes in found.values() if sizes is not None]
        if not valid:
            raise self._refusal()
        counts = {n.type.numel for n in self._graph.nodes if not n.op.is_free and n.operands}
        counts |= {parameter.type.numel for parameter in self._graph.parameters}
        sized = [count for count in counts if variables_of(count) <= self._names.keys()]
        largest = [max((evaluate(count, sizes) for count in sized), default=0) for sizes in valid]
        limit = max(_MOST_ELEMENTS, 3 * min(largest))
        return [sizes for sizes, count in zip(valid, largest, strict=True) if count <= limit]

    def _refusal(self) -> Exception:
        if broken := [c for c in self._checks if self._facts.refutes(c.condition)]:
            needed = sym.show(broken[0].condition)
            return ShapeError(f"the model needs {needed}, which those sizes rule out")
        return ArgumentError(
            "found no sizes that the model takes; choose them with --dim or inputs"
        )

    def varied(self, count: int) -> list[Sizes]:
        """Each axis at 1 and at 0, unless it is declared to be larger; then random sizes."""
        declared = [
            c for c in self._checks if c.origin.operator in _DECLARATIONS and not c.is_guard
        ]
        base = self._nearest(dict.fromkeys(self._free, 3))
        edges = (
            self._completed(base | dict.fromkeys(symbols, size), declared)
            for size in (1, 0)
            for symbols in (self._free, *([symbol] for symbol in self._free))
        )
        chosen = _distinct([base, *(sizes for sizes in edges if sizes is not None)])
        listed = self._listed()
        return _distinct([*listed, *chosen, *self._valid])[: max(count, len(listed))]

    def usual(self) -> list[Sizes]:
        """Those that `--dim` lists, or else a small, a medium and a large call."""
        return self._listed() or _distinct([self._usual(*row) for row in _USUAL])

    def _listed(self) -> list[Sizes]:
        """Each combination of the sizes that `--dim` lists, with the other axes as usual."""
        combinations = list(itertools.product(*(c.one_by_one() for c in self._choices.values())))
        if len(combinations) == 1:
            return []
        return [Samples(self._subject, own, self._seed)._usual(*_USUAL[1]) for own in combinations]

    def _usual(self, batch: int, length: int) -> Sizes:
        leading = self._facts.shape((*(n.shape[0] for n in self._parameters.values() if n.shape),))
        return self._nearest({s: batch if s in leading else length for s in self._free})

    def _nearest(self, target: Sizes) -> Sizes:
        def distance(sizes: Sizes) -> float:
            return sum(abs(math.log((sizes[s] + 1) / (n + 1))) for s, n in target.items())

        exact = self._completed(target, self._checks)
        return min(self._valid, key=distance) if exact is None else exact

    def inputs(self, sizes: Sizes, *, padded: bool = False) -> dict[str, Array]:
        """The given inputs, and random ones for the others. If `padded`, masks end in zeros."""
        generator = np.random.default_rng([self._seed, *sizes.values()])
        arrays = dict(self._subject.given)
        for name, node in self._parameters.items():
            if name not in arrays:
                shape = tuple(evaluate(size, sizes) for size in node.shape)
                if math.prod(max(size, 1) for size in shape) > _BEYOND_ANY_MEMORY:
                    raise AllocationError(f'no memory can hold input "{name}" of shape {shape}')
                arrays[name] = np.asarray(self._random(node, shape, generator, padded), node.dtype)
        return arrays

    def _random(self, node: Node, shape: tuple[int, ...], generator: Any, padded: bool) -> Any:
        if "mask" in node.origin.place.lower() and shape:
            least = min(1, shape[-1]) if padded else shape[-1]
            return np.arange(shape[-1]) < generator.integers(least, shape[-1] + 1, (*shape[:-1], 1))
        if is_float(node.dtype):
            return generator.standard_normal(shape, np.float32)
        if node.dtype == BOOL:
            return generator.random(shape) < 0.5
        if node in self._tables:
            return generator.integers(0, min(self._tables[node], np.iinfo(node.dtype).max), shape)
        return generator.integers(1, 4, shape)

    @cached_property
    def _tables(self) -> dict[Node, int]:
        return _table_lengths(self._graph)


def _distinct(all_sizes: Sequence[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.values()): sizes for sizes in all_sizes}.values())


def _table_lengths(graph: Graph) -> dict[Node, int]:
    """For each input of ids: the length of the shortest table that they are looked up in."""
    sources: dict[Node, frozenset[Node]] = {node: frozenset([node]) for node in graph.parameters}
    lengths: dict[Node, int] = {}
    for node in nodes_in(graph):
        if isinstance(node.op, View | Cast | Elementwise):
            sources[node] = frozenset().union(*(sources.get(n, ()) for n in node.operands))
        elif isinstance(node.op, Gather):
            for length, positions in zip(node.operands[0].shape, node.operands[1:], strict=False):
                for source in sources.get(positions, ()):
                    if isinstance(length, int) and length:
                        lengths[source] = min(length, lengths.get(source, length))
    return lengths
