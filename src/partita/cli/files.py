"""Inputs from the command line and from files, and outputs to files."""

from __future__ import annotations

import json
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from partita.dtypes import BFLOAT16, FLOAT32, Array
from partita.errors import ArgumentError, FormatError
from partita.explain.wording import counted
from partita.runtime.files import replacing

OUTPUT_SUFFIXES = (".npy", ".npz", ".safetensors")

Contents = list[tuple[str | None, Any]]
"""A file's values, each with its name if it has one."""


def _from_numpy(path: Path) -> Contents:
    with path.open("rb") as file:
        if isinstance(loaded := np.load(file, allow_pickle=False), np.ndarray):
            return [(None, loaded)]
        unnamed = loaded.files == [f"arr_{n}" for n in range(len(loaded.files))]
        return [(None if unnamed else name, np.asarray(loaded[name])) for name in loaded.files]


class _Members(list[tuple[str | None, Any]]):
    """A JSON object. A dict would hide a name that stands twice."""


def _from_json(path: Path) -> Contents:
    value = json.loads(path.read_bytes(), object_pairs_hook=_Members)
    return value if isinstance(value, _Members) else [(None, value)]


_READERS: dict[str, Callable[[Path], Contents]] = {
    ".npy": _from_numpy,
    ".npz": _from_numpy,
    ".safetensors": lambda path: list(safetensors.numpy.load_file(path).items()),
    ".json": _from_json,
}


def _read(path: Path) -> Contents:
    if path.stat().st_size == 0:
        raise FormatError(f"{path} is empty")
    try:
        return _READERS[path.suffix.lower()](path)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Each reader has errors of its own, and so have zip and zlib.
        cause = "it is of another format, or pickled" if "pickle" in str(error) else error
        raise FormatError(f"{path} is not a valid {path.suffix} file: {cause}") from None


class Inputs:
    """The values that the command's arguments give, by input name, and the files they came from."""

    def __init__(self, arguments: Sequence[str], names: Sequence[str]) -> None:
        self.values: dict[str, Any] = {}
        self.paths: list[Path] = []
        self._names, self._takes = names, f"the model takes {', '.join(map(repr, names)) or 'none'}"
        unnamed = []
        for name, value in (pair for argument in arguments for pair in self._contents(argument)):
            if name is None:
                unnamed.append(value)
            elif name in self.values:
                raise ArgumentError(f'input "{name}" is given twice')
            else:
                self.values[name] = value
        remaining = [name for name in names if name not in self.values]
        if len(unnamed) > len(remaining):
            count = counted(len(self.values) + len(unnamed), "input")
            raise ArgumentError(f"got {count}, but {self._takes}")
        self.values.update(zip(remaining, unnamed, strict=False))

    def _contents(self, argument: str) -> Iterator[tuple[str | None, Any]]:
        name = max((n for n in self._names if argument.startswith(f"{n}=")), key=len, default=None)
        text = argument if name is None else argument.removeprefix(f"{name}=")
        if name is None and "=" in text and not os.path.exists(text):
            raise ArgumentError(f"there is no input {text.partition('=')[0]!r}; {self._takes}")
        path = Path(os.path.expanduser(text))
        if path.suffix.lower() not in _READERS:
            yield name, _literal(text)
            return
        self.paths.append(path)
        contents = _read(path)
        if name is not None:
            yield name, _only(contents, name, path)
        elif len(contents) == 1 and (contents[0][0] is None or len(self._names) == 1):
            yield path.stem if path.stem in self._names else None, contents[0][1]
        else:
            if unused := [repr(own) for own, _ in contents if own and own not in self._names]:
                if len(unused) == len(contents):
                    raise ArgumentError(f"{path} holds {', '.join(unused):.200}, but {self._takes}")
                warnings.warn(f"{path}: the model has no input {', '.join(unused)}", stacklevel=1)
            yield from ((own, value) for own, value in contents if not own or own in self._names)


def _only(contents: Contents, name: str, path: Path) -> Any:
    values = [value for own, value in contents if own == name or len(contents) == 1]
    if len(values) != 1:
        raise ArgumentError(f'{path} holds {len(contents)} arrays, and not one named "{name}"')
    return values[0]


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ArgumentError(
            f"{text!r:.80} is not a JSON number or list, and does not end in {', '.join(_READERS)}"
        ) from None


def require_writable(path: Path, suffixes: Sequence[str], sources: Sequence[Path]) -> None:
    """Refuses before the work what would fail after it, or would overwrite what it reads."""
    if path.suffix.lower() not in suffixes:
        raise ArgumentError(f"{path} must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is not a regular file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise ArgumentError(f"writing {path} would overwrite what is being read")


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy" and len(arrays) != 1:
        raise ArgumentError(f"{path} cannot hold {len(arrays)} outputs; use .npz or .safetensors")
    with replacing(path) as draft:
        if suffix == ".safetensors":
            dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            try:
                safetensors.numpy.save_file(dense, draft)
            except safetensors.SafetensorError as error:
                raise OSError(0, str(error), path) from None
        elif suffix == ".npy":
            with draft.open("wb") as file:
                _write_array(file, *arrays.values())
        else:  # `np.savez` would mistake an output named "file" for its own argument.
            with zipfile.ZipFile(draft, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_array(member, array)


def _write_array(file: Any, array: Array) -> None:
    """NumPy's format has no bfloat16, and float32 holds each of its values."""
    np.save(file, array.astype(FLOAT32) if array.dtype == BFLOAT16 else array, allow_pickle=False)
