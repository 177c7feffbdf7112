import math
import re

import numpy as np
import pytest
import torch

import partita as pt
from partita import sym
from partita.backends.cuda import driver, gpus, interpreter
from partita.backends.cuda.kernels import Source
from partita.dtypes import BY_NAME, category
from partita.ops.primitives import FUNCTIONS, Cast, Elementwise, Reduce, Scan
from partita.ops.shapes import remap
from tests.ops.oracle import Input, agree, cases, constant, each


@pytest.fixture
def assembly(monkeypatch):
    """From a function and its specs to the PTX of each of its kernels, by its index type."""
    sources: list[Source] = []
    gpu = gpus.current()
    monkeypatch.setattr(gpu, "load", lambda given: sources.extend(given) or given)

    def of(function, *specs):
        sources.clear()
        pt.compile(function, specs, device="cuda")
        with interpreter.running:
            return {s.types[-1][1]: gpus.compiled(s, 90).asm["ptx"] for s in sources}

    return of


def test_aligned_pieces_are_read_sixteen_bytes_at_a_time_and_others_are_not(assembly):
    def widths(start):
        ptx = assembly(lambda x: x[:, start : start + 64] * 2, pt.Spec(("n", 128)))["i32"]
        return set(re.findall(r"ld\.global(\.v\d)?", ptx))

    assert widths(4) == {".v4"} and widths(3) == {""}


def test_division_and_roots_are_exact_and_keep_subnormals(assembly):
    ptx = assembly(lambda x: x.sqrt() / x, pt.Spec(("n",)))["i32"]
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and ".ftz" not in ptx


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "bfloat16", "float64"])
def test_every_primitive_compiles(dtype, assembly):
    def function(x, y):
        kind = category(x.dtype)
        names = [name for name, own in FUNCTIONS.items() if kind in own.categories]
        operands = {1: [x], 2: [x, y], 3: [x < y, x, y]}
        results = [
            first.apply(Elementwise(name), *others)
            for name in names
            for first, *others in [operands[FUNCTIONS[name].arity]]
        ]
        results += [x.apply(Cast(other)) for other in BY_NAME.values()]
        for name in {"add", "mul", "minimum", "maximum"}.intersection(names):
            results += [x.apply(Scan(name, 0)), x.apply(Reduce(name, (0,)))]
        return sum(result.to("float64") for result in results)

    kernels = assembly(function, *[pt.Spec((5,), dtype)] * 2)
    assert kernels and all(".target sm_90" in ptx for ptx in kernels.values())


def test_declared_bounds_spare_the_kernel_with_64_bit_indices(assembly):
    assert set(assembly(lambda x: x + 1, pt.Spec(("n", 8)))) == {"i32", "i64"}
    assert set(assembly(lambda x: x + 1, pt.Spec((pt.Dim("n", max=10**6), 8)))) == {"i32"}


def test_a_count_with_a_factor_past_32_bits_has_only_the_kernel_with_64_bit_indices(assembly):
    specs = [pt.Spec((size,), "uint8") for size in (2**16, 2**16, "n")]
    assert set(assembly(lambda x, y, z: x[:, None, None] + y[:, None] * z, *specs)) == {"i64"}


def test_a_condition_on_sizes_does_not_wrap():
    def function(x, y):
        is_large = sym.ge(y.sizes[0] * y.sizes[0], 100)
        return remap(x, x.sizes, lambda at: [sym.select(is_large, at, 0)]) + 1

    model, x = pt.jit(function, device="cuda"), np.arange(3)
    assert [model(x, np.empty((n, 0))).tolist() for n in (5, 2**16)] == [[1, 1, 1], [1, 2, 3]]


def test_offsets_past_32_bits(place):
    x = torch.empty(2**31 + 5, dtype=torch.uint8, device=place)  # Only a few pages are touched.
    x[:: 2**28], x[-4:] = torch.arange(9), torch.arange(20, 24)
    model = pt.jit(lambda x, i: (x.split([2**31, -1])[1] + 1, x[:: 2**28] + 1, x[i]), device="cuda")
    tail, stepped, picked = model(x, torch.tensor([2**31 + 4, 2**28], device=place))
    assert tail.tolist() == [9, 21, 22, 23, 24] and stepped.tolist() == list(range(1, 10))
    assert picked.tolist() == [23, 1]


