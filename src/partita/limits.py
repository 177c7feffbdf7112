"""The limits that docs/limits.md states. Each is far above what real models need."""

from partita.errors import LimitError

MAX_RANK = 32
"""Axes of one tensor."""

MAX_STEPS = 1_000_000
"""Operators and checks in one graph."""

MAX_NESTING = 32
"""Loops and branches inside one another, and likewise tuples, lists and dicts."""

MAX_SIZE_DEPTH = 100
"""Operations inside one another in the formula of one size."""

MAX_SIZE_TERMS = 10_000
"""Terms that multiplying two sizes out may make."""

MAX_SIZE_DEGREE = 64
"""Factors in one term of a size."""

MAX_FOLDED = 1 << 16
"""Elements that constant folding may make, beyond those that the operands already hold."""

MAX_TRACES = 64
"""Compilations that one model keeps. The least recently used is dropped."""

MAX_PIECES = 1_000_000
"""Pieces of one cut."""

MAX_TRACED_PIECES = 100_000
"""Pieces that Python takes one by one while tracing. `map` and `fold` do not."""


def require_64_bits(size: int) -> int:
    if not -(2**63) <= size < 2**63:
        raise LimitError(f"the size {size} does not fit in 64 bits")
    return size
