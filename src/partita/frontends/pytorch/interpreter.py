"""Runs an FX graph of ATen operators with Partita's operators, on Partita's symbols."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from partita import sym, trees
from partita.dtypes import INT64, as_dtype
from partita.errors import DTypeError, Error, ShapeError, TraceError, UnsupportedError
from partita.frontends.pytorch import complex_rules, control, memory, numbers, table
from partita.frontends.pytorch.decompositions import decompose
from partita.frontends.pytorch.memory import Cell, contents, held
from partita.frontends.pytorch.recorded import Symbols, expression_of, place_of
from partita.frontends.pytorch.site import Assumptions, Site
from partita.graph import Origin, TensorType
from partita.ops.calling import admit
from partita.ops.tensor import Tensor, lift
from partita.sym import say

_PLACES_SHOWN = 3
# An export may get any size from one of these, if its formula happens to be the same.
_ON_LAYOUT = (torch.ops.aten.sym_storage_offset.default, torch.ops.aten.sym_stride.int)


class UnsupportedOperatorsError(UnsupportedError):
    """Lists each node that cannot be compiled. A node's text is the reason, if there is one."""

    def __init__(self, nodes: Mapping[Node, str]) -> None:
        self.nodes = nodes
        places: dict[tuple[str, str], dict[str, None]] = {}
        for node, reason in nodes.items():
            places.setdefault((name_of(node.target), reason), {})[place_of(node)] = None
        lines = []
        for (name, reason), found in places.items():
            shown, more = ", ".join(list(found)[:_PLACES_SHOWN]), len(found) - _PLACES_SHOWN
            suffix = (f" and {more} more" if more > 0 else "") + (f": {reason}" if reason else "")
            lines.append(f"\n  {name} at {shown}{suffix}")
        super().__init__("the model uses operators that Partita cannot compile:" + "".join(lines))


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removesuffix(".default")
    return getattr(target, "__name__", str(target))


