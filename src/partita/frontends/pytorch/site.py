"""What the rule for an operator may ask about its surroundings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from partita import ops, sym
from partita.dtypes import INT64
from partita.graph import Builder, Check
from partita.ops.randomness import derive_seed
from partita.ops.tensor import Tensor
from partita.sym import Condition, Message, say


class Assumptions:
    """What a recorded graph takes for granted. Each assumption is checked on every call.

    `sizes` has a key for each symbol of the inputs, and its value if a call is at hand. With
    `can_export`, a call that breaks an assumption leads to another export.
    """

    def __init__(
        self,
        builder: Builder,
        sizes: Mapping[Any, Any],
        *,
        can_export: bool,
        seed: Tensor | None = None,
    ) -> None:
        self.builder, self.seed, self.draws = builder, seed, 0
        self._sizes, self._can_export = sizes, can_export

    def are_known(self, *symbols: Any) -> bool:
        """Whether the inputs' shapes settle these symbols."""
        return all(symbol in self._sizes for symbol in symbols)

    def _on_this_call(self, condition: Condition) -> bool | None:
        if any(self._sizes.get(symbol) is None for symbol in sym.variables_of(condition)):
            return None
        return bool(sym.evaluate(condition, self._sizes))

    def assume(self, condition: Condition, message: Message) -> None:
        check = Check(condition, message, self.builder.origin, self._can_export)
        if check.is_guard and self._on_this_call(condition) is False:
            raise check.error(self._sizes)
        self.builder.check(check)

    def expect(self, condition: Condition) -> None:
        """Translates for calls where `condition` holds, if this is one. Others get their own."""
        if self._on_this_call(condition):
            message = say("this compilation is for calls where {}", sym.show(condition))
            self.builder.check(Check(condition, message, self.builder.origin, is_guard=True))

    def decide(self, condition: Condition, recorded: bool) -> bool:
        """An answer that the graph's structure depends on, and that we can translate anew for."""
        condition = self.builder.facts.simplify(condition)
        holds = recorded if (actual := self._on_this_call(condition)) is None else actual
        taken = condition if holds else sym.negate(condition)
        message = say("the rank of a result was settled for calls where {}", sym.show(taken))
        is_guard = self.are_known(*sym.variables_of(condition))
        self.builder.check(Check(taken, message, self.builder.origin, is_guard))
        return holds

    def next_seed(self) -> Tensor:
        self.draws += 1
        seed = (
            self.seed if self.seed is not None else ops.zeros((), dtype=INT64, builder=self.builder)
        )
        return derive_seed(seed, self.draws)


@dataclass(frozen=True)
class Site:
    assumptions: Assumptions
    node: Node

    @property
    def builder(self) -> Builder:
        return self.assumptions.builder

    @property
    def recorded(self) -> Any:
        """The node's result on the example. Only its dtype, rank and count are to be trusted."""
        return self.node.meta.get("val")
