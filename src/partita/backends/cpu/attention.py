"""The schedule for attention, which never stores more of the scores than one block.

A unit is a block of queries. Scores are made transposed, a key to a row, so that keys are read
where they lie and the softmax runs down the lanes. Blocks of keys are folded in one at a time.
"""

from __future__ import annotations

import math

from partita import sym
from partita.backends.cpu import tiles
from partita.backends.cpu.accesses import first_lanes
from partita.backends.cpu.code import ceil_divided
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.mathematics import exp
from partita.backends.cpu.tasks import Effort, own_units
from partita.backends.cpu.tiles import Multiplier, Span
from partita.backends.cpu.transposing import is_far
from partita.backends.cpu.values import Pointer, Value
from partita.dtypes import FLOAT32, INT64
from partita.lower import terms
from partita.lower.nests import linear
from partita.lower.terms import Attend

_KEYS = 192
_DEPTH = 256
_WIDTH = 256  # Of the values that one unit mixes. Wider ones get their scores again.
_QUERY_VECTORS = 2
_FEW_QUERIES = 3  # Up to so many would leave most lanes idle, so each takes its own dot products.


def effort(nest: Attend) -> Effort:
    queries, per_score = nest.queries.extent, nest.depth.extent + nest.width.extent + 32
    cycles = nest.loops.count * (queries + 8) * (nest.keys.extent + 8) * per_score // 24
    return Effort(cycles, nest.loops.count * sym.ceildiv(queries, 16))