class Interpreter:
    """If it `compares`, each recorded size is assumed to be the one that we derive. The graph may
    hold one where Python asked for the other, as PyTorch took them to be equal.

    Only a whole model may `allow_complex`, as a complex tensor cannot enter or leave a program.
    """

    def __init__(
        self,
        assumptions: Assumptions,
        symbols: Symbols | None = None,
        *,
        compares: bool = True,
        allow_complex: bool = False,
    ) -> None:
        self._assumptions, self._symbols = assumptions, symbols
        self._compares, self._allow_complex = compares, allow_complex
        self._builder = assumptions.builder
        self._unsupported: dict[Node, str] = {}

    def translate(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """The graph's outputs. Tensors go in and come out as cells."""
        outputs = self.run(module, inputs)
        if self._unsupported:
            raise UnsupportedOperatorsError(self._unsupported)
        return outputs

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        skipped = _assertions_on_layout(module)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                is_taken = torch.is_tensor(found) and table.is_ordinary(found)
                values[node] = held(admit(found, self._builder)) if is_taken else found
            elif node.op not in ("placeholder", "output") and node not in skipped:
                values[node] = self._attempt(node, values)
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _attempt(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """Carries on past an unsupported node, so that one error can list them all."""
        outer = self._builder.origin
        place = place_of(node) if node.meta.get("stack_trace") or not outer.place else outer.place
        try:
            with self._builder.at(Origin(name_of(node.target), place)):
                return self._call(node, values)
        except (UnsupportedError, DTypeError, TraceError) as error:
            self._unsupported[node] = str(error).partition("\n")[0]
        except Error as error:
            if not self._unsupported:
                if place not in str(error):
                    error.args = (f"{error}\n  at {place}",)
                raise
        return trees.map_leaves(self._stand_in, node.meta.get("val"))

    def _stand_in(self, recorded: Any) -> Any:
        builder = self._builder
        if isinstance(recorded, torch.SymInt | torch.SymFloat | torch.SymBool):
            return lift(builder.symbol("unknown"), builder)
        if not isinstance(recorded, torch.Tensor):
            return recorded
        sizes = map(expression_of, recorded.shape)
        shape = tuple(n if isinstance(n, int) else builder.symbol("unknown") for n in sizes)
        dtype = as_dtype(recorded.dtype) if table.is_ordinary(recorded) else INT64
        return Cell(Tensor(builder.parameter("unknown", TensorType(shape, dtype)), builder))

    def _call(self, node: Node, values: Mapping[Node, Any]) -> Any:
        target: Any = node.target
        arguments: Any = map_arg((node.args, node.kwargs), values.__getitem__)
        args, kwargs = arguments
        if target is operator.getitem:
            return args[0][args[1]]
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._call_with_bodies(node, args)
        if not isinstance(target, torch._ops.OpOverload):
            if (function := numbers.function_named(name_of(target))) is None:
                raise UnsupportedError
            if any(isinstance(argument, Cell) for argument in args):
                args = contents(args)
            try:
                return function(*args)
            except TypeError as error:  # Such as `&` on two sizes.
                raise UnsupportedError("it is not supported on these operands") from error
        if target in _ON_LAYOUT and self._symbols is not None:
            if (size := self._symbols.value_of(expression_of(node.meta["val"]))) is not None:
                return size
        recorded = [source.meta.get("val") for source in (*node.all_input_nodes, node)]
        if self._allow_complex and complex_rules.applies(target, recorded):
            return self._call_on_complex(node, args, kwargs)
        table.require_ordinary(recorded)
        if memory.changes_shape(target) and memory.first_operand(node).op == "placeholder":
            raise UnsupportedError("it changes the shape of an input or of a weight")
        result = self._compute(node, values, *contents((args, kwargs)))
        if memory.writes_in_place(target):
            args[0].write(result)
            return args[0]
        self._compare(result, node.meta.get("val"))
        result = _as_tensors(result, node.meta.get("val"))
        if not memory.may_be_view(target):
            return held(result)
        bases = itertools.cycle(
            args[0] if isinstance(args[0], list) else [values[memory.first_operand(node)]]
        )
        return trees.map_leaves(lambda x: next(bases).derive(x, node, self._assumptions), result)

    def _call_on_complex(self, node: Node, args: Any, kwargs: Any) -> Any:
        result = held(complex_rules.call(Site(self._assumptions, node), *contents((args, kwargs))))
        if memory.may_be_view(node.target):  # A write could not be followed through the pair.
            for cell in trees.leaves((args[0], result)):
                if isinstance(cell, Cell):
                    cell.freeze("it changes memory that a complex tensor may share")
        return result

    def _call_with_bodies(self, node: Node, args: Any) -> Any:
        if not name_of(node.target).startswith("wrap_"):
            table.require_ordinary([n.meta.get("val") for n in (*node.all_input_nodes, node)])
        known, site = len(self._unsupported), Site(self._assumptions, node)
        try:
            return control.call(name_of(node.target), site, self.run, *args)
        finally:  # Any other error may come from a stand-in for that operator's result.
            if len(self._unsupported) > known:
                raise UnsupportedError("its body uses another operator in this list")

    def _compute(self, node: Node, values: Mapping[Node, Any], args: Any, kwargs: Any) -> Any:
        if (rule := table.find(node.target)) is not None:
            return rule(Site(self._assumptions, node), args, kwargs)
        target = table.functional(node.target)
        decomposition = decompose(node, target)
        operands = [contents(values[source]) for source in node.all_input_nodes]
        placeholders = decomposition.module.graph.find_nodes(op="placeholder")
        symbols, name = Symbols(self._assumptions.assume), name_of(target)
        pairs = list(zip((p.meta.get("val") for p in placeholders), operands, strict=True))
        if any(isinstance(a, Tensor) and a.ndim != getattr(b, "ndim", 0) for b, a in pairs):
            raise ShapeError(f"{name} was exported for operands of other ranks")
        symbols.match((f"an operand of {name}", *pair) for pair in pairs)
        for guard in decomposition.guards:
            if (holds := symbols.value_of(guard)) is not None:
                message = say("{} was decomposed for other sizes", name)
                self._assumptions.assume(numbers.as_condition(holds), message)
        inner = Interpreter(self._assumptions, symbols)
        try:
            return contents(inner.translate(decomposition.module, held(operands)))
        except UnsupportedOperatorsError as error:
            raise UnsupportedError from error

    def _compare(self, result: Any, recorded: Any) -> None:
        for ours, theirs in zip(trees.leaves(result), trees.leaves(recorded), strict=False):
            if not (isinstance(ours, Tensor) and isinstance(theirs, torch.Tensor)):
                continue
            if ours.dtype != as_dtype(theirs.dtype):
                raise UnsupportedError(f"PyTorch's result is {theirs.dtype}, not {ours.dtype}")
            if self._symbols is not None and self._compares and not self._unsupported:
                name = self._builder.origin.operator
                if ours.ndim != theirs.ndim:
                    raise ShapeError(f"{name} was exported with a result of another rank")
                if self._assumptions.are_known(*sym.variables_of(*ours.sizes)):
                    self._symbols.match([(f"the result of {name}", theirs, ours)])


def _assertions_on_layout(module: GraphModule) -> set[Node]:
    """The nodes that only assert something of strides or offsets that PyTorch could not derive."""
    found: set[Node] = set()
    for target in _ON_LAYOUT:
        for start in module.graph.find_nodes(op="call_function", target=target):
            reached = [start] if has_free_unbacked_symbols(start.meta.get("val", 0)) else []
            for node in reached:
                reached += [user for user in node.users if user not in reached]
                if node.op == "output" or isinstance(node.meta.get("val"), torch.Tensor):
                    break
            else:
                found.update(reached)
    return found


def _as_tensors(result: Any, recorded: Any) -> Any:
    """What PyTorch holds as a tensor no longer promotes like a Python number."""
    if isinstance(result, Tensor) and result.is_number and isinstance(recorded, torch.Tensor):
        return Tensor(result.node, result.builder)
    return result
