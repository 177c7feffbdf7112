"""The back end for NVIDIA GPUs: Triton kernels between calls of PyTorch's libraries."""

from __future__ import annotations

from partita.errors import UnsupportedError
from partita.graph import Graph
from partita.lower import lower
from partita.runtime.options import Options

try:
    from partita.backends.cuda import gpus
    from partita.backends.cuda.executable import Executable
    from partita.backends.cuda.rewrites import claims, restated
    from partita.backends.cuda.tensors import Tensors
except ModuleNotFoundError as error:
    if error.name not in ("torch", "triton"):
        raise
    raise UnsupportedError(
        f'device="cuda" needs {error.name}, which is not installed: pip install "partita[cuda]"'
    ) from None

__all__ = ["arrays", "claims", "compile"]

arrays = Tensors()


def compile(graph: Graph, options: Options) -> Executable:
    gpu = gpus.current()
    return Executable(lower(restated(graph)), gpu)
