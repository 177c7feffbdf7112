"""In-place operators, on an IR whose tensors never change.

A write gives a cell new contents, and passes them back through its views to the cell that owns
the memory. A view derives its contents again when it is next read.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node as FxNode
from torch.fx.node import map_arg

from partita import ops, sym, trees
from partita.errors import UnsupportedError
from partita.frontends.pytorch.numbers import as_number
from partita.frontends.pytorch.site import Assumptions
from partita.graph import Node, Op
from partita.ops.creation import positions
from partita.ops.primitives import Narrow, Permute, Reshape, Scatter
from partita.ops.primitives.views import View
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor
from partita.sym import Shape, say

# Results of these may share an operand's memory, though their schemas do not say so.
_UNDECLARED_VIEWS = {
    "_unsafe_view", "alpha_dropout", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors",
    "cartesian_prod", "conj_physical", "data", "dropout", "einsum", "feature_alpha_dropout",
    "feature_dropout", "flatten_dense_tensors", "meshgrid", "sum_to_size", "to_dense", "type_as",
    "unflatten_dense_tensors", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes",
}  # fmt: skip
_COPY_FOR_LAYOUT = {
    "contiguous", "einsum", "flatten", "flatten_dense_tensors", "ravel", "reshape", "reshape_as",
}  # fmt: skip
_MAY_COPY = {*_COPY_FOR_LAYOUT, "cartesian_prod", "conj_physical", "sum_to_size", "to", "type_as"}


def writes_in_place(target: Any) -> bool:
    """Whether an operator changes its first operand's elements, and returns that operand."""
    if not isinstance(target, torch._ops.OpOverload) or torch.Tag.inplace_view in target.tags:
        return False
    first = next(iter(target._schema.arguments), None)
    return first is not None and first.alias_info is not None and first.alias_info.is_write


