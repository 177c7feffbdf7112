"""What `forward` assigns to its module's attributes while it is exported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils import _pytree as pytree

from partita.errors import UnsupportedError


class Buffer(NamedTuple):
    owner: nn.Module
    name: str
    tensor: torch.Tensor


@contextmanager
def undone(module: nn.Module) -> Iterator[None]:
    """PyTorch leaves new attributes in place, and the next export would read their fake tensors."""
    tables: list[Any] = [t for part in module.modules() for t in (vars(part), part._buffers)]
    before = list(map(dict, tables))
    try:
        yield
    finally:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)


def buffers_of(module: nn.Module) -> list[Buffer]:
    return [
        Buffer(part, name, tensor)
        for part in module.modules()
        for name, tensor in part.named_buffers(recurse=False, remove_duplicate=False)
    ]


def write_back(buffers: Sequence[Buffer], result: Any) -> Any:
    """Turns `self.total = self.total + x` into a change in place, and gives `result` as it was.

    PyTorch does that only for the buffers of the outermost module, and drops the others' changes.
    """
    changes = []
    for owner, name, old in buffers:
        new: Any = getattr(owner, name, None)
        if new is old:
            continue
        if _fits(new, old):
            changes.append((old, new.clone()))  # It may be a view of another that changes.
        elif _was_read(old):  # Otherwise it is a table that each call makes anew.
            raise UnsupportedError(
                f"{type(owner).__name__} replaces its buffer {name!r} with another shape or dtype; "
                "pass that state in as an input and return it"
            )
    if changes:
        storages = {old.untyped_storage() for old, _ in changes}
        result = pytree.tree_map_only(
            torch.Tensor, lambda x: x.clone() if x.untyped_storage() in storages else x, result
        )
    for old, new in changes:
        old.copy_(new)
    return result


def _fits(new: Any, old: torch.Tensor) -> bool:
    is_alike = torch.is_tensor(new) and new.dtype == old.dtype
    return is_alike and statically_known_true(sym_eq(tuple(new.shape), tuple(old.shape)))


def _was_read(buffer: torch.Tensor) -> bool:
    mode: Any = get_proxy_mode()
    return bool(get_proxy_slot(buffer, mode.tracer).proxy.node.users)
