"""Finds and calls the rule for an ATen operator.

A rule's key is an operator's name, or `name.overload` for one overload, after its namespace unless
that is ATen. It takes the operator's arguments in their order, with the positional defaults filled
in. One that has a keyword parameter named `site` is also given the `Site`. An in-place operator
uses its twin's rule.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from partita import trees
from partita.dtypes import BY_NAME
from partita.errors import UnsupportedError
from partita.frontends.pytorch import (
    derived_rules,
    layer_rules,
    memory,
    tensor_rules,
    transformer_rules,
)
from partita.frontends.pytorch.site import Site

RULES: dict[str, Callable[..., Any]] = (
    tensor_rules.RULES | layer_rules.RULES | derived_rules.RULES | transformer_rules.RULES
)

_UNPREFIXED = ("aten", "partita")
_NO_EFFECT_ON_VALUES = {"device", "layout", "memory_format", "non_blocking", "pin_memory"}
_NO_EFFECT_ON_VALUES |= {"implicit", "requires_grad", "sparse_grad"}
_DTYPES = {getattr(torch, name) for name in BY_NAME}


def is_ordinary(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    is_dense = is_dense and not is_traceable_wrapper_subclass(tensor)
    return is_dense and tensor.device.type in ("cpu", "cuda") and tensor.dtype in _DTYPES


def require_ordinary(recorded: Any) -> None:
    for tensor in trees.leaves(recorded):
        if isinstance(tensor, torch.Tensor) and not is_ordinary(tensor):
            kind = type(tensor).__name__ if is_traceable_wrapper_subclass(tensor) else "tensor"
            place = f"with layout {tensor.layout} on {tensor.device}"
            raise UnsupportedError(f"it works on a {tensor.dtype} {kind} {place}")


def _changes_first_operand(target: Any) -> bool:
    return memory.writes_in_place(target) or torch.Tag.inplace_view in target.tags


def _twin_name(target: Any) -> str:
    """`add` for `add_`, and `__and__` for `__iand__`."""
    name: str = target._opname
    return re.sub(r"^__i|(?<!_)_$", lambda found: "__" * (found[0] == "__i"), name)


def functional(target: Any) -> Any:
    """The operator that returns what an in-place one writes. Any other is returned as it is."""
    if not _changes_first_operand(target):
        return target
    twins = getattr(getattr(torch.ops, target.namespace), _twin_name(target), None)
    return getattr(twins, target._overloadname, target)


@functools.cache
def find(target: Any) -> Callable[[Site, Any, Any], Any] | None:
    if not isinstance(target, torch._ops.OpOverload):
        return None
    names = [target._opname]
    if _changes_first_operand(target):
        names.append(_twin_name(target))
    elif target._schema.is_mutable:
        return None
    prefix = "" if target.namespace in _UNPREFIXED else f"{target.namespace}."
    keys = [prefix + key for name in names for key in (f"{name}.{target._overloadname}", name)]
    if (rule := next((RULES[key] for key in keys if key in RULES), None)) is None:
        return None
    parameters = inspect.signature(rule).parameters
    positional = [argument for argument in target._schema.arguments if not argument.kwarg_only]
    if target._overloadname == "dtype" and positional[-1].name == "out_dtype":
        return None  # A product whose result is wider than its operands.

    def call(site: Site, args: Any, kwargs: Any) -> Any:
        named = dict(kwargs)
        rest = [named.pop(a.name, a.default_value) for a in positional[len(args) :]]
        named = {
            name: value
            for name, value in named.items()
            if value is not None and name not in _NO_EFFECT_ON_VALUES
        }
        extras = {"site": site, "builder": site.builder}
        return rule(*args, *rest, **named, **{k: v for k, v in extras.items() if k in parameters})

    return call