def test_sizes_as_values_do_not_wrap(place):
    model = pt.jit(lambda x, start: pt.arange(start, start + 3 * x.size(0), 3) + x, device="cuda")
    for start in (5, 2**31 - 4, -(2**40)):
        result = model(torch.zeros(3, dtype=torch.int64, device=place), start)
        assert result.tolist() == [start, start + 3, start + 6]


@pytest.mark.parametrize("limit", [driver.NARROW, 0], ids=["32 bits", "64 bits"])
@cases(
    {
        "rolled": lambda t, x: t.roll(x, (-2, 3), (0, 1)),
        "wrapped": lambda t, x: t.pad(x[None], (2, 2), mode="circular") * 2,
        "turned": lambda t, x: x.mT.flatten()[1::3] + 1,
        "rows": lambda t, x: (t.layer_norm(x, x.shape[1:]), x.amax(0), x.cumsum(1)),
        "nested": lambda t, x: (x[:, :, None] * x[:, None, :3]).amax(1).sum(1),
    }
)
def test_both_index_types(case, limit, monkeypatch):
    monkeypatch.setattr(driver, "NARROW", limit)
    agree("cuda", case, ["m n"], each("m n", (2, 3), (5, 35)))


def test_rows_longer_than_a_block():
    def function(t, x):
        return t.softmax(x, 1), (x > 0).cumsum(1), x.mean(1)

    agree("cuda", function, ["m n"], each("m n", (2, 1100)))
    agree("cuda", function, ["m 4100"], each("m", 2))


def test_a_long_sum_is_shared_among_programs_and_stays_accurate():
    model = pt.compile(lambda x: x.sum(), [pt.Spec(("n",))], device="cuda")
    assert len(model.kernels) == 2
    for length in (0, 1, 70_001):
        x = np.full(length, 0.1, np.float32)
        assert model(x) == pytest.approx(x.sum(dtype=np.float64), rel=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_integer_division_and_shifts_at_their_edges(dtype):
    ends = np.iinfo(dtype)
    edges = np.array([ends.min, ends.min + 1, -7, -1, 0, 1, 7, 64, ends.max]).astype(dtype)

    def function(x, y):
        y, amount = pt.where(y == 0, 3, y)[:, None], y[:, None]
        return x // y, x % y, pt.div(x, y, rounding_mode="trunc"), x << amount, x >> amount, ~x

    ours, wanted = (pt.jit(function, device=name)(edges, edges) for name in ("cuda", "reference"))
    np.testing.assert_equal(ours, wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_round_as_pytorch_does(dtype, place):
    ties = 1 + torch.arange(2048) * 2.0**-11
    odd = torch.tensor([0, 1e-40, 6e-8, 65520, 3.4e38, math.inf, math.nan])
    x = torch.cat([ties, odd, -odd])
    result = pt.jit(lambda x: x.to(dtype), device="cuda")(x.to(place)).cpu()
    torch.testing.assert_close(result, x.to(dtype), rtol=0, atol=0, equal_nan=True)
    assert result[-len(odd)].signbit()


def test_zeros_keep_their_signs():
    x = np.array([0.0, -0.0], np.float32)
    negated, scaled = pt.jit(lambda x: (-x, x * -0.0), device="cuda")(x)
    assert np.signbit(negated).tolist() == np.signbit(scaled).tolist() == [True, False]


@pytest.mark.parametrize("count", ["k", "5"])
def test_the_last_update_to_a_place_stands(count):
    def function(t, x, index, updates):
        return x.scatter(1, index, updates)

    inputs = ["2 3", Input(f"2 {count}", "int64", (0, 3)), f"2 {count}"]
    agree("cuda", function, inputs, each("k", 0, 700))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("how", ["amax", "amin", "prod"])
def test_scatters_that_combine(how, dtype):
    def function(t, x, index, updates):
        return x.scatter_reduce(0, index, updates, how)

    inputs = [Input("9", dtype), Input("k", "int64", (0, 9)), Input("k", dtype, "special")]
    agree("cuda", function, inputs, each("k", 12))


def test_more_pieces_than_one_kernel_takes():
    def function(t, x):
        return t.cat([x[: n % 3 + 1] * n if n % 2 else x[n % 5 :] + n for n in range(40)])

    agree("cuda", function, ["n"], each("n", 6))


def test_integer_products_need_no_library():
    weight = (constant(7, 5) * 9).long()
    agree("cuda", lambda t, x: t.matmul(x, weight) + 1, [Input("n 7", "int64")], each("n", 0, 40))
