"""Rules that shorten chains of views."""

from __future__ import annotations

from partita.graph import Builder, Node
from partita.ops.primitives import Expand, Narrow, Permute, Remap, Reshape
from partita.passes.formulas import dim_of
from partita.passes.patterns import repeated
from partita.sym import Size, all_of, axes_of, divide, ge, lt


def merge_with_like(builder: Builder, node: Node) -> Node | None:
    """Two views of one kind in a row are one."""
    (inner,) = node.operands
    match node.op, inner.op:
        case (Reshape(), Reshape()) | (Expand(), Expand()):
            return builder.emit(node.op, *inner.operands)
        case Permute(second), Permute(first):
            return builder.emit(Permute(tuple(first[dim] for dim in second)), *inner.operands)
        case Narrow(dim, start, length, step), Narrow() as first if first.dim == dim:
            merged = Narrow(dim, first.start + start * first.step, length, step * first.step)
            return builder.emit(merged, *inner.operands)
    return None


def merge_permutes_across_reshape(builder: Builder, node: Node) -> Node | None:
    """Exporters flatten the batch axes, transpose the matrices, and restore the batch axes."""
    assert isinstance(node.op, Permute)
    (reshape,), order = node.operands, node.op.order
    if not (isinstance(reshape.op, Reshape) and isinstance(reshape.operands[0].op, Permute)):
        return None
    (inner,) = reshape.operands
    first = next(dim for dim, old in enumerate(order) if dim != old)
    shift = len(inner.shape) - len(order)
    if first + shift < 0 or inner.shape[first + shift :] != reshape.shape[first:]:
        return None
    moved = Permute((*range(first + shift), *(dim + shift for dim in order[first:])))
    return builder.emit(Reshape(node.shape), builder.emit(moved, inner))


def view_of_one_value(builder: Builder, node: Node) -> Node | None:
    """Any view of one repeated element repeats that element."""
    (inner,) = node.operands
    if isinstance(inner.op, Expand) and all(size == 1 for size in inner.operands[0].shape):
        return repeated(builder, inner.operands[0], node.shape)
    return None


def expand_last(builder: Builder, node: Node) -> Node | None:
    """Permutes, and adds or drops axes of size 1, before an expansion, to keep that in sight."""
    (inner,) = node.operands
    if not isinstance(inner.op, Expand):
        return None
    (small,), op = inner.operands, node.op
    if isinstance(op, Reshape):
        pairs = zip(builder.type_of(inner).shape, small.shape, strict=True)
        kept = [(wide, own) for wide, own in pairs if wide != 1]
        if [wide for wide, _ in kept] != [size for size in node.shape if size != 1]:
            return None
        op = Reshape(tuple(1 if size == 1 else kept.pop(0)[1] for size in node.shape))
    return builder.emit(Expand(node.shape), builder.emit(op, small))


def remap_as_slices(builder: Builder, node: Node) -> Node | None:
    """An index map that only slices, permutes and repeats is restated in those words."""
    assert isinstance(node.op, Remap)
    (source,), shape = node.operands, node.shape
    slices: list[Narrow] = []
    places: list[int] = []  # For each axis of the source: the result's axis that it runs along.
    for dim, (position, size) in enumerate(zip(node.op.index, source.shape, strict=True)):
        place, start = -1, position
        step: Size = 1
        for axis in list(axes_of(position))[:1]:
            place, (step, start) = dim_of(axis), divide(position, axis)
        if axes_of(start) or not isinstance(step, int) or step < 1 or 0 <= place in places:
            return None
        length = shape[place] if place >= 0 else 1
        if not builder.facts.proves(all_of(ge(start, 0), lt(start + (length - 1) * step, size))):
            return None
        slices.append(Narrow(dim, start, length, step))
        places.append(place)
    for narrow in slices:
        source = builder.emit(narrow, source)
    if (running := [place for place in places if place >= 0]) != sorted(running):
        order = sorted(range(len(places)), key=places.__getitem__)
        source = builder.emit(Permute(tuple(order)), source)
    spaced = tuple(size if dim in places else 1 for dim, size in enumerate(shape))
    return builder.emit(Expand(shape), builder.emit(Reshape(spaced), source))