class Schedule:
    def __init__(self, evaluator: Evaluator, nest: Attend) -> None:
        self._evaluator, self._code, self._nest = evaluator, evaluator.code, nest
        code, target = self._code, self._code.target
        self._lanes, width = target.lanes(FLOAT32), nest.width.extent
        vectors = tiles.most_vectors(target)
        if isinstance(width, int):
            vectors = min(
                range(vectors, 0, -1), key=lambda n: math.ceil(width / (n * self._lanes)) * (n + 1)
            )
        self._scorer = Multiplier(target, FLOAT32, FLOAT32, _QUERY_VECTORS)
        self._mixer = Multiplier(target, FLOAT32, FLOAT32, vectors)
        self.multipliers = (self._scorer, self._mixer)
        self._block, self._most_width = self._scorer.width, _WIDTH - _WIDTH % self._mixer.width
        self._scores = code.array(FLOAT32, _KEYS * self._block)
        self._mixed = code.array(FLOAT32, _WIDTH * self._block)  # [panel, query, column]
        self._table = code.array(INT64, _KEYS)
        reads = (
            t for t in (terms.walk(nest.bias) if nest.bias else ()) if isinstance(t, terms.Load)
        )
        self._crosswise = [
            x for x in reads if nest.keys.axis in x.axes and is_far(x, nest.queries.axis)
        ]
        self._peaks, self._totals, self._shrink = (
            code.array(FLOAT32, self._block) for _ in range(3)
        )

    def emit(self) -> None:
        evaluator, code, nest = self._evaluator, self._code, self._nest
        loops = nest.loops.members
        if 0 in (nest.queries.extent, nest.width.extent):
            return
        with evaluator.not_empty([*loops, nest.queries.axis, nest.width.axis]):
            queries, width = evaluator.size(nest.queries.extent), evaluator.size(nest.width.extent)
            blocks = ceil_divided(queries, self._block), ceil_divided(width, self._most_width)
            with own_units(code, [*(evaluator.extent(a.extent) for a in loops), *blocks]) as at:
                first, start = at[-2] * self._block, at[-1] * self._most_width
                with evaluator.at(dict(zip(loops, at, strict=False))):
                    self._unit(
                        Span(nest.queries.axis, first, (queries - first).at_most(self._block)),
                        Span(nest.width.axis, start, (width - start).at_most(self._most_width)),
                    )

    def _unit(self, queries: Span, columns: Span) -> None:
        evaluator, code, nest = self._evaluator, self._code, self._nest
        visible = evaluator.size(nest.keys.extent)
        if nest.diagonal is not None:
            visible = visible.at_most(queries.start + queries.count + evaluator.size(nest.diagonal))
        self._peaks.store(code.constant(-math.inf, FLOAT32, self._block))
        self._totals.store(code.constant(0, FLOAT32, self._block))
        is_few = queries.count <= _FEW_QUERIES
        with code.loop(0, visible, _KEYS) as first:
            keys = Span(nest.keys.axis, first, (visible - first).at_most(_KEYS))
            with code.either(is_few) as (few, many):
                with few, evaluator.scope(), code.loop(0, queries.count) as query:
                    self._weigh_one(queries, query, keys)
                with many, evaluator.scope():
                    self._score_block(queries, keys)
                    self._weigh_block(queries, keys)
            with evaluator.scope():
                self._mix(queries, keys, columns, is_few)
        self._finish(queries, columns)

    def _score_block(self, queries: Span, keys: Span) -> None:
        evaluator, code, nest = self._evaluator, self._code, self._nest
        step, rest = linear(nest.key, nest.depth.axis) or (0, 0)
        with code.loop(0, keys.count) as key, evaluator.at({keys.axis: keys.start + key}):
            self._table[key] = evaluator.pointer(nest.key, rest)
        depth, panel = evaluator.size(nest.depth.extent), code.array(FLOAT32, _DEPTH * self._block)
        with code.loop(0, depth.at_least(1), _DEPTH) as k, evaluator.scope():
            span = Span(nest.depth.axis, k, (depth - k).at_most(_DEPTH))
            with code.when((keys.start == 0) | (depth > _DEPTH)), evaluator.scope():
                tiles.pack(evaluator, nest.query, span, queries, panel, self._block)
            self._scorer.call(
                rows=self._table, count=keys.count, start=k * evaluator.size(step),
                step=evaluator.size(step), panel=panel, panel_step=self._block, depth=span.count,
                sums=self._scores, adds=k,
            )  # fmt: skip

    def _biased(self, product: Value) -> Value:
        """A score, at the query and key that the evaluator is at."""
        evaluator, nest = self._evaluator, self._nest
        score = product * nest.scale
        return score if nest.bias is None else score + evaluator.value(nest.bias)

    def _fold(self, query: Value | int, peak: Value) -> Value:
        """Takes in a new peak for these queries, and gives what to subtract from their scores."""
        old = (self._peaks + query).load(peak.lanes)
        peak = peak.at_least(old)
        shift = (peak == -math.inf).choose(0, peak)
        shrink = exp(old - shift)
        (self._peaks + query).store(peak)
        (self._shrink + query).store(shrink)
        (self._totals + query).store((self._totals + query).load(peak.lanes) * shrink)
        return shift

    def _weigh_block(self, queries: Span, keys: Span) -> None:
        evaluator, code, nest, lanes = self._evaluator, self._code, self._nest, self._block
        peak = code.variable(code.constant(-math.inf, FLOAT32, lanes))
        if is_crosswise := bool(self._crosswise):
            self._add_bias_by_tiles(queries, keys)
        with evaluator.across(queries.axis, queries.start, lanes, queries.count):
            evaluator.hoist([nest.bias] if nest.bias and not is_crosswise else [], [keys.axis])
            with code.loop(0, keys.count) as key, evaluator.at({keys.axis: keys.start + key}):
                row = self._scores + key * lanes
                score = row.load(lanes) if is_crosswise else self._biased(row.load(lanes))
                if nest.diagonal is not None:
                    blind = keys.start + key - evaluator.size(nest.diagonal) - queries.start
                    score = first_lanes(code, blind, lanes).choose(-math.inf, score)
                row.store(score)
                peak.value = peak.value.at_least(score)
        shift = self._fold(0, peak.value)
        total = code.variable(self._totals.load(lanes))
        with code.loop(0, keys.count) as key:
            row = self._scores + key * lanes
            weight = exp(row.load(lanes) - shift)
            row.store(weight)
            total.value += weight
        self._totals.store(total.value)

    def _add_bias_by_tiles(self, queries: Span, keys: Span) -> None:
        """For a bias in memory, whose rows run along the keys."""
        evaluator, code, nest, side = self._evaluator, self._code, self._nest, self._lanes
        tile = code.array(FLOAT32, side * side)
        assert nest.bias is not None
        with code.loop(0, queries.count, side) as top, code.loop(0, keys.count, side) as left:
            with evaluator.across(keys.axis, keys.start + left, side, keys.count - left):
                evaluator.hoist([nest.bias], [queries.axis])
                with code.loop(0, side) as row:  # Those past the end repeat the last one.
                    query = queries.start + (top + row).at_most(queries.count - 1)
                    with evaluator.at({queries.axis: query}):
                        (tile + row * side).store(evaluator.value(nest.bias).repeated(side))
            with code.loop(0, side) as row:
                ahead = {
                    queries.axis: queries.start + self._block + top + row,
                    keys.axis: keys.start + left,
                }
                with evaluator.at(ahead):
                    for load in (load for load in self._crosswise if not load.lookups):
                        evaluator.pointer(load).prefetch()
            corner = self._scores + (left * self._block + top)
            for key, bias in enumerate(
                tiles.transposed([(tile + n * side).load(side) for n in range(side)])
            ):
                place = corner + key * self._block
                place.store(place.load(side) * nest.scale + bias)

    def _weigh_one(self, queries: Span, query: Value, keys: Span) -> None:
        evaluator, code, nest, lanes = self._evaluator, self._code, self._nest, self._lanes
        row, peak = self._scores + query * _KEYS, code.variable(code.constant(-math.inf, FLOAT32))
        depth = terms.Loops((nest.depth.axis,))
        with evaluator.at({queries.axis: queries.start + query}):
            seen = keys.count
            if nest.diagonal is not None:
                last = queries.start + query + evaluator.size(nest.diagonal)
                seen = seen.at_most(last + 1 - keys.start)
            with code.loop(0, seen) as key, evaluator.at({keys.axis: keys.start + key}):
                with evaluator.at({keys.axis: keys.start + key + _KEYS}):
                    evaluator.fetch(nest.key, nest.depth.axis)
                    evaluator.fetch(nest.value, nest.width.axis)
                row[key] = score = self._biased(
                    evaluator.value(terms.Dot(FLOAT32, depth, nest.query, nest.key))
                )
                peak.value = peak.value.at_least(score)
        shift = self._fold(query, peak.value)
        total = code.variable(code.constant(0, FLOAT32, lanes))
        with code.loop(0, keys.count, lanes) as key:
            mask = first_lanes(code, seen - key, lanes)
            weight = mask.choose(exp((row + key).load(lanes, mask) - shift), 0)
            (row + key).store(weight)
            total.value += weight
        self._totals[query] += total.value.folded(Value.__add__)

    def _mix(self, queries: Span, keys: Span, columns: Span, is_few: Value) -> None:
        code, width = self._code, self._mixer.width
        with code.loop(0, queries.count) as query:
            self._table[query] = self._scores + query * is_few.choose(_KEYS, 1)
        with code.loop(0, columns.count, width) as column:
            sums = self._mixed + column * self._block
            with code.when(keys.start > 0), code.loop(0, queries.count) as query:
                row = sums + query * width
                row.store(row.load(width) * self._shrink[query])
            span = Span(
                columns.axis, columns.start + column, (columns.count - column).at_most(width)
            )
            panel, step = self._values(keys, span)
            self._mixer.call(
                rows=self._table, count=queries.count, start=0, step=is_few.choose(1, self._block),
                panel=panel, panel_step=step, depth=keys.count, sums=sums, adds=keys.start,
            )  # fmt: skip

    def _values(self, keys: Span, columns: Span) -> tuple[Pointer, Value | int]:
        """A panel of the values, where they lie if its rows are whole and evenly spaced there."""
        evaluator = self._evaluator
        code = self._code
        value = self._nest.value
        width = self._mixer.width
        across = linear(value, columns.axis)
        down = linear(value, keys.axis)
        extent = columns.axis.extent
        if across and across[0] == 1 and down and isinstance(extent, int) and extent % width == 0:
            with evaluator.at({keys.axis: keys.start, columns.axis: columns.start}):
                return evaluator.pointer(value), evaluator.size(down[0])
        panel = code.array(FLOAT32, _KEYS * width)
        tiles.pack(evaluator, value, keys, columns, panel, width)
        return panel, width

    def _finish(self, queries: Span, columns: Span) -> None:
        evaluator, code, nest, width = self._evaluator, self._code, self._nest, self._mixer.width
        no_keys = evaluator.size(nest.keys.extent) == 0
        masked = code.constant(0 if nest.masked_rows_are_zero else math.nan, FLOAT32)
        masked = no_keys.choose(0, masked)
        with (
            code.loop(0, queries.count) as query,
            evaluator.at({queries.axis: queries.start + query}),
        ):
            total = self._totals[query]
            scale = 1 / total
            with code.loop(0, columns.count, width) as column:
                row = self._mixed + (column * self._block + query * width)

                def store() -> None:
                    assert evaluator.lanes is not None
                    offset = evaluator.lanes.first - columns.start - column
                    mixed = (row + offset).load(evaluator.lanes.count) * scale
                    evaluator.store(nest.target, (total == 0).choose(masked, mixed))

                count = (columns.count - column).at_most(width)
                evaluator.sweep(columns.axis, columns.start + column, count, self._lanes, store)
