"""A model as data: what a file holds, and what a pickle does."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partita import limits, stowage
from partita.dtypes import BOOL, Array
from partita.errors import Error, FormatError, UnsupportedError
from partita.runtime.program import Program
from partita.saving.fields import expect
from partita.saving.reading import read_program
from partita.saving.source import SavedSource
from partita.saving.writing import Tensors, write_program

VERSION = 1
"""Of the format. It rises when a file could hold something that older releases cannot read."""

# What Python raises when a description has the wrong form: a missing key, a list for a number...
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Package:
    """`description` is JSON, and names `tensors`."""

    version: int
    description: str
    tensors: Mapping[str, Array]

    @staticmethod
    def of(name: str, programs: Sequence[Program]) -> Package:
        tensors = Tensors()
        try:
            written = [write_program(program, tensors) for program in programs]
        except UnsupportedError as error:
            raise UnsupportedError(f"{name} cannot be saved: {error}") from None
        description = json.dumps({"name": name, "programs": written}, separators=(",", ":"))
        return Package(VERSION, description, tensors.arrays)

    def checksum(self) -> str:
        lines = [self.description] + [
            f"{name} {array.dtype.name} {','.join(map(str, array.shape))} {stowage.digest(array)}"
            for name, array in sorted(self.tensors.items())
        ]
        return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()

    def source(self, subject: str) -> SavedSource:
        """The model, verified. `subject` is what errors call it."""
        require_version(self.version, subject)
        try:
            for array in self.tensors.values():
                if array.dtype == BOOL and array.view(np.uint8).max(initial=0) > 1:
                    raise FormatError("a bool is neither 0 nor 1")
            record, state = json.loads(self.description), dict[str, Array]()
            if not 0 < len(expect(record["programs"], list)) <= limits.MAX_TRACES:
                raise FormatError(f"it has {len(record['programs'])} programs")
            programs = [read_program(own, self.tensors, state) for own in record["programs"]]
            return SavedSource(expect(record["name"], str), programs)
        except (Error, *_MALFORMED) as error:
            cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise FormatError(f"{subject} does not hold a valid model: {cause}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy pickles only its own dtypes without a copy, so each tensor travels as bytes.
        tensors = {n: (stowage.bytes_of(x), x.dtype, x.shape) for n, x in self.tensors.items()}
        return _unpickled, (self.version, self.description, tensors)


def _unpickled(version: int, description: str, tensors: Mapping[str, Any]) -> Package:
    arrays = {
        name: stowage.snapshot(contents.view(dtype).reshape(shape))
        for name, (contents, dtype, shape) in tensors.items()
    }
    return Package(version, description, arrays)


def require_version(version: int, subject: str) -> None:
    if version > VERSION:
        raise FormatError(
            f"{subject} is in version {version} of the format, and this Partita reads up to "
            f"version {VERSION}; upgrade Partita"
        )
