"""In-place operators, on an IR whose tensors never change.

A write gives a cell new contents, and passes them back through each view to the cell that owns
the memory. A view derives its contents again when it is next read.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node as FxNode
from torch.fx.node import map_arg

from partita import ops, sym
from partita.errors import UnsupportedError
from partita.frontends.pytorch.site import Assumptions
from partita.graph import Node, Op
from partita.ops.creation import positions
from partita.ops.primitives import Narrow, Permute, Reshape, Scatter
from partita.ops.primitives.views import View
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor
from partita.sym import Shape, say

# These return their operand itself in evaluation mode, though their schemas do not say so.
_UNDECLARED_VIEWS = {"alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"}
_UNDECLARED_VIEWS |= {
    "_unsafe_view",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_tensors",
    "einsum",
    "type_as",
}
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
        return target(*args, **kwargs).untyped_storage() is operand.untyped_storage()


def layout_decides(node: FxNode) -> bool:
    """Whether the node may copy at some sizes and not at others, since an axis of length 0 or 1
    can make a permuted or cut operand contiguous."""
    target: Any = node.target
    is_reshape = target._opname in _SOMETIMES_COPIES and target._opname not in ("to", "type_as")
    return is_reshape and not is_contiguous_or_false(first_operand(node).meta["val"])


def first_operand(node: FxNode) -> Any:
    return node.all_input_nodes[0]


@dataclass(eq=False)
class _Link:
    """How `node` made one cell from another. It is examined only if a write makes that matter."""

    base: Cell
    views: Sequence[Op]
    node: FxNode
    assumptions: Assumptions
    seen: Node  # The base's contents when the view's were derived.
    shape: Shape

    @functools.cached_property
    def shares(self) -> bool:
        return is_view(self.node)

    def rely(self) -> None:
        """Called when a result is about to depend on `shares`."""
        if layout_decides(self.node):
            message = say(
                "a copy of the shape {} is changed in place, and may be a view", self.shape
            )
            for size in self.shape:
                self.assumptions.assume(isinstance(size, int) or sym.ge(size, 2), message)


class Cell:
    """A tensor as PyTorch holds it: its contents may change, and may be a view of another's."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._link: _Link | None = None
        self._changed_copies: list[_Link] = []
        self._is_frozen = False

    def freeze(self) -> None:
        """Refuses every later write that might reach this cell's memory."""
        self._is_frozen = True
        if self._link is not None:
            self._link.base.freeze()

    def derive(self, tensor: Tensor, node: FxNode, assumptions: Assumptions) -> Cell:
        """A cell for a result of `node`, which may be a view of this one."""
        cell, whole = Cell(tensor), self.read()
        step, views = tensor.node, list[Op]()
        while step is not whole.node and isinstance(step.op, View):
            views.insert(0, step.op)
            (step,) = step.operands
        if step is whole.node:
            cell._link = _Link(self, views, node, assumptions, step, whole.sizes)
        return cell

    def is_view_of(self, owners: Sequence[Cell]) -> bool:
        if self._link is None:
            return self in owners
        return self._link.base.is_view_of(owners) and self._link.shares

    def read(self) -> Tensor:
        while self._changed_copies:
            self._changed_copies.pop().rely()
        if (link := self._link) and (whole := link.base.read()).node is not link.seen:
            link.rely()
            link.seen = whole.node
            if link.shares:
                self._tensor = functools.reduce(Tensor.apply, link.views, whole)
        return self._tensor

    def write(self, contents: Tensor) -> None:
        if self._is_frozen:
            raise UnsupportedError("it changes memory that a complex tensor may share")
        self._tensor = expanded(cast(contents, self._tensor.dtype), self._tensor.sizes)
        if (link := self._link) and link.shares:
            link.rely()
            link.base.write(_with_part(link.base.read(), link.views, self._tensor))
            link.seen = link.base.read().node
        elif link:
            self._link, base = None, link.base
            while base._link and base._link.shares:
                base = base._link.base
            base._changed_copies.append(link)  # That it is a copy matters if the base is read.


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
