"""Picks a schedule for each nest, and compiles it once however many kernels use it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from partita.backends.cpu import attention, machine, maps, matmul, sorting, tiles
from partita.backends.cpu.code import Module
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.target import Target
from partita.backends.cpu.tasks import Effort
from partita.dtypes import DType
from partita.lower.terms import Attend, Dot, Map, Nest, Running, Sort, Update

WORDS = 3
"""The arguments of a nest's function: see `tasks`."""

_serial = itertools.count()


@dataclass(frozen=True)
class Routine:
    """A nest's function, with the object code of everything that it calls."""

    name: str
    objects: tuple[bytes, ...]
    effort: Effort


@lru_cache(maxsize=512)
def routine(nest: Nest, packed: tuple[tuple[Dot, DType], ...], target: Target) -> Routine:
    module, name = Module(target), f"partita_part_{next(_serial)}"
    multipliers: Iterable[tiles.Multiplier] = ()
    with module.function(name, WORDS) as code:
        evaluator = Evaluator(code, nest, code.pointer(code.arguments[0]))
        match nest:
            case Map() if matmul.is_tiled(nest):
                products = matmul.Schedule(evaluator, nest, dict(packed))
                products.emit()
                multipliers, effort = products.multipliers.values(), matmul.effort(nest, target)
            case Attend():
                schedule = attention.Schedule(evaluator, nest)
                schedule.emit()
                multipliers, effort = schedule.multipliers, attention.effort(nest)
            case Sort():
                sorting.emit(evaluator, nest)
                effort = sorting.effort(nest)
            case _:
                _LOOPS[type(nest)](evaluator, nest)
                effort = maps.effort(nest)
    objects = machine.object_code(module.ir, target), *map(tiles.object_code, multipliers)
    return Routine(name, objects, effort)


_LOOPS: dict[type, Any] = {Map: maps.emit_map, Running: maps.emit_running, Update: maps.emit_update}
