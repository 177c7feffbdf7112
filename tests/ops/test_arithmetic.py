import itertools

import pytest
import torch

import partita as pt
from tests.ops.oracle import FLOATS, INTEGERS, Input, agree, cases, each

UNARY = """abs acos acosh asin asinh atan atanh ceil clone cos cosh erf erfc exp exp2 expm1 floor
isfinite isinf isnan log log1p log2 log10 logical_not logit neg reciprocal round rsqrt sign signbit
sin sinh sqrt square tan tanh trunc nan_to_num"""
BINARY = """add sub mul div atan2 minimum maximum eq ne lt le gt ge logical_and logical_or
logical_xor copysign xlogy"""
DIVIDING = ["fmod", "remainder", "floor_divide"]
BITWISE = [f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")]
LENGTHS = each("n", 0, 1, 203)
GRID = each("m n", (37, 41), (1, 1), (0, 3))


def all_of(names):
    return lambda t, *operands: {name: getattr(t, name)(*operands) for name in names}


def dtypes(*names):
    """The everyday suite compiles the commonest types, and the slow one the others."""
    is_common = {"float32", "int64"}.__contains__
    marked = [pytest.param(n, marks=() if is_common(n) else pytest.mark.slow) for n in names]
    return pytest.mark.parametrize("dtype", marked)


@dtypes(*FLOATS, "int8", "int64")
def test_unary_functions_match_pytorch(device, dtype):
    agree(device, all_of(UNARY.split()), [Input("n", dtype, "special")], LENGTHS)


@dtypes(*FLOATS, *INTEGERS)
def test_binary_functions_match_pytorch(device, dtype):
    names = BINARY.split() + (["logaddexp", "hypot", "pow"] if dtype in FLOATS else BITWISE)
    inputs = [Input("m 1", dtype, "special"), Input("n", dtype, "special")]
    agree(device, all_of(names), inputs, GRID)


@dtypes(*FLOATS, *INTEGERS)
def test_division_rounds_as_in_pytorch(device, dtype):
    def divide(t, x, other):
        other = other if dtype in FLOATS else t.where(other == 0, 3, other)
        rounded = [t.div(x, other, rounding_mode=mode) for mode in ("trunc", "floor")]
        return all_of(DIVIDING)(t, x, other), rounded

    agree(device, divide, [Input("m 1", dtype, "special"), Input("n", dtype, "special")], GRID)


@dtypes(*FLOATS)
def test_constant_powers_match_pytorch(device, dtype):
    def powers(t, x):
        return [t.pow(x, n) for n in (0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5)], 2**x, t.frac(x)

    agree(device, powers, [Input("n", dtype, "special")], LENGTHS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_whole_powers_are_whole(device, dtype):
    exponents = torch.arange(-30, 31, dtype=dtype)
    twos, tens = pt.jit(lambda x, y: (pt.log2(x), pt.log10(y)), device=device)(
        2**exponents, 10 ** exponents[30:41]
    )
    assert torch.equal(twos, exponents)
    assert torch.equal(tens, exponents[30:41])


def test_erfc_keeps_its_precision_in_the_tail(device):
    agree(device, lambda t, x: t.log(t.erfc(x * 2)), [Input("n", values="positive")], LENGTHS)


def test_rounding_to_decimals_matches_pytorch(device):
    inputs = [Input("n", "float64", "special")]
    agree(device, lambda t, x: [t.round(x, decimals=n) for n in (2, -1)], inputs, LENGTHS)


def test_integer_powers_wrap_as_in_pytorch(device):
    inputs = [Input("m 1", "int16"), Input("n", "int16")]
    agree(device, lambda t, x, n: (x**n, x**0, x**3, x**0.5), inputs, GRID)


def test_bools_add_as_or_and_multiply_as_and(device):
    names = ["add", "mul", "minimum", "maximum", "lt", "eq", *BITWISE[:3]]
    agree(device, all_of(names), [Input("m 1", "bool"), Input("n", "bool")], GRID)
    agree(None, all_of(["sign", "square", "bitwise_not", "exp", "isnan"]), [Input("9", "bool")])


def test_selection_matches_pytorch(device):
    def select(t, x, other):
        return (
            t.where(x > other, x, 2),
            t.where(x > 0, 1, 0.5),
            t.masked_fill(x, x < 0, 3),
            t.clamp(x, -1, 0.5),
            t.clamp(x, other),
            t.sub(x, other, alpha=3),
            t.lerp(x, other, 0.75),
        )

    agree(device, select, [Input("m n", values="special"), "n"], GRID)


def test_types_promote_as_in_pytorch():
    names = ["bool", "uint8", "int8", "int32", "int64", *FLOATS]
    tensors = [torch.ones(shape, dtype=getattr(torch, n)) for n in names for shape in [(), (1,)]]
    for x, other in itertools.product(tensors, [*tensors, True, 2, 2.0]):
        for name in ("mul", "div"):
            expected = getattr(torch, name)(x, other).dtype
            assert getattr(pt, name)(x, other).dtype == expected, (name, x, other)


@cases(
    {
        "a 16-bit float and a number out of its range": ("float16", lambda x: x * 1e-3 * 1e5),
        "a byte and a number above it": ("uint8", lambda x: (x < 300, x == 256, x > -1)),
        "a 16-bit float and a number between two of them": ("bfloat16", lambda x: x / 3 > 0.3333),
    }
)
def test_numbers_meet_narrow_types_as_in_pytorch(device, case):
    dtype, function = case
    agree(device, lambda t, x: function(x), [Input("n", dtype)], LENGTHS)


def test_dynamic_axes_broadcast_when_they_are_one(device):
    sizes = each("m n", (4, 4), (1, 4), (4, 1), (0, 1), (1, 0))
    agree(
        device, lambda t, x, y: t.sub(x, y), ["m", "n"], sizes, refused=each("m n", (2, 3), (0, 2))
    )


@pytest.mark.parametrize("name", DIVIDING)
def test_an_integer_divided_by_zero_is_an_error(device, name):
    model = pt.jit(lambda x, other: getattr(pt, name)(x, other), device=device)
    with pytest.raises(pt.DivisionError):
        model(torch.tensor([4, 5]), torch.tensor([1, 0]))


@cases(
    {
        "bits of floats": lambda: pt.bitwise_and(torch.ones(2), torch.ones(2)),
        "bools subtracted": lambda: pt.sub(torch.ones(2).bool(), torch.ones(2).bool()),
        "float alpha": lambda: pt.add(torch.ones(2).int(), 1, alpha=0.5),
        "no bounds": lambda: pt.clamp(torch.ones(2)),
        "rounding": lambda: pt.div(torch.ones(2), 2, rounding_mode="up"),
        "negative power": lambda: pt.pow(torch.ones(2).long(), -1),
        "condition": lambda: pt.where(torch.ones(2), 1, 2),
        "text": lambda: pt.add(torch.ones(2), "1"),
        "too wide": lambda: pt.add(torch.ones(2), 2**70),
        "dtype": lambda: pt.to(torch.ones(2), "complex64"),
    }
)
def test_bad_arguments_are_refused(case):
    with pytest.raises(pt.Error):
        case()


def test_xlogy_takes_a_number_on_either_side():
    agree(None, lambda t, x: (t.xlogy(2, x), t.xlogy(0, x), t.xlogy(x, 3)), ["7"])
