"""What eager PyTorch makes of a program, and how far rounding may move an answer from that."""

import functools
import math
import re
import warnings

import numpy as np
import torch
import torch.nn.functional as F

from tests.fuzz.program import NAME, evaluate

MOST_ELEMENTS = 300_000
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, AssertionError)
WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_ROUNDINGS = 8  # How many times the effect of one rounding per step an answer may be off.


class NoVerdictError(Exception):
    """PyTorch cannot say what this call should give."""


class TooLargeError(NoVerdictError):
    pass


class _Pieces(list):
    def map(self, function):
        return _Pieces(map(function, self))

    def fold(self, function, state):
        return functools.reduce(function, self, state)


def _through_numpy(function):
    """PyTorch has hardly any arithmetic on unsigned types beyond 8 bits."""

    def operator(x, other):
        return torch.from_numpy(np.asarray(function(x.numpy(), other.numpy())))

    return operator


class _Torch:
    """PyTorch under Partita's names and rules."""

    def __getattr__(self, name):
        return next(getattr(home, name) for home in (F, torch, torch.Tensor) if hasattr(home, name))

    def split(self, x, sizes, dim):
        if isinstance(sizes, torch.Tensor):
            sizes = sizes.tolist()
        return _Pieces(x.split(sizes, dim))

    def chunk(self, x, count, dim):
        return _Pieces(x.chunk(count, dim))

    def tensor_split(self, x, cuts, dim):
        return _Pieces(x.tensor_split(cuts, dim))

    def unbind(self, x, dim):
        return _Pieces(x.unbind(dim))

    def split_even(self, x, count, dim):
        return _Pieces(x.unflatten(dim, (count, x.size(dim) // count)).unbind(dim % x.ndim))

    group_norm = staticmethod(torch.group_norm)  # The functional one has a check for training.

    def slice_scatter(self, x, *others):
        return x.contiguous().slice_scatter(*others)  # It would keep an overlap of x's elements.

    def to(self, x, dtype):
        return x.to(getattr(torch, dtype))


class _Eager(_Torch):
    def __getattr__(self, name):
        own = super().__getattr__(name)
        if name not in _IN_NUMPY:
            return own
        other = _through_numpy(_IN_NUMPY[name])
        return lambda x, y: (other if x.dtype == y.dtype in WIDE_UNSIGNED else own)(x, y)

    def var(self, x, dim, correction):
        """PyTorch's takes one pass in float64, which drifts for inputs of that precision."""
        own = x.var(dim, correction=correction)
        if x.dtype != torch.float64:
            return own
        return (x - x.mean(dim, keepdim=True)).square().sum(dim) / (x.size(dim) - correction)

    def batch_norm(self, x, mean, *others):
        if x.size(1) != len(mean):  # PyTorch does not look at this for an empty tensor.
            raise ValueError("the channels differ")
        return F.batch_norm(x, mean, *others)

    def layer_norm(self, x, *others):
        wide = torch.promote_types(x.dtype, torch.float32)
        if (x.isfinite() & x.to(wide).square().isinf()).any():
            raise NoVerdictError  # PyTorch may give NaN, even for a row of equal numbers.
        return F.layer_norm(x, *others)

    def scaled_dot_product_attention(self, query, key, value, mask=None, **options):
        """With no values or no queries PyTorch looks at no shapes, so the formula decides."""
        if value.numel() and 0 not in query.shape[:-1]:
            return F.scaled_dot_product_attention(query, key, value, mask, **options)
        scores = query @ key.mT
        return torch.zeros_like((scores if mask is None else scores.add_(mask)) @ value)


_IN_NUMPY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum,
    "minimum": np.minimum, "lt": np.less, "ge": np.greater_equal, "bitwise_xor": np.bitwise_xor,
    "floor_divide": np.floor_divide, "remainder": np.remainder, "bitwise_or": np.bitwise_or,
}  # fmt: skip
EAGER, EXPORTED = _Eager(), _Torch()


def value_of(code, operands):
    """One step's tensor. A step that may be huge is tried first on tensors with no contents."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if (
            max(x.numel() or 4 * max(x.shape) ** 2 for x in operands.values()) > 4000
            and "lambda" not in code
        ):
            _refuse_if_huge(code, operands)
        result = evaluate(code, {"m": EAGER, **operands})
    if max(result.numel(), *result.shape, 0) > MOST_ELEMENTS:
        raise TooLargeError
    return result


def _refuse_if_huge(code, operands):
    try:
        with torch.device("meta"):
            empty = {name: x.to("meta") for name, x in operands.items()}
            size = evaluate(code, {"m": EXPORTED, **empty}).numel()
    except REFUSALS:
        return
    if size > MOST_ELEMENTS:
        raise TooLargeError


def _is_left_open(code, operands):
    """Where PyTorch's answer depends on which of its kernels it picks. See docs/promises.md."""
    is_finite = [not x.is_floating_point() or x.isfinite().all() for x in operands]
    return (
        (re.search("attention|softmax.*@", code) and not all(is_finite))
        or ("m.conv" in code and not all(is_finite[1:]))
        or ("m.conv2d" in code and not is_finite[0] and operands[0].isinf().any())
        or (re.search("pool|batch_norm|m.conv", code) and any(0 in x.shape[1:] for x in operands))
    )


def _partial_sums(code, operands, result):
    """How large the sums inside a fold may be, which are rounded before they cancel."""
    if ".fold(" not in code or not result.numel():
        return 0
    sizes = (x.double().nan_to_num(0, 0, 0).abs().sum() for x in operands.values())
    return max(sizes) / result.numel()


def expected(program, values, shake=None):
    """The results, or the error with which PyTorch refuses."""
    values = dict(values)
    for name, step in program.steps.items():
        rounded = shake if shake and step.rounds else lambda x, least=0: x
        operands = {name: rounded(values[name]) for name in NAME.findall(step.code)}
        if _is_left_open(step.code, list(operands.values())):
            raise NoVerdictError
        try:
            result = value_of(step.code, operands)
        except REFUSALS as error:
            if "allocate memory" in str(error):
                raise TooLargeError from error
            if re.search(
                "not implemented for|[Nn]on-empty|non-zero|0 dim batch|Only zero batch", str(error)
            ):
                raise NoVerdictError from error
            return error
        if step.rounds and result.is_floating_point():
            finite = result.nan_to_num(0, 0, 0).abs()
            if (finite > torch.finfo(result.dtype).max ** 0.9).any():
                raise NoVerdictError  # Whether it overflows depends on the order of the work.
        values[name] = rounded(result, _partial_sums(step.code, operands, result))
    return tuple(values[name] for name in program.results)


def _last_place(program, dtype):
    """A loop's body may round to 16 bits and still give a wider result."""
    is_lowered = (dtype == torch.float32 and "precision" in program.settings) or any(
        re.search("lambda.*float16'", step.code) for step in program.steps.values()
    )
    return torch.finfo(torch.bfloat16 if is_lowered else dtype).eps


def _shaker(program, seed):
    generator = torch.Generator().manual_seed(seed)

    def shake(x, least=0):
        if not x.is_floating_point():
            return x
        noise = torch.randn(x.shape, generator=generator, dtype=torch.float64)
        scale = x.double().nan_to_num(0, 0, 0).abs() + 0.25 + least
        return (x.double() + noise * scale * _last_place(program, x.dtype)).to(x.dtype)

    return shake


def difference(program, values, wanted, actual):
    """How `actual` differs from `wanted` by more than rounding, in words; or None."""
    shaken = functools.cache(
        lambda: [expected(program, values, _shaker(program, n)) for n in range(4)]
    )
    for number, (ours, theirs) in enumerate(zip(actual, wanted, strict=True)):
        name = program.results[number]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype} {[*ours.shape]}, not {theirs.dtype} {[*theirs.shape]}"
        wrong = ours != theirs
        if theirs.is_floating_point() and wrong.any():
            wrong = _beyond(ours, theirs, _ROUNDINGS * torch.finfo(theirs.dtype).eps / 2)
            if wrong.any():
                others = [each[number].double() for each in shaken()]
                if any((_kinds(x) != _kinds(theirs)).any() for x in others):
                    raise NoVerdictError  # As where a number that may round to 0 meets an infinity.
                spread = max((x - theirs.double()).nan_to_num(0, 0, 0).abs().max() for x in others)
                wrong = _beyond(ours, theirs, _ROUNDINGS * spread)
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            count = f"{int(wrong.sum())} of {math.prod(wrong.shape)} differ"
            return f"{name}{[*at]} is {ours[at].item()}, not {theirs[at].item()}; {count}"
    return None


def _kinds(x):
    """A number for each of: finite, NaN, and the two infinities."""
    return x.isnan() + 2 * x.isposinf() + 3 * x.isneginf()


def _beyond(ours, theirs, slack):
    rounding = 2 * torch.finfo(theirs.dtype).eps
    return ~torch.isclose(ours.double(), theirs.double(), rounding, float(slack), equal_nan=True)
