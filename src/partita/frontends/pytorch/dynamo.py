"""From the graph that `torch.compile` hands to a back end, to a graph of ATen operators."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Interpreter, Node, traceback
from torch.fx.experimental.proxy_tensor import make_fx

from partita import trees
from partita.errors import UnsupportedError
from partita.frontends.pytorch import memory

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
_GET_DATA = torch._C._autograd._get_data_attr  # type: ignore[attr-defined]
_TRANSFORMS = ("torch._C._functorch", "torch._functorch", "torch.autograd.forward_ad")


def reason_to_decline(module: GraphModule) -> str | None:
    """Why the whole graph has to stay with PyTorch, if it does."""
    steps = [node for node in module.graph.nodes if node.op != "placeholder"]
    if any(str(getattr(node.target, "__module__", "")).startswith(_TRANSFORMS) for node in steps):
        return "it uses torch.func or forward-mode gradients"
    assigned: list[Any] = [node.args[0] for node in steps if node.target is operator.setitem]
    made = list(trees.leaves([node.meta.get("example_value") for node in (*steps, *assigned)]))
    if any(isinstance(value, torch.Tensor) and value.grad_fn is not None for value in made):
        return "it needs gradients; call it under torch.no_grad() or torch.inference_mode()"
    regions = (
        node.args for node in steps if node.target is torch.amp.autocast_mode._enter_autocast
    )
    devices = {"cpu", *(value.device.type for value in made if isinstance(value, torch.Tensor))}
    is_autocast = any(map(torch.is_autocast_enabled, devices & {"cpu", "cuda"}))
    if is_autocast or any(len(args) < 3 or args[2] for args in regions):
        return "it uses autocast"
    return None


def fix_settings(module: GraphModule) -> None:
    """Has Dynamo trace again with constants for floats that are settings, such as a norm's `eps`.

    With dynamic shapes it passes every float as a tensor. Only operands of arithmetic stay so.
    """
    names = [
        name
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(number := _float_in(node), torch.SymFloat)
        and not TensorifyState.should_specialize(name := str(number.node._expr))
        and not all(map(_is_only_an_operand, node.users))
    ]
    for name in names:
        TensorifyState.specialize(name)
    if names:
        raise TensorifyScalarRestartAnalysis


def _float_in(placeholder: Node) -> Any:
    return getattr(placeholder.meta.get("example_value"), "item_memo", None)


def _is_only_an_operand(number: Node) -> bool:
    def is_arithmetic(user: Node) -> bool:
        on_tensor = isinstance(user.meta.get("example_value"), torch.Tensor)
        return user.target in _ARITHMETIC and (on_tensor or _is_only_an_operand(user))

    return bool(number.users) and all(map(is_arithmetic, number.users))


def _is_weight(placeholder: Node) -> bool:
    return "_dynamo_static_input_type" in (placeholder.meta.get("tensor_dict") or {})


def to_aten(module: GraphModule, examples: Sequence[Any]) -> GraphModule:
    """Traces with Dynamo's own symbols, so that Dynamo enforces every guard that this adds."""
    context = torch._guards.TracingContext.get()
    mode, placeholders = context.fake_mode, module.graph.find_nodes(op="placeholder")
    assert mode is not None

    def fake(node: Any, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return example
        shapes = context.tensor_to_context.get(example)  # type: ignore[no-untyped-call]
        source = getattr(node, "_dynamo_source", None)
        tensor = mode.from_tensor(example, symbolic_context=shapes, source=source)
        if (number := _float_in(node)) is not None:
            tensor.item_memo = number
        return tensor

    fakes = list(map(fake, placeholders, examples))
    for node in module.graph.find_nodes(op="call_function", target=_GET_DATA):
        node.target = torch.detach  # The tracer would lose track of the result.
    trace = make_fx(Interpreter(module).run, pre_dispatch=True)
    with mode, traceback.preserve_node_meta(), torch.set_grad_enabled(torch.is_grad_enabled()):
        traced = trace(*fakes)
    for node in traced.graph.find_nodes(op="get_attr"):
        if isinstance(operator.attrgetter(node.target)(traced), FakeTensor):
            raise UnsupportedError("the tracer lost track of a tensor")
    for node in traced.graph.nodes:
        if memory.writes_in_place(node.target):
            node.replace_all_uses_with(memory.first_operand(node))
    changed = {memory.owner_of(x) for node in traced.graph.nodes for x in memory.written_by(node)}
    for old, new in zip(placeholders, traced.graph.find_nodes(op="placeholder"), strict=True):
        new.meta["is_weight"] = _is_weight(old) and new not in changed
    return traced