def written_by(node: FxNode) -> list[FxNode]:
    """The operands that the node's schema says it changes, such as `out=`."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    formals = node.target._schema.arguments
    given = dict(zip((formal.name for formal in formals), node.args, strict=False)) | node.kwargs
    operands = trees.leaves([given.get(formal.name) for formal in formals if formal.is_write])
    return [operand for operand in operands if isinstance(operand, FxNode)]


def changes_shape(target: Any) -> bool:
    """Whether it is an operator such as `t_`, which changes the tensor that PyTorch holds."""
    tags = getattr(target, "tags", ())
    return torch.Tag.inplace_view in tags and target is not torch.ops.aten.detach_.default


def may_be_view(target: Any) -> bool:
    """Whether an operator's results may share memory with its first operand.

    If that is a list, as for `meshgrid`, each result goes with the tensor at its own position.
    """
    if not isinstance(target, torch._ops.OpOverload):
        return False
    is_declared = target.is_view or torch.Tag.inplace_view in target.tags
    return is_declared or target._opname in _UNDECLARED_VIEWS


def is_view(node: FxNode) -> bool:
    """Whether they do share it. For `reshape` and its like, that depends on the strides."""
    target: Any = node.target
    if not may_be_view(target) or target._opname not in _MAY_COPY:
        return may_be_view(target)
    # The recorded result cannot answer, as a saved program forgets which tensors share memory.
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    operand = map_arg(first_operand(node), lambda source: source.meta["val"])
    with operand.fake_mode as mode, mode.shape_env.suppress_guards(), enable_python_dispatcher():
        return target(*args, **kwargs).untyped_storage() is operand.untyped_storage()


def _layout_decides(node: FxNode) -> bool:
    """Whether the node may copy at some sizes and not at others, since an axis of length 0 or 1
    can make a permuted or cut operand contiguous."""
    target: Any = node.target
    is_reshape = target._opname in _COPY_FOR_LAYOUT
    return is_reshape and not is_contiguous_or_false(first_operand(node).meta["val"])


def first_operand(node: FxNode) -> Any:
    return node.all_input_nodes[0]


def owner_of(node: FxNode) -> FxNode:
    """The node that brought in the memory which this node's result lies in."""
    while True:
        source, position = node.args if node.target is operator.getitem else (node, 0)
        if not (isinstance(source, FxNode) and (writes_in_place(source.target) or is_view(source))):
            return node
        operands: Any = source.args[0]
        is_paired = isinstance(operands, list | tuple) and source is not node
        node = operands[position] if is_paired else first_operand(source)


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
        if _layout_decides(self.node):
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
        self._refusal = ""

    def _lineage(self) -> Iterator[Cell]:
        """This cell, and then each that the last one may be a view of."""
        yield (cell := self)
        while cell._link is not None:
            yield (cell := cell._link.base)

    def _owner(self) -> Cell:
        return next(cell for cell in self._lineage() if not (cell._link and cell._link.shares))

    def freeze(self, refusal: str) -> None:
        """Refuses every later write that might reach this cell's memory, in these words."""
        for cell in self._lineage():
            cell._refusal = refusal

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
        *_, root = self._lineage()
        return root in owners and self._owner() is root

    def read(self) -> Tensor:
        for cell in reversed(list(self._lineage())):
            cell._catch_up()
        return self._tensor

    def _catch_up(self) -> None:
        """Takes in the changes to its base, which has caught up already."""
        while self._changed_copies:
            self._changed_copies.pop().rely()
        if (link := self._link) and (whole := link.base._tensor).node is not link.seen:
            link.rely()
            link.seen = whole.node
            if link.shares:
                self._tensor = functools.reduce(Tensor.apply, link.views, whole)

    def write(self, new: Tensor) -> None:
        owner, views = self._owner(), list[Op]()
        if owner._refusal:
            raise UnsupportedError(owner._refusal)
        cell, new = self, expanded(cast(new, self._tensor.dtype), self._tensor.sizes)
        while cell is not owner and (link := cell._link):
            link.rely()
            cell, views = link.base, [*link.views, *views]
        owner._tensor = new if self is owner else _with_part(owner.read(), views, new)
        if link := owner._link:  # That it is a copy matters if the original is read.
            owner._link = None
            link.base._owner()._changed_copies.append(link)
        if self is not owner and (link := self._link):
            link.seen, self._tensor = link.base.read().node, new


def held(value: Any) -> Any:
    """`value`, with each tensor in a cell that is tied to no other."""
    return trees.map_leaves(lambda leaf: Cell(leaf) if isinstance(leaf, Tensor) else leaf, value)


def contents(value: Any) -> Any:
    """A node's value as operators take it."""
    return trees.map_leaves(lambda x: x.read() if isinstance(x, Cell) else as_number(x), value)


def _with_part(whole: Tensor, views: Sequence[Op], part: Tensor) -> Tensor:
    """`whole`, with `part` in place of what `views` show of it."""
    shown = [whole]
    for view in views:
        if not isinstance(view, Reshape | Permute | Narrow):
            part = _scattered(shown[-1], views[len(shown) - 1 :], part)
            break
        shown.append(shown[-1].apply(view))
    for outer, view in reversed(list(zip(shown[:-1], views, strict=False))):
        match view:
            case Reshape():
                part = part.apply(Reshape(outer.sizes))
            case Permute(order):
                part = part.apply(Permute(tuple(map(order.index, range(len(order))))))
            case Narrow(dim, start, length, step):
                part = ops.slice_scatter(outer, part, dim, start, start + length * step, step)
    return part


def _scattered(whole: Tensor, views: Sequence[Op], part: Tensor) -> Tensor:
    """The same in one step, since a view such as `expand` may show an element more than once."""
    places = positions(sym.product(whole.sizes), whole.builder).apply(Reshape(whole.sizes))
    places = functools.reduce(Tensor.apply, views, places)
    flat = ops.flatten(whole).apply(Scatter(None), ops.flatten(part), ops.flatten(places))
    return flat.apply(Reshape(whole.sizes))
