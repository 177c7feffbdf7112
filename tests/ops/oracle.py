"""Comparing an operator with eager PyTorch: run at once, and compiled once for many shapes."""

import dataclasses
import math
import warnings

import pytest
import torch
import torch.nn.functional as F

import partita as pt
from partita import trees

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-6, 100.0, -100.0]
# Relative and absolute. A 16-bit result may differ by one rounding.
TOLERANCES = {
    torch.float16: (2e-3, 2e-3),
    torch.bfloat16: (1.6e-2, 1.6e-2),
    torch.float32: (1e-5, 1e-5),
    torch.float64: (1e-11, 1e-11),
}


class _Torch:
    """PyTorch's operators under Partita's names."""

    im2col, col2im = staticmethod(F.unfold), staticmethod(F.fold)
    unfold, threshold = staticmethod(torch.Tensor.unfold), staticmethod(F.threshold)

    def __getattr__(self, name):
        homes = (F, torch, torch.linalg, torch.Tensor)
        return next(getattr(home, name) for home in homes if hasattr(home, name))


TORCH = _Torch()


@dataclasses.dataclass(frozen=True)
class Input:
    """`axes` is like "b 3 n". `values` is "normal", "positive", "special", or a pair of bounds."""

    axes: str
    dtype: str = "float32"
    values: object = "normal"

    @property
    def spec(self):
        return pt.Spec([int(n) if n.isdigit() else n for n in self.axes.split()], self.dtype)

    def make(self, sizes, generator):
        shape = [int(n) if n.isdigit() else sizes[n] for n in self.axes.split()]
        dtype = getattr(torch, self.dtype)
        if isinstance(self.values, tuple):
            low, high = (sizes.get(bound, bound) for bound in self.values)
            return torch.randint(low, max(high, low + 1), shape, generator=generator).to(dtype)
        values = torch.randn(shape, generator=generator, dtype=torch.float64)
        if dtype == torch.bool:
            return values > 0
        if self.values == "positive":
            values = values.abs() + 0.25
        if not dtype.is_floating_point:
            return (values * 8).long().to(dtype)
        if self.values == "special":
            picks = torch.randint(2 * len(SPECIAL), shape, generator=generator)
            specials = torch.tensor(SPECIAL, dtype=torch.float64)[picks % len(SPECIAL)]
            values = torch.where(picks < len(SPECIAL), specials, 3 * values)
        return values.to(dtype)


def assert_same(actual, expected):
    actual, expected = list(trees.leaves(actual)), list(trees.leaves(expected))
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        rtol, atol = TOLERANCES.get(theirs.dtype, (0, 0))
        torch.testing.assert_close(
            torch.as_tensor(ours),
            theirs,
            rtol=rtol,
            atol=atol,
            equal_nan=True,
            msg=lambda text, position=position: f"result {position}: {text}",
        )


def _expected(function, tensors):
    """PyTorch's answer, or None if it refuses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(TORCH, *tensors)
    except (RuntimeError, IndexError, ValueError):
        return None


def agree(device, function, inputs, sizes=({},), *, refused=()):
    """`function(library, *tensors)` is the same for both libraries, eager and compiled once.

    Both must refuse the sizes in `refused`. A `device` of None skips the compilation.
    """
    inputs = [Input(each) if isinstance(each, str) else each for each in inputs]
    generator = torch.Generator().manual_seed(0)

    def eager(*tensors):
        return function(pt, *tensors)

    runs = [eager]
    if device is not None:
        runs.append(pt.compile(eager, inputs=[each.spec for each in inputs], device=device))
    for size in refused:
        tensors = [each.make(size, generator) for each in inputs]
        assert _expected(function, tensors) is None
        for run in runs:
            with pytest.raises(pt.Error):
                run(*tensors)
    for size in sizes:
        tensors = [each.make(size, generator) for each in inputs]
        with warnings.catch_warnings(action="ignore"):
            expected = function(TORCH, *tensors)
        for run in runs:
            try:
                assert_same(run(*tensors), expected)
            except Exception as error:
                error.add_note(f"{'eager' if run is eager else 'compiled'}, at {size}")
                raise


def each(names, *rows):
    """Sizes from rows of numbers: `each("b n", (1, 2), (0, 5))`."""
    rows = [row if isinstance(row, tuple) else (row,) for row in rows]
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def cases(table):
    """Parametrises a test by the values of a dict, named by its keys."""
    return pytest.mark.parametrize("case", table.values(), ids=table)


def constant(*shape, dtype=torch.float32):
    """A weight that is the same on every call."""
    generator = torch.Generator().manual_seed(math.prod(shape))
    return (torch.randn(shape, generator=generator) / math.sqrt(math.prod(shape[1:]))).to(dtype)
