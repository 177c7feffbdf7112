"""PyTorch's own decompositions, for one node at a time and only where the table lacks it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, has_free_unbacked_symbols
from torch.fx.node import map_arg

from partita.errors import UnsupportedError
from partita.frontends.pytorch import table
from partita.frontends.pytorch.recorded import expression_of


@dataclass(frozen=True)
class Decomposition:
    """A graph that takes a node's `all_input_nodes`, and is right wherever `guards` hold."""

    module: GraphModule
    guards: list[Any]


def size_obliviously() -> Any:
    """A context in which PyTorch does not take for granted that sizes are at least 2."""
    return shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


@functools.cache
def _rules() -> dict[Any, Callable[..., Any]]:
    known = torch._decomp.decomposition_table
    return {target: rule for target, rule in known.items() if table.find(target) is None}


def decompose(node: Node, target: Any) -> Decomposition:
    """`target` applied to the node's arguments, traced with symbols of its own."""
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        raise UnsupportedError
    environment = ShapeEnv(specialize_zero_one=False, duck_shape=False)
    mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)
    symbols: dict[Any, torch.SymInt] = {}

    def fresh(recorded: Any) -> Any:
        if isinstance(recorded, torch.Tensor):
            with mode:
                return torch.empty(list(map(fresh, recorded.shape)), dtype=recorded.dtype)
        if isinstance(expression := expression_of(recorded), int | float):
            return expression
        if expression not in symbols:
            symbols[expression] = symbol_like(recorded, f"size{len(symbols)}")
        return symbols[expression]

    def symbol_like(recorded: torch.SymInt, name: str) -> Any:
        if has_free_unbacked_symbols(recorded):
            with environment.ignore_fresh_unbacked_symbols():
                return environment.create_unbacked_symint()
        hint, source = recorded.node.hint, LocalSource(name)
        if hint in (0, 1):  # With a symbol, PyTorch would rule out that this size broadcasts.
            return hint
        symbol = environment.create_symbol(
            hint, source, DimDynamic.DYNAMIC, positive=None, do_not_specialize_zero_one=True
        )
        return environment.create_symintnode(symbol, hint=hint, source=source)

    def call(*operands: Any) -> Any:
        values = dict(zip(node.all_input_nodes, operands, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        return target(*args, **kwargs)

    try:
        with size_obliviously(), torch.no_grad(), torch._guards.tracing(None):
            examples = [fresh(source.meta["val"]) for source in node.all_input_nodes]
            with mode:
                module = make_fx(call, _rules(), tracing_mode="symbolic")(*examples)
    except Exception as error:  # Whatever stopped PyTorch, there is no decomposition to use.
        raise UnsupportedError from error
    if any(inner.target is target for inner in module.graph.nodes):
        raise UnsupportedError
    asserts = (check for group in environment.deferred_runtime_asserts.values() for check in group)
    checks: list[Any] = [*environment.guards, *asserts]
    return Decomposition(module, [check.expr for check in checks])
