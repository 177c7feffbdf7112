"""A `.partita` file: a safetensors file whose metadata describes the model."""

from __future__ import annotations

import os
import re
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from partita import stowage
from partita.dtypes import BY_NAME, Array
from partita.errors import FileError, FormatError
from partita.runtime.files import replacing
from partita.saving.package import Package, require_version

_FORMAT = "partita"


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
        with safe_open(path, "numpy", backend="pread") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != _FORMAT:
                raise FormatError(f"{path} is a safetensors file, but not a saved Partita model")
            if not re.fullmatch("[1-9][0-9]{0,8}", version := metadata.get("version", "")):
                raise FormatError(f"{path} is damaged: its format version is {version!r:.60}")
            require_version(int(version), str(path))
            tensors = {name: _stowed(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except FormatError:
        raise
    except (SafetensorError, OSError, ValueError, TypeError, AttributeError) as error:
        raise FormatError(f"{path} is truncated or damaged: {error}") from None
    package = Package(int(version), metadata.get("model", ""), tensors)
    if package.checksum() != metadata.get("sha256"):
        raise FormatError(f"{path} is damaged, or was changed after saving: its checksum is wrong")
    return package


def _stowed(tensor: Array) -> Array:
    if tensor.dtype.name not in BY_NAME:
        raise ValueError(f"a tensor has the dtype {tensor.dtype}")
    return stowage.stow(tensor)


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
