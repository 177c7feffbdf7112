"""Constants on a GPU. All the compilations that read one array share one copy of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch

from partita import stowage
from partita.backends.cuda.tensors import uploaded
from partita.dtypes import Array
from partita.lower.plan import Buffer


@dataclass(frozen=True, eq=False)
class Weight:
    tensor: torch.Tensor
    original: Array
    """Held, so that no other array can have its address."""


_weights: WeakValueDictionary[Any, Weight] = WeakValueDictionary()


def weight_on(device: torch.device, buffer: Buffer) -> Weight:
    array = buffer.contents
    assert array is not None
    key = device, array.ctypes.data, array.size, array.dtype
    if (weight := _weights.get(key)) is None:
        weight = _weights[key] = Weight(uploaded(array, device), array)
        stowage.rest(array)
    return weight
