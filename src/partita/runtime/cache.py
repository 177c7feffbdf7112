"""The code cache: what a back end has made of a graph, kept in the user's cache folder.

An entry is one file, which appears by a rename and ends in a checksum, so there are no locks.
Whatever goes wrong with the cache is a miss. Entries hold machine code, and so are trusted exactly
as far as the user's own files are.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import re
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import platformdirs

from partita import stowage
from partita.dtypes import Array
from partita.errors import ArgumentError
from partita.graph import Graph
from partita.runtime import fingerprint

T = TypeVar("T")

DEFAULT_MEGABYTES = 4096
MOST_ENTRIES = 2000

_ALIGNMENT = 64
_TRAILER = struct.Struct("<QQ")  # The pickle's length, and a CRC of the name and all the rest.
_OURS = re.compile(r"[0-9a-f]{64}\.(entry|\w+\.draft)")
_DRAFT_SECONDS = 3600  # An older draft belongs to a process that was killed.


def folder() -> Path | None:
    """Where the entries are, or None if the cache is off."""
    setting = os.environ.get("PARTITA_CACHE")
    if setting == "off":
        return None
    try:
        return Path(setting).expanduser() if setting else platformdirs.user_cache_path("partita")
    except RuntimeError:  # The user has no home, as may happen in a container.
        return None


def _capacity() -> int:
    setting = os.environ.get("PARTITA_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise ArgumentError(f"PARTITA_CACHE_MB must be a whole number, not {setting!r}")
    return int(setting) << 20


def fetch(make: Callable[[], T], settings: object, graph: Graph | None = None) -> T:
    """What `make()` gives, which must pickle, and depend only on `graph` and `repr(settings)`."""
    if (place := folder()) is None:
        return make()
    capacity, program = _capacity(), fingerprint.GraphDigest(graph or Graph((), (), ()))
    path = None
    with suppress(OSError, pickle.UnpicklingError):
        if program.is_ours:
            key = f"{fingerprint.compiler()} {settings!a} {program.text}"
            if fingerprint.compiler_is_on_disk():
                path = place / f"{hashlib.sha256(key.encode()).hexdigest()}.entry"
                return _read(path, program.constants)  # type: ignore[no-any-return]
    made = make()
    with suppress(OSError):
        if path is not None and fingerprint.compiler_is_on_disk():
            _write(path, made, program.constants, capacity)
    return made


class _Packer(pickle.Pickler):
    """Keeps arrays out of the pickle. Each is one of the graph's constants, or goes in `block`."""

    def __init__(self, file: io.BytesIO, constants: Sequence[Array]) -> None:
        super().__init__(file)
        self.block: list[Array] = []
        self._size = 0
        self._constants = {_extent(x): n for n, x in enumerate(constants) if x.flags.c_contiguous}

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return None
        if value.flags.c_contiguous and (number := self._constants.get(_extent(value))) is not None:
            return number, 0, value.dtype, value.shape
        start, padding = self._size, np.zeros(-value.nbytes % _ALIGNMENT, np.uint8)
        self.block += [stowage.bytes_of(value), padding]
        self._size += value.nbytes + padding.size
        return None, start, value.dtype, value.shape


def _extent(array: Array) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def _write(path: Path, value: object, constants: Sequence[Array], capacity: int) -> None:
    packer = _Packer(pickled := io.BytesIO(), constants)
    packer.dump(value)
    pieces = [*packer.block, np.frombuffer(pickled.getvalue(), np.uint8)]
    if sum(piece.size for piece in pieces) + _TRAILER.size > capacity:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(".draft", f"{path.stem}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            checksum = zlib.crc32(f"{path.name} {pieces[-1].size}".encode())
            for piece in pieces:
                file.write(piece.data)
                checksum = zlib.crc32(piece.data, checksum)
                stowage.rest(piece)
            file.write(_TRAILER.pack(pieces[-1].size, checksum))
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _trim(path.parent, capacity)


def _read(path: Path, constants: Sequence[Array]) -> Any:
    """The entry is copied into memory, so that nothing depends on the file afterwards."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError("someone else could have written it")
        contents = stowage.aligned_zeros(status.st_size, _ALIGNMENT)
        if not _TRAILER.size <= file.readinto(contents.data) == contents.size:
            raise pickle.UnpicklingError("it is truncated")
    body = contents[: -_TRAILER.size]
    length, checksum = _TRAILER.unpack(contents[-_TRAILER.size :].data)
    if checksum != zlib.crc32(body.data, zlib.crc32(f"{path.name} {length}".encode())):
        raise pickle.UnpicklingError("it is damaged")
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(path)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: Any) -> Array:
            number, start, dtype, shape = place
            whole = body if number is None else stowage.bytes_of(constants[number])
            return np.require(np.ndarray(shape, dtype, whole, start), requirements=["A"])

    return Unpacker(io.BytesIO(body[body.size - length :].tobytes())).load()


def _files(place: Path) -> Iterator[tuple[float, int, Path]]:
    """When each file was last used, and its size. Files that are not ours are left alone."""
    for path in place.iterdir():
        with suppress(FileNotFoundError):  # Another process is trimming too.
            if _OURS.fullmatch(path.name):
                status = path.stat()
                yield status.st_mtime, status.st_size, path


def _trim(place: Path, capacity: int) -> None:
    """Drops the least recently used entries until the others fit."""
    total = 0
    for count, (used, size, path) in enumerate(sorted(_files(place), reverse=True), 1):
        total += size
        is_abandoned = path.suffix == ".draft" and used < time.time() - _DRAFT_SECONDS
        if total > capacity or count > MOST_ENTRIES or is_abandoned:
            path.unlink(missing_ok=True)
