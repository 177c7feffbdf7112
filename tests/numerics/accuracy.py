"""Measures how far each function of floats is from the truth, over its whole range.

python -m tests.numerics.accuracy           # the samples that the tests take, with more of them
python -m tests.numerics.accuracy exp erf   # every float32
"""

import math
import sys
from dataclasses import dataclass

import mpmath
import numpy as np
from scipy import special

import partita as pt

WIDER = {"float32": np.float64, "float64": np.longdouble}


def _by_mpmath(name):
    """For what NumPy lacks in long doubles."""

    def one(x):
        if not abs(x) < 100:
            return np.longdouble(getattr(math, name)(x))
        high = float(x)
        with mpmath.workprec(80):
            value = getattr(mpmath, name)(mpmath.mpf(high) + float(x - high))
            return np.longdouble(mpmath.nstr(value, 24)) if value else x

    slow = np.vectorize(one, otypes=[np.longdouble])
    return lambda x: getattr(special, name)(x) if x.dtype == np.float64 else slow(x)


_erf, _erfc = _by_mpmath("erf"), _by_mpmath("erfc")


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def _gelu_by_tanh(x):
    scale = np.sqrt(2 / np.arccos(x.dtype.type(-1)))
    return x * _sigmoid(2 * scale * (x + x.dtype.type("0.044715") * x**3))


@dataclass(frozen=True)
class Function:
    """Errors count in last places of the true value, or of `floor(x)` if that is greater."""

    truth: object
    floor: object = lambda x: 0
    ours: object = None
    operands: int = 1


def _underflowed(x):
    """Where exp(-x) overflows, PyTorch's formula gives 0 for a value that is nearly so."""
    info = np.finfo(np.float32 if x.dtype == np.float64 else np.float64)
    return np.where(x < np.log(info.smallest_normal), 1024 * info.smallest_normal / info.eps, 0)


_IN_NUMPY = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"  # noqa: E501
FUNCTIONS = {
    **{name: Function(getattr(np, name)) for name in _IN_NUMPY.split()},
    **{name: Function(getattr(np, name), operands=2) for name in ("pow", "atan2", "hypot")},
    "rsqrt": Function(lambda x: 1 / np.sqrt(x)),
    "erf": Function(_erf),
    "erfc": Function(_erfc, lambda x: 1),
    "sigmoid": Function(_sigmoid, _underflowed),
    "silu": Function(lambda x: x * _sigmoid(x), _underflowed),
    "mish": Function(lambda x: x * np.tanh(_softplus(x)), _underflowed),
    "softplus": Function(lambda x: np.where(x > 20, x, _softplus(x))),
    "logsigmoid": Function(lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))),
    "elu": Function(lambda x: np.where(x > 0, x, np.expm1(x))),
    "gelu": Function(lambda x: x / 2 * _erfc(-x / np.sqrt(x.dtype.type(2))), abs),
    "gelu_tanh": Function(_gelu_by_tanh, abs, lambda x: pt.gelu(x, "tanh")),
}


def compiled(name, dtype, device="cpu"):
    function = FUNCTIONS[name]
    specs = [pt.Spec(["n"], dtype)] * function.operands
    return pt.compile(lambda *x: (function.ours or getattr(pt, name))(*x), specs, device=device)


def samples(dtype, count, operands=1):
    """Floats of every size, more of the usual sizes, and those around each awkward point."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, info.max, math.inf]
    edges = np.array([*edges, math.nan, 2.0**info.nmant + 1], dtype)
    edges = np.concatenate([edges, -edges])
    limits = [info.max, info.smallest_normal, info.smallest_subnormal]
    points = [1, 20, 40, 2**20, *abs(np.log(limits)), np.log(info.max) + math.log(2)]
    points += [*(rng.integers(1, 2 ** rng.integers(1, 22, 100)) * math.pi / 2)]
    points = np.array(points, dtype)[:, None]
    with np.errstate(all="ignore"):
        values = np.concatenate(
            [
                rng.integers(256, size=count * info.bits // 8, dtype=np.uint8).view(dtype),
                *(rng.uniform(0, end, count) for end in (1, 6, 1.2 * np.log(info.max))),
                np.exp2(rng.uniform(-60, 60, count)),
                1 + rng.standard_normal(count) * np.exp2(-rng.uniform(0, 60, count)),
                (points + np.spacing(points) * np.arange(-3, 4, dtype=dtype)).ravel(),
            ],
            dtype=dtype,
        )
        values *= rng.choice(np.array([-1, 1], dtype), len(values))
    grids = np.meshgrid(*[edges] * operands)
    return [np.concatenate([grid.ravel(), rng.permutation(values)]) for grid in grids]


def errors(name, model, operands):
    """In last places. It is infinite where the kind of value, or the sign of a zero, is wrong."""
    function, ours = FUNCTIONS[name], model(*operands)
    info = np.finfo(ours.dtype)
    with np.errstate(all="ignore"):
        wide = [x.astype(WIDER[ours.dtype.name]) for x in operands]
        truth = function.truth(*wide)
        # Infinity stands for the power of two that follows the greatest float.
        beyond = np.ldexp(truth.dtype.type(1), info.maxexp)
        size = np.clip(np.maximum(abs(truth), function.floor(wide[0])), info.tiny, info.max)
        place = np.ldexp(truth.dtype.type(info.eps), np.frexp(size)[1] - 1)
        error = abs(ours.astype(truth.dtype).clip(-beyond, beyond) - truth.clip(-beyond, beyond))
        error = np.where(np.isnan(ours) & np.isnan(truth), 0, error / place)
        is_exact = (truth == 0) | np.isinf(truth)
    is_same = (ours == truth) & (np.signbit(ours) == np.signbit(truth))
    return np.where(np.isnan(error) | (is_exact & ~is_same), np.inf, error)


def _every_float32():
    for start in range(0, 2**32, 2**16):
        yield [np.arange(start, start + 2**16, dtype=np.uint32).view(np.float32)]


def _report(name, dtype, batches):
    model, worst = compiled(name, dtype), (0, [])
    for operands in batches:
        found = errors(name, model, operands)
        worst = max(worst, (float(found.max()), [float(x[found.argmax()]) for x in operands]))
    print(f"{name:11}{dtype} {worst[0]:5.2f} at", *worst[1], flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _report(name, "float32", _every_float32())
    for name, function in () if sys.argv[1:] else FUNCTIONS.items():
        for dtype in WIDER:
            is_slow = dtype == "float64" and name in ("erf", "erfc", "gelu")
            _report(name, dtype, [samples(dtype, 2000 if is_slow else 50_000, function.operands)])
