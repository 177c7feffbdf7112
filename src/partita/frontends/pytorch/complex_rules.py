"""Complex tensors inside a model, as pairs of real ones. Rotary embeddings are often written so."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from partita import ops, trees
from partita.errors import UnsupportedError
from partita.frontends.pytorch import table
from partita.frontends.pytorch.site import Site
from partita.ops.tensor import Tensor

# Each does the same to both parts of its first operand.
_PART_BY_PART = """
alias cat chunk clone contiguous detach expand flatten index index_select lift_fresh_copy narrow neg
permute repeat reshape resolve_conj select slice split split_with_sizes squeeze stack sum sym_size
transpose unbind unflatten unsqueeze view
"""


@dataclass(frozen=True, eq=False)
class Complex:
    real: Any
    imag: Any


def _is_complex(recorded: Any) -> bool:
    return isinstance(recorded, torch.Tensor) and recorded.is_complex()


def _parts(value: Any) -> tuple[Any, Any]:
    return (value.real, value.imag) if isinstance(value, Complex | complex) else (value, 0)


def _sum(x: Any, other: Any, alpha: Any = 1) -> Complex:
    (a, b), (c, d) = _parts(x), _parts(other if alpha == 1 else _product(other, alpha))
    return Complex(a + c, b + d)


def _product(x: Any, other: Any) -> Complex:
    (a, b), (c, d) = _parts(x), _parts(other)
    return Complex(a * c - b * d, a * d + b * c)


def _polar(length: Tensor, angle: Tensor) -> Complex:
    return Complex(length * ops.cos(angle), length * ops.sin(angle))


def _on_parts(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda x, *unused, **also_unused: function(*_parts(x))


RULES: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda x: Complex(x[..., 0], x[..., 1]),
    "view_as_real": _on_parts(lambda *parts: ops.stack(parts, -1)),
    "complex": Complex,
    "polar": _polar,
    "real": _on_parts(lambda real, imag: real),
    "imag": _on_parts(lambda real, imag: imag),
    "abs": _on_parts(ops.hypot),
    "angle": _on_parts(lambda real, imag: ops.atan2(imag, real)),
    "exp": _on_parts(lambda real, imag: _polar(ops.exp(real), imag)),
    "add": _sum,
    "sub": lambda x, other, alpha=1: _sum(x, other, -alpha),
    "mul": _product,
    **dict.fromkeys(("conj", "_conj"), _on_parts(lambda real, imag: Complex(real, -imag))),
    **dict.fromkeys(("to", "_to_copy", "type_as"), _on_parts(Complex)),
    "_assert_tensor_metadata": _on_parts(lambda real, imag: None),
}
NAMES = (*RULES, *_PART_BY_PART.split())


def applies(target: Any, recorded: Any) -> bool:
    """Whether one of these rules is for a node with these recorded operands and results."""
    is_known = target.namespace == "aten" and target._opname in NAMES
    return (
        is_known and not target._schema.is_mutable and any(map(_is_complex, trees.leaves(recorded)))
    )


def call(site: Site, args: Any, kwargs: Any) -> Any:
    target: Any = site.node.target
    name, recorded = target._opname, site.recorded
    if name not in RULES:
        return _part_by_part(site, args, kwargs)
    if not isinstance(result := RULES[name](*args, **kwargs), Complex):
        return result
    if not _is_complex(recorded):
        raise UnsupportedError("it makes complex numbers real")
    dtype = recorded.dtype.to_real()
    parts = (ops.to(part, dtype, builder=site.builder) for part in _parts(result))
    return Complex(*ops.broadcast_tensors(*parts))


def _part_by_part(site: Site, args: Any, kwargs: Any) -> Any:
    first, *rest = args
    rule = table.find(site.node.target)
    is_mixed = not all(isinstance(leaf, Complex) for leaf in trees.leaves(first))
    if rule is None or is_mixed or kwargs.get("dtype") is not None:
        raise UnsupportedError("it mixes complex numbers with others")
    if site.node.target is torch.ops.aten.view.dtype:
        raise UnsupportedError("it reads a tensor's bits as another dtype")
    real = rule(site, (trees.map_leaves(lambda x: x.real, first), *rest), kwargs)
    imag = rule(site, (trees.map_leaves(lambda x: x.imag, first), *rest), kwargs)
    if isinstance(real, list):
        return list(map(Complex, real, imag))
    return Complex(real, imag) if isinstance(real, Tensor) else real
