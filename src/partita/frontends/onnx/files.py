"""Reading a model and its external data, and saying what is wrong with a damaged one."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper
from onnx.checker import ValidationError

from partita.dtypes import Array
from partita.errors import ArgumentError, FormatError
from partita.frontends.onnx.document import Document
from partita.frontends.onnx.parsing import Parser
from partita.stowage import stow

Readable = str | os.PathLike[str] | bytes | onnx.ModelProto

_LARGEST_MESSAGE = 2**31
_READERS = 2  # Copying weights lets go of the GIL. Each reader holds one in memory.
_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "a Git LFS pointer, not the data itself; run `git lfs pull` to fetch it"
_OTHER_FORMATS = {
    _LFS_POINTER: _LFS_ADVICE,
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint, not an ONNX model",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"GGUF": "a GGUF file, not an ONNX model",
    b"<!DOCTYPE": "a web page, not an ONNX model; the download may have failed",
    b"<!doctype": "a web page, not an ONNX model; the download may have failed",
}


def read(model: Readable) -> Document:
    path = None
    if isinstance(model, onnx.ModelProto):
        name, proto = "the ONNX model", model
    elif isinstance(model, bytes):
        name, proto = "the ONNX model", _decode("the ONNX model", model)
    elif not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"expected a path, bytes or a ModelProto, not {type(model).__name__}")
    else:
        path = Path(model)
        name, proto = path.name, _decode(str(path), _contents(path))
    for part, is_there in (("graph", proto.HasField("graph")), ("opset", proto.opset_import)):
        if not is_there:
            raise FormatError(f"{name} has no {part}: it is truncated, or not an ONNX model")
    with ThreadPoolExecutor(_READERS) as readers:
        read_tensor = partial(_tensor, cache(partial(_data_file, path)))
        return Parser(read_tensor, readers.map).document(name, proto)


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _LARGEST_MESSAGE:
                raise FormatError(f"{path} is not an ONNX model: those hold at most 2 GiB")
            return file.read(os.fstat(file.fileno()).st_size)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


def _decode(name: str, contents: bytes) -> onnx.ModelProto:
    if not contents:
        raise FormatError(f"{name} is empty")
    for start, kind in _OTHER_FORMATS.items():
        if contents.startswith(start):
            raise FormatError(f"{name} is {kind}")
    try:
        return onnx.load_model_from_string(contents)
    except DecodeError:
        raise FormatError(
            f"{name} is truncated or damaged, or not an ONNX model: "
            f"its {len(contents):,} bytes cannot be decoded"
        ) from None


def _tensor(data_file: Callable[[str], Path], tensor: onnx.TensorProto) -> Array:
    subject, folder = f'the tensor "{tensor.name}"', ""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            file = data_file(location)
        except FormatError as error:
            raise FormatError(f"{subject} is stored in {error}") from None
        subject, folder = f'{subject} in the data file "{location}"', str(file.parent)
        tensor = onnx.TensorProto(
            name=tensor.name,
            dims=tensor.dims,
            data_type=tensor.data_type,
            data_location=tensor.data_location,
        )
        for key in ("offset", "length"):
            if key in entries:
                tensor.external_data.add(key=key, value=entries[key])
        tensor.external_data.add(key="location", value=file.name)
    try:
        if any(size < 0 for size in tensor.dims):
            raise ValueError(f"its shape is {tuple(tensor.dims)}")
        return stow(numpy_helper.to_array(tensor, folder))
    except KeyError:
        raise FormatError(f"{subject} has the unknown element type {tensor.data_type}") from None
    except (ValueError, TypeError, OSError, ValidationError) as error:
        raise FormatError(f"{subject} is truncated or damaged: {error}") from None


def _data_file(model: Path | None, location: str) -> Path:
    """The file that `location` names, with links resolved. It must lie in the model's folder."""
    stored = f'the data file "{location}"'
    if model is None:
        raise FormatError(f"{stored}; pass the model's path, so that it can be found")
    try:
        file = (model.parent / location).resolve()
        # A download cache links the model and its data to files that lie together elsewhere.
        folders = model.parent.resolve(), model.resolve().parent
        if Path(location).is_absolute() or not any(map(file.is_relative_to, folders)):
            raise FormatError(f"{stored}, which is outside the model's folder")
        if not file.is_file():
            raise FormatError(f"{stored}, which is missing from {model.parent}")
        with file.open("rb") as opened:
            is_pointer = opened.read(len(_LFS_POINTER)) == _LFS_POINTER
    except FormatError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"{stored}, which cannot be read: {error}") from None
    if is_pointer:
        raise FormatError(f"{stored}, which is {_LFS_ADVICE}")
    return file
