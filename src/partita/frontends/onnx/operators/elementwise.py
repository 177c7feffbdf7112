"""Operators that work on each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from partita import ops
from partita.dtypes import FLOAT64, is_float, promote
from partita.frontends.onnx.node import Node, translates
from partita.frontends.onnx.values import dense
from partita.ops.arithmetic import any_true, in_float32
from partita.ops.primitives import Bitcast
from partita.ops.promotion import cast, expanded
from partita.ops.tensor import Tensor
from partita.sym import all_of, negate

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor IsNaN Log1p Mul "
    "Neg Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Sub Tan Tanh Where Softplus Softsign Mish "
    "HardSwish"
)
_RENAMED = {
    "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Not": "logical_not",
    "BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "bitwise_not", "Equal": "eq", "Less": "lt", "LessOrEqual": "le",
    "Greater": "gt", "GreaterOrEqual": "ge",
}  # fmt: skip
_DIRECT = {name: name.lower() for name in _SAME_NAME.split()} | _RENAMED


@translates(*_DIRECT)
def _direct(node: Node, *operands: Tensor) -> Any:
    return getattr(ops, _DIRECT[node.definition.operator])(*operands)


@translates("Identity")
def _identity(node: Node) -> Any:
    return (node.inputs[0],)


@translates("Cast")
def _cast(node: Node, x: Tensor) -> Tensor:
    return cast(x, node.dtype("to"))


@translates("CastLike")
def _cast_like(node: Node, x: Tensor) -> Tensor:
    return cast(x, dense(node.inputs[1]).dtype)


@translates("BitCast")
def _bit_cast(node: Node, x: Tensor) -> Tensor:
    dtype = node.dtype("to")
    if "b" in (dtype.kind, x.dtype.kind) and dtype.itemsize == x.dtype.itemsize:
        return cast(x, dtype)
    return x.apply(Bitcast(dtype))


@translates("Erf")
def _erf(node: Node, x: Tensor) -> Tensor:
    return cast(ops.erf(x), x.dtype)


@translates("Div")
def _div(node: Node, x: Tensor, other: Tensor) -> Tensor:
    return ops.div(x, other, rounding_mode=None if is_float(x.dtype) else "trunc")


@translates("Mod")
def _mod(node: Node, x: Tensor, other: Tensor) -> Tensor:
    if node["fmod"]:
        return ops.fmod(x, other)
    rest = ops.remainder(x, other)
    if not is_float(x.dtype):
        return rest
    return ops.where(rest == 0, cast(ops.where(other < 0, -0.0, 0.0), x.dtype), rest)


@translates("Pow")
def _pow(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    common = promote(x.dtype, exponent.dtype) if is_float(x.dtype) else x.dtype
    if is_float(exponent.dtype) and not is_float(x.dtype):
        common = FLOAT64
    return cast(ops.pow(cast(x, common), cast(exponent, common)), x.dtype)


@translates("Sign")
def _sign(node: Node, x: Tensor) -> Tensor:
    return ops.where(ops.isnan(x), x, ops.sign(x))


@translates("BitShift")
def _bit_shift(node: Node, x: Tensor, amount: Tensor) -> Tensor:
    return x << amount if node.choice("direction", ("LEFT", "RIGHT")) == "LEFT" else x >> amount


@translates("IsInf")
def _is_inf(node: Node, x: Tensor) -> Any:
    positive = (x == math.inf) & bool(node["detect_positive"])
    return positive | (x == -math.inf) & bool(node["detect_negative"])


_FOLDS: dict[str, Callable[..., Tensor]] = {"Min": ops.minimum, "Max": ops.maximum, "Sum": ops.add}


@translates(*_FOLDS)
def _fold(node: Node, *operands: Tensor) -> Tensor:
    return functools.reduce(_FOLDS[node.definition.operator], operands)


@translates("Mean")
def _mean(node: Node, *operands: Tensor) -> Tensor:
    return functools.reduce(ops.add, operands) / len(operands)


@translates("Clip")
def _clip(node: Node, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    given = {"min": low, "max": high}
    bounds = [node.get(name) if t is None else ops.reshape(t, ()) for name, t in given.items()]
    return x if all(bound is None for bound in bounds) else ops.clamp(x, *bounds)


@translates("Gelu")
def _gelu(node: Node, x: Tensor) -> Tensor:
    return ops.gelu(x, node.choice("approximate", ("none", "tanh")))


@translates("LeakyRelu")
def _leaky_relu(node: Node, x: Tensor) -> Tensor:
    return ops.where(x < 0, x * node["alpha"], x)


@translates("PRelu")
def _prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x < 0, x * expanded(slope, x.sizes), x)


@translates("Elu")
def _elu(node: Node, x: Tensor) -> Tensor:
    return ops.elu(x, node["alpha"])


@translates("Selu")
def _selu(node: Node, x: Tensor) -> Tensor:
    return in_float32(lambda wide: ops.elu(wide, node["alpha"]) * node["gamma"])(x)


@translates("Celu")
def _celu(node: Node, x: Tensor) -> Tensor:
    return ops.celu(x, node["alpha"])


@translates("Dropout", note="Inference only")
def _dropout(node: Node, x: Tensor, ratio: Tensor | None, training: Tensor | None) -> Any:
    if training is not None:
        drops = all_of(node.condition(training), ratio is None or any_true(ratio != 0))
        node.refuse_unless(negate(drops), "in training mode")
    if not node.gives(1):
        return x
    return x, ops.ones_like(x, dtype="bool" if node.version >= 10 else None)


@translates("ai.onnx.ml.Binarizer")
def _binarizer(node: Node, x: Tensor) -> Tensor:
    return cast(x > node["threshold"], x.dtype)
