import pytest

from tests.ops.oracle import Input, agree, cases, each

SIZES = each("b m n", (2, 5, 9), (1, 1, 1), (1, 20, 3), (0, 2, 2), (1, 0, 4))


@cases({"plain": {}, "causal": {"is_causal": True}, "scaled": {"scale": 0.1}})
def test_attention_matches_pytorch(device, case):
    agree(
        device,
        lambda t, *qkv: t.scaled_dot_product_attention(*qkv, enable_gqa=True, **case),
        ["b 4 m 8", "b 2 n 8", "b 2 n 6"],
        SIZES,
    )


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_masks_broadcast_and_a_fully_masked_row_is_zero(device, dtype):
    agree(
        device,
        lambda t, *operands: t.scaled_dot_product_attention(*operands),
        ["b 2 m 8", "b 2 n 8", "b 2 n 8", Input("b 1 m n", dtype)],
        SIZES,
    )


def test_a_float32_mask_is_not_rounded_to_16_bits(device):
    agree(
        device,
        lambda t, x, mask: t.scaled_dot_product_attention(x, x, x, mask * 1e5),
        [Input("b 2 m 8", "float16"), "m m"],
        SIZES,
    )
