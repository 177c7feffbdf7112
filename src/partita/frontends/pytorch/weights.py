"""The model's own copy of a module and of its weights."""

from __future__ import annotations

import collections
import copy
import functools
from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from partita import stowage
from partita.arrays import to_host, to_torch
from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.frontends.pytorch import table

_COPIED = (nn.Module, MethodType, functools.partial, set, np.ndarray)


class Snapshot:
    """Weights as they were when first seen. Tensors that are tied stay one array."""

    def __init__(self) -> None:
        # Each holds a tensor, which keeps its key from being reused.
        self._arrays: dict[Any, tuple[torch.Tensor, Array]] = {}
        self._seen: dict[int, tuple[torch.Tensor, Array]] = {}  # Its owner may replace `.data`.

    def adopt(self, tensors: Iterable[torch.Tensor]) -> None:
        """Takes tensors that nobody else will change. Large ones move out of memory."""
        tied: dict[Any, list[torch.Tensor]] = {}
        for tensor in filter(table.is_ordinary, tensors):
            if _identity(tensor) not in self._arrays:
                tied.setdefault(_identity(tensor), []).append(tensor)
        storages = collections.Counter(_storage(group[0]) for group in tied.values())
        for group in tied.values():
            own = to_host(group[0])
            array = stowage.stow(own) if own.flags.c_contiguous else np.array(own, order="C")
            is_alone = storages[_storage(group[0])] == 1  # Or else `overlap` could not tell.
            if own.flags.c_contiguous and array is not own and group[0].is_cpu and is_alone:
                for tensor in group:
                    with torch.inference_mode(tensor.is_inference()):
                        tensor.data = to_torch(array)
            self._arrays[_identity(group[0])] = group[0], array

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """A row-major copy on the CPU, which is already adopted."""
        array = stowage.snapshot(to_host(tensor))
        copy: torch.Tensor = to_torch(array)
        self._arrays[_identity(copy)] = copy, array
        return copy

    def array(self, tensor: torch.Tensor) -> Array:
        if id(tensor) not in self._seen:
            if (key := _identity(tensor)) not in self._arrays:
                self._arrays[key] = tensor.detach(), stowage.snapshot(to_host(tensor))
            self._seen[id(tensor)] = tensor, self._arrays[key][1]
        return self._seen[id(tensor)][1]


def _identity(tensor: torch.Tensor) -> Any:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether they have an element in common. Parts of one storage on a GPU are taken to."""
    if _storage(first) != _storage(second):
        return False
    return first.is_cuda or bool(np.shares_memory(to_host(first), to_host(second)))


def _attributes(module: nn.Module) -> Iterator[Any]:
    for part in module.modules():
        yield from pytree.tree_leaves(vars(part))


def frozen_copy(module: nn.Module, snapshot: Snapshot) -> nn.Module:
    """A copy that later changes to the module's weights and attributes do not reach.

    It shares other objects, such as locks and tokenizers, which may not allow copying.
    """
    shared: dict[int, Any] = {}
    for value in _attributes(module):
        if id(value) in shared:
            continue
        if nn.parameter.is_lazy(value):
            raise ArgumentError("a lazy module has no weights yet; call it once before compiling")
        if isinstance(value, torch.Tensor):
            if type(value) is nn.Parameter and table.is_ordinary(value) and value.is_contiguous():
                shared[id(value)] = nn.Parameter(snapshot.copy_of(value), value.requires_grad)
            elif value.is_cuda:  # The export's inputs are on the CPU, whichever device will run it.
                moved, is_weight = value.detach().cpu(), isinstance(value, nn.Parameter)
                shared[id(value)] = nn.Parameter(moved, value.requires_grad) if is_weight else moved
            elif not value.is_leaf:
                shared[id(value)] = value.detach().clone()
        elif not isinstance(value, _COPIED):
            shared[id(value)] = value
    frozen = copy.deepcopy(module, shared)
    snapshot.adopt(value for value in _attributes(frozen) if isinstance(value, torch.Tensor))
    return frozen
