"""Picks a schedule for each nest, and compiles it once however many kernels use it."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Protocol

from partita.backends.cpu import attention, machine, maps, matmul, sorting
from partita.backends.cpu.code import Module
from partita.backends.cpu.evaluation import Evaluator
from partita.backends.cpu.target import Target
from partita.backends.cpu.tasks import WORDS, Effort
from partita.lower.terms import Attend, Map, Nest, Running, Sort, Update


class Subroutine(Hashable, Protocol):
    """Code that many nests call."""

    @property
    def target(self) -> Target: ...

    def define(self, module: Module) -> None: ...


@dataclass(frozen=True)
class Routine:
    """A nest's function, with the object code of everything that it calls."""

    name: str
    objects: tuple[bytes, ...]
    effort: Effort
    workspace: int
    """The bytes that each thread needs for itself."""


@lru_cache(maxsize=512)
def routine(nest: Nest, packed: tuple[tuple[int, matmul.Packed], ...], target: Target) -> Routine:
    """`packed` names the slots that hold ready-made panels."""
    module, workspace = Module(target), 0
    subroutines: Sequence[Subroutine] = ()
    with module.function("part", WORDS) as code:
        evaluator = Evaluator(code, nest, code.pointer(code.arguments[0]))
        match nest:
            case Map() if matmul.is_tiled(nest):
                products = matmul.Schedule(evaluator, nest, dict(packed))
                products.emit()
                subroutines, effort = products.subroutines, matmul.effort(nest, target)
                workspace = products.workspace.bytes if products.workspace else 0
            case Attend():
                schedule = attention.Schedule(evaluator, nest)
                schedule.emit()
                subroutines, effort = schedule.multipliers, attention.effort(nest)
            case Sort():
                sorting.emit(evaluator, nest)
                effort = sorting.effort(nest)
            case _:
                _LOOPS[type(nest)](evaluator, nest)
                effort = maps.effort(nest)
    text = str(module.ir)
    name = "partita_part_" + hashlib.sha256(text.encode()).hexdigest()[:24]
    own = machine.object_code(text.replace('@"part"', f'@"{name}"'), target)
    return Routine(name, (own, *map(_subroutine_code, subroutines)), effort, workspace)


_LOOPS: dict[type, Any] = {Map: maps.emit_map, Running: maps.emit_running, Update: maps.emit_update}


@cache
def _subroutine_code(subroutine: Subroutine) -> bytes:
    module = Module(subroutine.target)
    subroutine.define(module)
    return machine.object_code(module.ir, subroutine.target)
