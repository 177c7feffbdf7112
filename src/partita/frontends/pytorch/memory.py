"""In-place operators, on an IR whose tensors never change.

A write gives a cell new contents, and passes them back through each view to the cell that owns
the memory. A view derives its contents again when it is next read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node as FxNode
from torch.fx.node import map_arg

from partita import ops, sym
from partita.graph import Node, Op
from partita.ops.creation import positions
from partita.ops.primitives import Narrow, Permute, Reshape, Scatter
from partita.ops.primitives.views import View
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor

# These return their operand itself in evaluation mode, though their schemas do not say so.
_UNDECLARED_VIEWS = {"alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"}
_UNDECLARED_VIEWS |= {"_unsafe_view", "broadcast_tensors", "einsum", "type_as"}
_SOMETIMES_COPIES = {"contiguous", "einsum", "flatten", "ravel", "reshape", "reshape_as"}
_SOMETIMES_COPIES |= {"to", "type_as"}


def writes_in_place(target: Any) -> bool:
    """Whether an operator changes its first operand's elements, and returns that operand."""
    if not isinstance(target, torch._ops.OpOverload) or torch.Tag.inplace_view in target.tags:
        return False
    first = next(iter(target._schema.arguments), None)
    return first is not None and first.alias_info is not None and first.alias_info.is_write


def may_be_view(target: Any) -> bool:
    """Whether an operator's results may share memory with its first operand."""
    if not isinstance(target, torch._ops.OpOverload):
        return False
    is_declared = target.is_view or torch.Tag.inplace_view in target.tags
    return is_declared or target._opname in _UNDECLARED_VIEWS


def is_view(node: FxNode) -> bool:
    """Whether they do share it. For `reshape` and its like, that depends on the strides."""
    target: Any = node.target
    if not may_be_view(target) or target._opname not in _SOMETIMES_COPIES:
        return may_be_view(target)
    # The recorded result cannot answer, as a saved program forgets which tensors share memory.
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    operand = map_arg(first_operand(node), lambda source: source.meta["val"])
    with operand.fake_mode as mode, mode.shape_env.suppress_guards(), enable_python_dispatcher():
        return bool(torch._C._is_alias_of(target(*args, **kwargs), operand))


def first_operand(node: FxNode) -> Any:
    return node.all_input_nodes[0]


class Cell:
    """A tensor as PyTorch holds it: its contents may change, and may be a view of another's."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._base: Cell | None = None
        self._seen: Node | None = None  # The base's contents when ours were derived.
        self._views: Sequence[Op] = ()
        self._shares: Callable[[], bool] = bool

    def derive(self, tensor: Tensor, shares: Callable[[], bool]) -> Cell:
        """A cell for a result that may be a view of this one. `shares` is asked if that matters."""
        cell, seen = Cell(tensor), self.read().node
        node, views = tensor.node, list[Op]()
        while node is not seen and isinstance(node.op, View):
            views.insert(0, node.op)
            (node,) = node.operands
        if node is seen:
            cell._base, cell._seen, cell._views = self, seen, views
            cell._shares = functools.cache(shares)
        return cell

    def is_view_of(self, owners: Sequence[Cell]) -> bool:
        if self._base is None:
            return self in owners
        return self._base.is_view_of(owners) and self._shares()

    def read(self) -> Tensor:
        if self._base is not None:
            whole = self._base.read()
            if whole.node is not self._seen and self._shares():
                self._tensor = functools.reduce(Tensor.apply, self._views, whole)
                self._seen = whole.node
        return self._tensor

    def write(self, contents: Tensor) -> None:
        self._tensor = expanded(cast(contents, self._tensor.dtype), self._tensor.sizes)
        if self._base is not None and self._shares():
            self._base.write(_with_part(self._base.read(), self._views, self._tensor))
            self._seen = self._base.read().node


def _with_part(whole: Tensor, views: Sequence[Op], part: Tensor) -> Tensor:
    """`whole`, with `part` in place of what `views` show of it."""
    if not views:
        return part
    view, sizes = views[0], whole.sizes
    part = _with_part(whole.apply(view), views[1:], part)
    match view:
        case Reshape():
            return part.apply(Reshape(sizes))
        case Permute(order):
            return part.apply(Permute(tuple(map(order.index, range(len(order))))))
        case Narrow(dim, start, length, step):
            return ops.slice_scatter(whole, part, dim, start, start + length * step, step)
    places = positions(sym.product(sizes), whole.builder).apply(Reshape(sizes)).apply(view)
    flat = ops.flatten(whole).apply(Scatter(None), ops.flatten(part), ops.flatten(places))
    return flat.apply(Reshape(sizes))
