"""The back end for `torch.compile(module, backend="partita")`."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from partita import limits, stowage
from partita.arrays import to_host, to_numpy, to_torch
from partita.dtypes import BFLOAT16
from partita.errors import ArgumentError, Error
from partita.frontends.pytorch import dynamo
from partita.frontends.pytorch.inputs import fresh_seed
from partita.frontends.pytorch.interpreter import UnsupportedOperatorsError
from partita.frontends.pytorch.recorded import summary_of
from partita.frontends.pytorch.segments import Segment, partition
from partita.frontends.tracing import FixedSource
from partita.model import Model
from partita.runtime.options import Options
from partita.runtime.program import Program


class FallbackWarning(UserWarning):
    """A graph, or some of its operators, runs in PyTorch."""


def backend(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `pt.compile`, and `freeze`, which makes the weights constants."""
    given = dict(options or {})
    freeze, settings = bool(given.pop("freeze", False)), Options.of(given)
    if settings.donate:
        raise ArgumentError("torch.compile does not name its inputs, so none can be donated")
    if (reason := dynamo.reason_to_decline(module)) is not None:
        return _left_to_pytorch(module, reason)
    dynamo.fix_settings(module)
    try:
        traced, foreign = dynamo.to_aten(module, examples), dict[Node, str]()
    except Exception as error:  # Dynamo accepts more than PyTorch's own tracer does.
        return _left_to_pytorch(module, f"tracing it failed with {summary_of(error)}")
    while True:
        try:
            result = partition(traced, foreign, lambda part: _runner(part, settings, freeze))
            break
        except UnsupportedOperatorsError as error:
            foreign |= error.nodes
        except Error as error:  # Such as a limit of ours.
            return _left_to_pytorch(module, f"translating it failed with {summary_of(error)}")
    if foreign:
        warning = f"{UnsupportedOperatorsError(foreign)}\nPyTorch runs those"
        warnings.warn(warning, FallbackWarning, 2)
    return result.forward


def _left_to_pytorch(module: GraphModule, reason: str) -> Callable[..., Any]:
    warnings.warn(f"Partita leaves a graph to PyTorch, as {reason}", FallbackWarning, 3)
    return module.forward


def _runner(segment: Segment, options: Options, freeze: bool) -> Callable[..., Any]:
    """A function from the values of the segment's inputs to a sequence of its outputs."""
    written = [position for position, _ in segment.program.writes]
    frozen = [n for n, node in enumerate(segment.inputs) if freeze and node.meta.get("is_weight")]
    arrays_of = _converter({n: node for n, node in enumerate(segment.inputs) if n not in frozen})

    def build(program: Program) -> Model:
        return Model(FixedSource("the graph", program), options)

    # Dynamo shares one graph among all modules of a kind, so frozen weights pick the model.
    @functools.lru_cache(maxsize=limits.MAX_TRACES)
    def model_for(weights: _ByIdentity) -> Model:
        pairs = zip(frozen, weights, strict=True)
        copies = {segment.inputs[n]: stowage.snapshot(to_host(weight)) for n, weight in pairs}
        return build(segment.translate(copies))

    shared = None if frozen else functools.cache(lambda: build(segment.program))
    is_bare, has_seed = len(segment.orders) == 1, segment.has_seed

    def compiled(*values: Any) -> Sequence[Any]:
        if written and _overlap(values, written):
            return segment.run_in_pytorch(values)
        model = shared() if shared else model_for(_ByIdentity(map(values.__getitem__, frozen)))
        arrays = arrays_of(values)
        results = model(*arrays, fresh_seed()) if has_seed else model(*arrays)
        for position in written:
            torch.autograd.graph.increment_version(values[position])
        return [_as_tensor(results)] if is_bare else list(map(_as_tensor, results))

    return compiled


class _ByIdentity(tuple[torch.Tensor, ...]):
    """Tensors as a key. Their own hashes and comparisons run Python."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))

    def __eq__(self, other: Any) -> bool:
        return all(map(operator.is_, self, other))


def _converter(inputs: Mapping[int, Node]) -> Callable[[Sequence[Any]], list[Any]]:
    """From all of a segment's values to arrays for those at these positions."""
    steps = [(position, _conversion(node.meta["val"])) for position, node in inputs.items()]
    weights = [position for position, node in inputs.items() if _is_fixed_weight(node)]
    others = [(place, *step) for place, step in enumerate(steps) if step[0] not in weights]
    last: tuple[list[int] | None, list[Any]] = None, []

    def arrays_of(values: Sequence[Any]) -> list[Any]:
        nonlocal last
        addresses = list(map(torch.Tensor.data_ptr, map(values.__getitem__, weights)))
        if (known := last)[0] != addresses:
            kept = [convert(values[n]) if n in weights else None for n, convert in steps]
            known = last = addresses, kept
        arrays = known[1].copy()
        for place, position, convert in others:
            arrays[place] = convert(values[position])
        return arrays

    return arrays_of


def _is_fixed_weight(node: Node) -> bool:
    """Dynamo guards its shape and strides, so its address says whether a view of it still holds."""
    shape = node.meta["val"].shape if node.meta.get("is_weight") else [None]
    return all(type(size) is int for size in shape)


def _conversion(recorded: Any) -> Callable[[Any], Any]:
    if not isinstance(recorded, torch.Tensor):
        return np.array
    if recorded.is_cuda:
        return lambda tensor: tensor
    is_plain = not (recorded.requires_grad or recorded.is_neg() or recorded.dtype is torch.bfloat16)
    return torch.Tensor.numpy if is_plain else to_numpy


def _as_tensor(result: Any) -> Any:
    """A program's results are dense and its own, so most need no more than a new header."""
    if type(result) is not np.ndarray:
        return result
    return to_torch(result) if result.dtype is BFLOAT16 else torch.from_numpy(result)


def _overlap(values: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether an input that changes shares its storage with another. A program assumes not."""
    storages = [v.untyped_storage().data_ptr() if torch.is_tensor(v) else None for v in values]
    return any(storages.count(storages[position]) > 1 for position in written)
