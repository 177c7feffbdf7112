"""The back end for `torch.compile(module, backend="partita")`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from partita import limits
from partita.arrays import to_host, to_numpy, to_torch
from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.frontends.pytorch import dynamo
from partita.frontends.pytorch.interpreter import UnsupportedOperatorsError
from partita.frontends.pytorch.recorded import summary_of
from partita.frontends.pytorch.segments import Segment, partition
from partita.frontends.pytorch.translation import fresh_seed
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
    frozen = [
        position
        for position, node in enumerate(segment.inputs)
        if freeze and node.meta.get("is_weight") and position not in written
    ]
    live = [(n, _converter(node)) for n, node in enumerate(segment.inputs) if n not in frozen]

    def build(program: Program) -> Model:
        return Model(FixedSource("the graph", program), options)

    # Dynamo shares one graph among all modules of a kind, so frozen weights pick the model.
    @functools.lru_cache(maxsize=limits.MAX_TRACES)
    def model_for(*weights: torch.Tensor) -> Model:
        pairs = zip(frozen, weights, strict=True)
        copies = {segment.inputs[n]: np.array(to_host(weight), order="C") for n, weight in pairs}
        return build(segment.translate(copies))

    shared = None if frozen else functools.cache(lambda: build(segment.program))
    is_bare, has_seed = len(segment.orders) == 1, segment.has_seed

    def compiled(*values: Any) -> Sequence[Any]:
        if written and _overlap(values, written):
            return segment.run_in_pytorch(values)
        model = shared() if shared else model_for(*[values[position] for position in frozen])
        arrays = [convert(values[position]) for position, convert in live]
        results = model(*arrays, fresh_seed()) if has_seed else model(*arrays)
        for position in written:
            torch.autograd.graph.increment_version(values[position])
        return [
            to_torch(result) if isinstance(result, np.ndarray) else result
            for result in ((results,) if is_bare else results)
        ]

    return compiled


def _converter(node: Node) -> Callable[[Any], Array]:
    recorded = node.meta["val"]
    if not isinstance(recorded, torch.Tensor):
        return np.array
    if recorded.is_cuda:
        return lambda tensor: tensor
    if not node.meta.get("is_weight") or not all(type(size) is int for size in recorded.shape):
        return to_numpy
    # Dynamo guards a weight's shape and strides, so its address says whether a view still holds.
    last: tuple[int, Array] = (-1, np.empty(0))

    def view_of(weight: torch.Tensor) -> Array:
        nonlocal last
        if (known := last)[0] != weight.data_ptr():
            known = last = weight.data_ptr(), to_numpy(weight)
        return known[1]

    return view_of


def _overlap(values: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether an input that changes shares its storage with another. A program assumes not."""
    storages = [v.untyped_storage().data_ptr() if torch.is_tensor(v) else None for v in values]
    return any(storages.count(storages[position]) > 1 for position in written)
