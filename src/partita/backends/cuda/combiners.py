"""The functions that `tl.reduce` and `tl.associative_scan` combine with. Triton compiles them."""

from typing import Any

import triton.language as tl


def add(x, other):  # type: ignore[no-untyped-def]
    return x + other


def mul(x, other):  # type: ignore[no-untyped-def]
    return x * other


def minimum(x, other):  # type: ignore[no-untyped-def]
    return tl.minimum(x, other, propagate_nan=tl.PropagateNan.ALL)


def maximum(x, other):  # type: ignore[no-untyped-def]
    return tl.maximum(x, other, propagate_nan=tl.PropagateNan.ALL)


BY_NAME: dict[str, Any] = {function.__name__: function for function in (add, mul, minimum, maximum)}
