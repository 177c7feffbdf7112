import pytest

import partita as pt
from tests.ops.oracle import Input, agree, cases, constant, each

SIZES = each("b m k n", (2, 3, 4, 5), (1, 1, 1, 1), (0, 2, 2, 2), (2, 3, 0, 2), (3, 9, 21, 18))


@cases(
    {
        "vectors": ("k", "k"),
        "matrix and vector": ("b m k", "k"),
        "vector and matrices": ("k", "b k n"),
        "shared matrix": ("b m k", "k n"),
        "broadcast batches": ("b 1 m k", "2 k n"),
    }
)
def test_matmul_matches_pytorch(device, case):
    agree(device, lambda t, x, other: t.matmul(x, other), case, SIZES)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int32"])
def test_products_of_other_dtypes(device, dtype):
    def products(t, x, weight, bias):
        scaled = t.addmm(bias, x, weight.T, beta=2, alpha=3)
        return t.linear(x, weight, bias), scaled, t.outer(bias, bias), t.dot(bias, bias)

    agree(device, products, [Input(axes, dtype) for axes in ("m k", "n k", "n")], SIZES)


@cases(
    {
        "bmk,bkn->bmn": ("b m k", "b k n"),
        "mk, nk": ("m k", "n k"),
        "...mk,k...->m...": ("2 b m k", "k b"),
        "mm->m": ("m m",),
        "Kmm": ("k m m",),
        "m,n->nm": ("m", "n"),
        "bm,mk,kn->": ("b m", "m k", "k n"),
        "mk,kn->n": ("m 1", "k n"),
        "...k->k": ("b m k",),
    }
)
def test_einsum_matches_pytorch(device, case, request):
    equation, inputs = request.node.callspec.id, [Input(axes, "float64") for axes in case]
    agree(device, lambda t, *operands: t.einsum(equation, *operands), inputs, SIZES)


@cases(
    {
        "depth": (lambda x: pt.matmul(x, x), r"\(2, 3\) by \(2, 3\)"),
        "dtype": (lambda x: pt.matmul(x, x.T.double()), "one dtype"),
        "operands": (lambda x: pt.einsum("ij,jk", x), "1 operands"),
        "rank": (lambda x: pt.einsum("ijk", x), "do not fit"),
        "diagonal": (lambda x: pt.einsum("ii", x), "do not fit"),
        "letters": (lambda x: pt.einsum("i{", x), "letters"),
        "result": (lambda x: pt.einsum("ij->k", x), "distinct letters"),
        "sizes": (lambda x: pt.einsum("ij,ji", x, x), "cannot broadcast"),
    }
)
def test_bad_arguments_are_named(case):
    call, message = case
    with pytest.raises(pt.Error, match=message):
        call(constant(2, 3))


def test_addmm_scales_a_product_before_it_rounds_it_to_16_bits():
    def scaled(t, x):
        return t.addmm(x, x * 300, x * 300, alpha=1e-3)

    agree(None, scaled, [Input("4 4", "float16", "positive")])


@pytest.mark.parametrize("dtype", ["int8", "bool"])
@pytest.mark.parametrize("equation", ["ii", "ij->j", "ij->ji", "ii->i"])
def test_einsum_adds_integers_up_as_sum_does(equation, dtype):
    agree(None, lambda t, x: t.einsum(equation, x), [Input("5 5", dtype)])
