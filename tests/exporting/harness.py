"""Builds caller.c against an exported model, and runs it here or under QEMU."""

import io
import math
import platform
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from partita.exporting import export

DTYPES = [None, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "bfloat16", "float32", "float64"]
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")

_TENSOR, _WORD = struct.Struct("<35q"), struct.Struct("<q")


@dataclass(frozen=True)
class Failure:
    status: int
    message: str


def build(source, folder, libraries=("model",), compiler="cc"):
    program, links = folder / "program", [f"-l{name}" for name in libraries]
    places = [f"-I{folder}", f"-L{folder}", "-Wl,-rpath,$ORIGIN"]
    command = [compiler, "-std=c11", *STRICT, source, "-o", program, *places, *links, "-pthread"]
    subprocess.run(command, check=True)
    return program


class Caller:
    def __init__(self, model, folder, target=None):
        self.files = export(model, folder, "model", target)
        self._outputs = int(self.files.header.read_text().split("MODEL_OUTPUTS ")[1].split()[0])
        is_foreign = target == "aarch64" != platform.machine()
        self.prefix = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] if is_foreign else []
        compiler = "aarch64-linux-gnu-gcc" if is_foreign else "cc"
        self._program = build(Path(__file__).with_name("caller.c"), folder, compiler=compiler)

    def run(self, calls, threads=1):
        """A list of outputs or a `Failure` for each call, or else the one `Failure` of loading."""
        request = b"".join(b"!" + b"".join(map(_packed, call)) for call in calls)
        command = [*self.prefix, self._program, self.files.weights, str(threads)]
        done = subprocess.run(command, input=request, capture_output=True, timeout=900)
        assert done.returncode == 0, done.stderr
        reply = io.BytesIO(done.stdout)
        return _failure(reply) or [
            _failure(reply) or [_unpacked(reply) for _ in range(self._outputs)] for _ in calls
        ]


def _packed(value):
    """A value is an array, or (dtype, shape) for a tensor with no data."""
    array = None if isinstance(value, tuple) else np.asarray(value)
    dtype, shape = value if array is None else (array.dtype.name, array.shape)
    contents = b"" if array is None else array.tobytes()
    head = _TENSOR.pack(0, DTYPES.index(dtype), len(shape), *shape, *[0] * (32 - len(shape)))
    return head + _WORD.pack(len(contents)) + contents


def _failure(reply):
    (status,) = _WORD.unpack(reply.read(_WORD.size))
    return Failure(status, reply.read(1024).split(b"\0")[0].decode()) if status else None


def _unpacked(reply):
    _, code, rank, *shape = _TENSOR.unpack(reply.read(_TENSOR.size))
    dtype, shape = np.dtype(DTYPES[code]), shape[:rank]
    return np.frombuffer(reply.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
