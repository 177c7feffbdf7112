"""Cuts an ATen graph into runs of nodes that we compile, between those that PyTorch runs.

PyTorch code sees what a segment returns, and may go on to change it in place. So a view never
leaves a segment: its base does, laid out as in eager mode, and PyTorch takes the view again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from partita import ops
from partita.dtypes import Array
from partita.frontends.outputs import Outputs
from partita.frontends.pytorch import memory, numbers, table
from partita.frontends.pytorch.inputs import Input, declare, declare_seed, declared
from partita.frontends.pytorch.interpreter import Interpreter, UnsupportedOperatorsError, name_of
from partita.frontends.pytorch.memory import Cell, contents
from partita.frontends.pytorch.recorded import Symbols, expression_of, sizes_of
from partita.frontends.pytorch.site import Assumptions
from partita.frontends.specs import Dim, Spec
from partita.graph import Builder
from partita.ops.tensor import Tensor
from partita.runtime.program import Program

_MODE_SWITCHES = (
    torch._C._set_grad_enabled,
    torch.amp.autocast_mode._enter_autocast,
    torch.amp.autocast_mode._exit_autocast,
)


class Segment:
    """Nodes that compile as one program. It takes `inputs`, then a seed if it `has_seed`."""

    def __init__(self, owner: GraphModule, nodes: Sequence[Node], outputs: Sequence[Node]) -> None:
        own = set(nodes)
        sources = dict.fromkeys(n for node in nodes for n in node.all_input_nodes if n not in own)
        self._given = [node for node in sources if node.op != "get_attr"]
        graph, copies = Graph(), dict[Node, Node]()
        for node in self._given:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta
        for node in (*(node for node in sources if node not in copies), *nodes):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in outputs))
        self._module = GraphModule(owner, graph)
        self.orders = [_memory_order(node.meta.get("val")) for node in outputs]
        recorded = [node.meta["val"] for node in self._given]
        tensors = (value for value in recorded if isinstance(value, torch.Tensor))
        in_shapes = {expression_of(size) for tensor in tensors for size in tensor.shape}
        self.inputs = [  # A size that some tensor's shape already has need not be passed.
            node
            for node, value in zip(self._given, recorded, strict=True)
            if not isinstance(value, torch.SymInt) or expression_of(value) not in in_shapes
        ]
        self.has_seed = False
        try:
            self.program = self.translate({})
        except UnsupportedOperatorsError as error:
            originals = {node: error.nodes.get(copies[node]) for node in nodes}
            refused = {node: reason for node, reason in originals.items() if reason is not None}
            raise UnsupportedOperatorsError(refused) from None

    def run_in_pytorch(self, values: Sequence[Any]) -> list[Any]:
        """What the program gives for these inputs."""
        given, sizes = dict(zip(self.inputs, values, strict=True)), dict[Any, int]()
        for node, value in given.items():
            recorded = map(expression_of, sizes_of(node.meta["val"]))
            sizes.update(zip(recorded, sizes_of(value), strict=True))
        operands = (
            given[n] if n in given else sizes[expression_of(n.meta["val"])] for n in self._given
        )
        pairs = zip(self._module(*operands), self.orders, strict=True)
        return [result if order is None else result.permute(order) for result, order in pairs]

    def translate(self, frozen: Mapping[Node, Array]) -> Program:
        """A program in which the inputs in `frozen` are constants."""
        builder, dims = Builder(), dict[Any, Dim]()
        passed = [node for node in self.inputs if node not in frozen]
        declarations, sizes = declare(builder, [_declared(node, dims) for node in passed], None)
        values = dict(zip(passed, declarations, strict=True))
        seed = declare_seed(builder) if self.has_seed else None
        values |= {node: Tensor(builder.constant(array), builder) for node, array in frozen.items()}
        assumptions = Assumptions(builder, sizes, can_export=False, seed=seed)
        symbols = Symbols(assumptions.assume)
        symbols.match((node.name, node.meta["val"], value) for node, value in values.items())

        def operand(node: Node) -> Any:
            recorded = node.meta["val"]
            if isinstance(recorded, torch.Tensor):
                return Cell(values[node])
            if isinstance(recorded, torch.SymInt):
                return symbols.value_of(expression_of(recorded))
            return ops.item(values[node]) if isinstance(values[node], Tensor) else values[node]

        cells = {node: operand(node) for node in self._given}
        results = contents(Interpreter(assumptions).translate(self._module, list(cells.values())))
        if assumptions.draws and seed is None:
            self.has_seed = True
            return self.translate(frozen)
        laid_out = tuple(
            result if order is None else ops.permute(result, order)
            for result, order in zip(results, self.orders, strict=True)
        )
        writes = [
            (position, cell.read())
            for position, node in enumerate(passed)
            if isinstance(cell := cells[node], Cell) and cell.read().node is not values[node].node
        ]
        outputs = Outputs(builder, share_inputs=False)
        output = outputs.describe(laid_out[0] if len(laid_out) == 1 else laid_out)
        return outputs.finish(output, writes)


def _declared(node: Node, dims: dict[Any, Dim]) -> Input:
    recorded = node.meta["val"]
    if isinstance(recorded, torch.SymFloat | float | torch.SymBool | bool):
        is_float = isinstance(recorded, torch.SymFloat | float)
        return Input(node.name, Spec((), "float64" if is_float else "bool"))
    if isinstance(recorded, torch.SymInt | int):
        return Input(node.name, int)
    if not table.is_ordinary(recorded):  # Each node that reads it is refused before it looks.
        return Input(node.name, Spec([f"{node.name}.size({dim})" for dim in range(recorded.ndim)]))
    return declared(node.name, recorded, dims, {})


def _memory_order(recorded: Any) -> list[int] | None:
    """A tensor's axes from the outermost in memory, or None if that is their own order."""
    if not isinstance(recorded, torch.Tensor):
        return None
    strides = list(map(optimization_hint, recorded.stride()))
    dims = [dim for dim, size in enumerate(recorded.shape) if expression_of(size) != 1]
    moved = dict(zip(dims, sorted(dims, key=lambda dim: -strides[dim]), strict=True))
    order = [moved.get(dim, dim) for dim in range(recorded.ndim)]
    return None if order == sorted(order) else order


