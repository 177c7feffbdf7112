"""Large constants live in unnamed files, and take memory only while something reads them.

A back end keeps weights in a layout of its own. The graph's copy is needed again only to save,
explain or export the model. Each array has its own file, which goes when the array does.
"""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from partita.dtypes import Array

LARGE = 1 << 18
"""Bytes. A smaller array stays in memory."""

_BLOCK = 1 << 23  # Bytes that are read between two rests.
_MAP_FAILED = ctypes.c_void_p(-1).value

# Python's own `mmap` keeps a descriptor open for each mapping, and a model has hundreds.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

_mappings: dict[int, weakref.ref[Any]] = {}
_digests: dict[int, str] = {}


class _Mapping:
    """The base of a stowed array."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}
        _mappings[address] = weakref.ref(self)
        weakref.finalize(self, _unmap, address, size).atexit = False


def _unmap(address: int, size: int) -> None:
    del _mappings[address]
    _libc.munmap(address, size)


def bytes_of(array: Array) -> Array:
    """The elements in row-major order, as bytes. It is a view if they already lie so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def aligned_zeros(size: int, alignment: int) -> Array:
    """Bytes in ordinary memory, whose address is a multiple of `alignment`."""
    memory = np.zeros(size + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


def stow(array: Array) -> Array:
    """An equal array that nothing may write: `array` itself if it is small, or there is no room."""
    if array.nbytes < LARGE or 0 in array.strides or array.dtype.hasobject or _mapping_of(array):
        return array
    stowed = _stowed([bytes_of(array).data], array.nbytes)
    return array if stowed is None else stowed.view(array.dtype).reshape(array.shape)


def read(file: BinaryIO, start: int, size: int) -> Array:
    """A copy of some of a file's bytes, stowed without ever being in memory all at once."""

    def blocks() -> Iterator[bytes]:
        file.seek(start)
        for done in range(0, size, LARGE):
            if len(block := file.read(wanted := min(LARGE, size - done))) < wanted:
                raise EOFError("it ends too soon")
            yield block

    stowed = _stowed(blocks(), size) if size >= LARGE else None
    return np.frombuffer(bytearray().join(blocks()), np.uint8) if stowed is None else stowed


def _stowed(blocks: Iterable[Any], size: int) -> Array | None:
    """The files are in TMPDIR, or else in /var/tmp, because /tmp is often memory itself."""
    try:
        with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as file:
            file.writelines(blocks)
            file.flush()
            access = mmap.PROT_READ | mmap.PROT_WRITE  # PyTorch has no read-only tensors.
            address = _libc.mmap(None, size, access, mmap.MAP_SHARED, file.fileno(), 0)
    except OSError:
        return None
    return None if address == _MAP_FAILED else np.asarray(_Mapping(address, size))


def snapshot(array: Array) -> Array:
    """A row-major copy, which is stowed if it can be."""
    stowed = stow(array)
    return np.array(array, order="C") if stowed is array else stowed


def _mapping_of(array: Any) -> _Mapping | None:
    while array is not None and not isinstance(array, _Mapping):
        array = getattr(array, "base", None)
    return array


def rest(*arrays: Array | None) -> None:
    """Gives back the memory that reading stowed arrays, or views of them, has taken."""
    for mapping in filter(None, map(_mapping_of, arrays)):
        forget_pages(mapping.address, mapping.size)


def forget_pages(address: int, size: int) -> None:
    """For memory that a file holds, from which each page comes back when it is next read."""
    _libc.madvise(address, size, mmap.MADV_DONTNEED)


def rest_all() -> None:
    """As `rest`, for every stowed array. Pages that a model reads come back when it does."""
    for mapping in _mappings.copy().values():
        rest(mapping())


def digest(constant: Array) -> str:
    """The SHA-256 of the bytes of an array that nothing writes any more."""
    if (known := _digests.get(id(constant))) is None:
        contents, hashed = bytes_of(constant), hashlib.sha256()
        for start in range(0, contents.size, _BLOCK):
            hashed.update(contents[start : start + _BLOCK].data)
            rest(constant)
        known = _digests[id(constant)] = hashed.hexdigest()
        weakref.finalize(constant, _digests.pop, id(constant), None).atexit = False
    return known
