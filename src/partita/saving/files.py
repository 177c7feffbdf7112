"""A `.partita` file: a safetensors file whose metadata describes the model."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from partita import stowage
from partita.dtypes import BY_NAME, Array
from partita.errors import FileError, FormatError
from partita.runtime.files import replacing
from partita.saving.package import Package, require_version

_FORMAT = "partita"
_DTYPES = {re.sub("loat|(?<=u)int|nt", "", name).upper(): dtype for name, dtype in BY_NAME.items()}
"""By safetensors' names for them: BOOL, I8, U8, BF16, F32 and so on."""


def write(package: Package, path: Path) -> None:
    metadata = {
        "format": _FORMAT,
        "version": str(package.version),
        "sha256": package.checksum(),
        "model": package.description,
    }
    tensors = {name: np.asarray(array, order="C") for name, array in package.tensors.items()}
    try:
        with replacing(path) as draft:
            safetensors.numpy.save_file(tensors, draft, metadata)
    except (OSError, SafetensorError) as error:
        raise FileError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    finally:
        stowage.rest(*tensors.values())


def read(path: Path) -> Package:
    """The file's contents are copied, so that nothing depends on it afterwards."""
    _require_safetensors(path)
    try:
        with safe_open(path, "numpy", backend="pread") as header, path.open("rb") as file:
            metadata = header.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise FormatError(f"{path} is a safetensors file, but not a saved Partita model")
            if not re.fullmatch("[1-9][0-9]{0,8}", version := metadata.get("version", "")):
                raise FormatError(f"{path} is damaged: its format version is {version!r:.60}")
            require_version(int(version), str(path))
            tensors = dict(_tensors(header, file))
    except FormatError:
        raise
    except (SafetensorError, OSError, EOFError, ValueError) as error:
        raise FormatError(f"{path} is truncated or damaged: {error}") from None
    package = Package(int(version), metadata.get("model", ""), tensors)
    if package.checksum() != metadata.get("sha256"):
        raise FormatError(f"{path} is damaged, or was changed after saving: its checksum is wrong")
    return package


def _tensors(header: Any, file: BinaryIO) -> Iterator[tuple[str, Array]]:
    """The library has checked that the tensors follow the header, and each other, with no gaps."""
    start = 8 + int.from_bytes(file.read(8), "little")
    for name in header.offset_keys():
        entry = header.get_slice(name)
        if (dtype := _DTYPES.get(entry.get_dtype())) is None:
            raise ValueError(f"a tensor has the dtype {entry.get_dtype()}")
        size = math.prod(entry.get_shape()) * dtype.itemsize
        yield name, stowage.read(file, start, size).view(dtype).reshape(entry.get_shape())
        start += size


def _require_safetensors(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise FormatError(f"cannot read {path}: it is not a file")
        with path.open("rb") as file:
            start, size = file.read(64), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    if not size:
        raise FormatError(f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise FormatError(f"{path} is a Git LFS pointer; run `git lfs pull` to fetch the model")
    if size > 8 and start[8:9] != b"{":
        advice = "; pt.compile reads .onnx and .pt2 files" * (path.suffix in (".onnx", ".pt2"))
        raise FormatError(f"{path} is not a saved Partita model{advice}")