def _is_free(node: Node, pending: Collection[Node]) -> bool:
    """Whether it is a view, or a size that PyTorch can work out from what it already holds."""
    if node.target is operator.getitem:
        return memory.is_view(memory.first_operand(node))
    if node.target is torch.ops.aten.sym_size.int:
        return memory.first_operand(node) not in pending
    return numbers.function_named(name_of(node.target)) is not None or memory.is_view(node)


def partition(
    module: GraphModule, foreign: Collection[Node], runner: Callable[[Segment], Callable[..., Any]]
) -> GraphModule:
    """The same computation, in which PyTorch runs only `foreign` nodes and takes views."""
    graph, copies, pending = Graph(), dict[Node, Node](), dict[Node, None]()

    def copy(node: Node) -> None:
        copies[node] = graph.node_copy(node, copies.__getitem__)

    def close_segment() -> None:
        needed = {node for node in pending if any(user not in pending for user in node.users)}
        free = set()
        for node in reversed(pending):
            if node in needed and _is_free(node, pending):
                free.add(node)
                needed.update(node.all_input_nodes)
        outputs = [node for node in pending if node in needed and node not in free]
        if outputs or any(node.is_impure() for node in pending):
            segment = Segment(module, list(pending), outputs)
            call = graph.call_function(runner(segment), tuple(copies[n] for n in segment.inputs))
            recorded = (node.meta.get("val") for node in (*segment.inputs, *outputs))
            uses_gpu = any(isinstance(value, torch.Tensor) and value.is_cuda for value in recorded)
            for position, (node, order) in enumerate(zip(outputs, segment.orders, strict=True)):
                copies[node] = graph.call_function(operator.getitem, (call, position))
                if uses_gpu and isinstance(value := node.meta.get("val"), torch.Tensor):
                    # A program leaves all of its results on one device.
                    copies[node] = graph.call_method("to", (copies[node], value.device))
                if order is not None:
                    back = [order.index(dim) for dim in range(len(order))]
                    copies[node] = graph.call_method("permute", (copies[node], back))
        for node in filter(free.__contains__, pending):
            copy(node)
        pending.clear()

    for node in module.graph.nodes:
        is_part = node.target is operator.getitem and memory.first_operand(node) not in pending
        if node.op in ("placeholder", "get_attr") or node.target in _MODE_SWITCHES or is_part:
            copy(node)
        elif node.op == "output" or node in foreign or memory.changes_shape(node.target):
            close_segment()
            copy(node)
        else:
            pending[node] = None
    return GraphModule(module, graph)
