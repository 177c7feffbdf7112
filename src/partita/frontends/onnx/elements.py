"""ONNX's element types."""

from __future__ import annotations

from onnx import TensorProto, helper

from partita.dtypes import BY_NAME, DType
from partita.errors import UnsupportedError
from partita.frontends.onnx.document import ValueType

CODES: dict[DType, int] = {d: helper.np_dtype_to_tensor_dtype(d) for d in BY_NAME.values()}
DTYPES = {code: dtype for dtype, code in CODES.items()}


def element_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"the element type {element_name(code)} is not supported")
    return DTYPES[code]


def type_name(type: ValueType) -> str:
    """The type as ONNX's schemas and ONNX Runtime write it, such as `seq(tensor(float))`."""
    return f"{type.kind}({type_name(type.item) if type.item else element_name(type.element)})"
