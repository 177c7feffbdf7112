"""Results of classes that `torch.export` does not know, such as a decoder's cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass
class _Opened:
    """An object as its class, the attributes that hold tensors or sizes, and the others."""

    kind: type
    traced: dict[str, Any]
    fixed: dict[str, Any]


def _flatten(opened: _Opened) -> tuple[list[Any], Any]:
    return [opened.traced], (opened.kind, opened.fixed)


def _rebuild(children: Any, context: Any) -> Any:
    (traced,), (kind, fixed) = children, context
    result: Any = object.__new__(kind)
    vars(result).update(pytree.tree_map(lambda leaf: leaf, fixed), **traced)  # Lists of its own.
    return result


pytree.register_pytree_node(_Opened, _flatten, _rebuild)


def opened(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """`value`, with each plain object that holds tensors in a form that PyTorch can flatten."""

    def open_leaf(leaf: Any) -> Any:
        make: Any = type(leaf).__new__
        is_plain = make is object.__new__ and hasattr(leaf, "__dict__")
        if not is_plain or isinstance(leaf, (*_TRACED, torch.nn.Module)) or id(leaf) in enclosing:
            return leaf
        fields = opened(vars(leaf), (*enclosing, id(leaf)))
        traced = {
            name: field
            for name, field in fields.items()
            if pytree.tree_any(lambda part: isinstance(part, _TRACED), field)
        }
        fixed = {name: field for name, field in fields.items() if name not in traced}
        return _Opened(type(leaf), traced, fixed) if traced else leaf

    return pytree.tree_map(open_leaf, value)
