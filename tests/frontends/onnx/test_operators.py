"""What the node tests leave out: dynamic axes, old opsets, and ONNX Runtime's fused operators."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import partita as pt
from tests.frontends.onnx.oracle import Pair, floats, ints, parse


def model_of(operator, arrays, outputs, opset, attributes, fixed=()):
    """One node. The first input's axes are dynamic except for `fixed`, and the rest are static."""
    domain, _, name = operator.rpartition(".")
    names = ["" if x is None else f"x{n}" for n, x in enumerate(arrays)]
    results = [f"y{n}" if wanted else "" for n, wanted in enumerate(outputs)]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [size if name != "x0" or dim in fixed else None for dim, size in enumerate(x.shape)],
        )
        for name, x in zip(names, arrays, strict=True)
        if name
    ]
    declared = [helper.make_empty_tensor_value_info(name) for name in results if name]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], name, inputs, declared)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def case(operator, *arrays, outputs=(1,), opset=18, fixed=(), **attributes):
    return pytest.param(operator, arrays, outputs, opset, attributes, fixed, id=operator)


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


IMAGE, TOKENS, STEPS = floats(2, 4, 7, 6), floats(2, 5, 16), floats(5, 2, 3)
VECTOR, MS = floats(16), "com.microsoft."
ANGLES = np.cos(floats(12, 2)), np.sin(floats(12, 2))
MASK = ints([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
LENGTHS = MASK.sum(1, np.int32)
LARGE_INTS, LARGE_HALVES = ints([2**31 - 1] * 3, np.int32), np.float16([[[6e4, -6e4]]])
GROUPED = (
    MS + "GroupQueryAttention", TOKENS, -TOKENS, TOKENS, floats(2, 2, 0, 8), floats(2, 2, 0, 8),
    ints([4, 4], np.int32), ints(5, np.int32),
)  # fmt: skip

CASES = [
    case("Softmax", IMAGE, opset=11, axis=1),
    case("Slice", IMAGE, opset=9, starts=[1, -4], ends=[99, -1], axes=[1, 3]),
    case("Pad", IMAGE, opset=9, pads=[0, 0, 1, 2, 0, 0, 3, -1], value=2.0),
    case("Clip", IMAGE, opset=9, min=-0.5),
    case("TopK", IMAGE, outputs=(1, 1), opset=9, k=2, axis=2),
    case("Split", IMAGE, outputs=(1, 1), opset=11, axis=2, split=[3, 4]),
    case("Upsample", IMAGE, np.float32([1, 1, 2, 1.5]), opset=9, mode="linear"),
    case("Resize", IMAGE, np.float32([1, 1, 2, 3]), opset=10),
    case("Resize", IMAGE, np.float32([1, 1, 0.6, 0.6]), opset=10),
    case("Conv", IMAGE, floats(6, 2, 3, 2), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, floats(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, floats(4, 2, 3, 3), strides=[2, 2], output_shape=[14, 12]),
    case("MaxPool", IMAGE, outputs=(1, 1), kernel_shape=[3, 2], strides=[2, 3], storage_order=1),
    case(
        "AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
    ),
    case("ReduceMean", ints([[1, 2, -7], [4, 4, 5]], np.int32), opset=13, axes=[1]),
    case("MatMulInteger", octets(3, 700), octets(700, 5), octets(1)[0, ...], octets(5)),
    case(
        "LSTM", STEPS, floats(2, 16, 3), floats(2, 16, 4), floats(2, 32), ints([5, 3], np.int32),
        None, None, floats(2, 12), outputs=(1, 1, 1), hidden_size=4, direction="bidirectional",
    ),
    case(
        "GRU", STEPS, floats(1, 12, 3), floats(1, 12, 4), floats(1, 24), outputs=(1, 1),
        hidden_size=4, clip=0.7, activations=["HardSigmoid", "Softsign"], activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    case("LayerNormalization", TOKENS, VECTOR, VECTOR, opset=14),
    case("LayerNormalization", np.float16(TOKENS), VECTOR, opset=14),
    case("LayerNormalization", TOKENS, VECTOR, floats(2, 1, 1), outputs=(1, 1, 1), axis=1),
    case("SimplifiedLayerNormalization", TOKENS, VECTOR, outputs=(1, 1)),
    case("Hardmax", floats(2, 0)),
    case("Hardmax", np.float32([[1, 3, 3], [-np.inf] * 3])),
    case("Clip", floats(1)[0, ...], np.float32([2]), np.float32([3])),
    case("Pad", IMAGE, ints([]), None, ints([])),
    case("Relu", VECTOR, __note="from a tool"),
    case("ReduceMean", LARGE_INTS),
    case("ReduceLogSum", LARGE_INTS),
    case(
        "AveragePool", STEPS, opset=19, kernel_shape=[2], dilations=[2], ceil_mode=1,
        count_include_pad=1,
    ),
    case(MS + "SkipLayerNormalization", LARGE_HALVES, LARGE_HALVES, np.float16([1, 2])),
    case(MS + "MultiHeadAttention", TOKENS[:, :1], TOKENS, -TOKENS, num_heads=2, unidirectional=1),
    case(*GROUPED, outputs=(1, 1, 1), num_heads=2, kv_num_heads=2, causal=0),
    case(*GROUPED, outputs=(1, 1, 1), num_heads=2, kv_num_heads=2, causal=1, k_quant_type="NONE"),
    case("SimplifiedLayerNormalization", TOKENS, VECTOR, epsilon=1e-6),
    case(MS + "BiasGelu", TOKENS, VECTOR),
    case(MS + "FastGelu", TOKENS),
    case(MS + "QuickGelu", TOKENS),
    case(MS + "FusedMatMul", TOKENS, floats(2, 3, 16), transB=1, alpha=0.5),
    case(MS + "SkipLayerNormalization", TOKENS, -TOKENS / 3, VECTOR, -VECTOR, VECTOR / 2),
    case(MS + "SkipSimplifiedLayerNormalization", TOKENS, TOKENS, VECTOR, outputs=(1, 0, 0, 1)),
    case(
        MS + "EmbedLayerNormalization", MASK * 3, MASK, floats(4, 16), floats(9, 16), floats(2, 16),
        VECTOR, VECTOR, MASK, outputs=(1, 1),
    ),
    case(MS + "Attention", TOKENS, floats(16, 48) / 4, floats(48), MASK, num_heads=2),
    case(MS + "Attention", TOKENS, floats(16, 48) / 4, floats(48), LENGTHS, num_heads=4),
    case(
        MS + "Attention", TOKENS, floats(16, 48) / 4, floats(48), None, floats(2, 2, 2, 3, 8),
        outputs=(1, 1), num_heads=2, unidirectional=1,
    ),
    case(MS + "MultiHeadAttention", TOKENS, -TOKENS, TOKENS, floats(48), MASK, num_heads=2),
    case(MS + "RotaryEmbedding", TOKENS, ints([3]), *ANGLES, fixed=[2], interleaved=1),
    case(MS + "RotaryEmbedding", TOKENS, ints(MASK), *ANGLES, num_heads=2, rotary_embedding_dim=4),
    case(
        MS + "GroupQueryAttention", floats(1, 3, 64), floats(1, 3, 32), -floats(1, 3, 32),
        floats(1, 2, 4, 16), -floats(1, 2, 4, 16), ints([6], np.int32), ints(7, np.int32),
        np.cos(floats(12, 8)), np.sin(floats(12, 8)), outputs=(1, 1, 1), num_heads=4,
        kv_num_heads=2, do_rotary=1,
    ),
    case(
        MS + "MatMulNBits", floats(3, 40), octets(5, 3, 8), floats(15) / 9, K=40, N=5, bits=4,
        block_size=16,
    ),
    case(
        MS + "MatMulNBits", floats(3, 48), octets(5, 3, 8), floats(15) / 9, octets(10), None,
        floats(5), K=48, N=5, bits=4, block_size=16,
    ),
]  # fmt: skip


@pytest.mark.parametrize(("operator", "arrays", "outputs", "opset", "attributes", "fixed"), CASES)
def test_agrees_with_onnx_runtime(operator, arrays, outputs, opset, attributes, fixed, device):
    pair = Pair(model_of(operator, arrays, outputs, opset, attributes, fixed), device)
    pair.agree(*(x for x in arrays if x is not None), tolerance=2e-5)


@pytest.mark.parametrize(
    ("operator", "arrays", "attributes", "message"),
    [
        (GROUPED[0], GROUPED[1:], {"kv_num_heads": 2, "local_window_size": 0}, "local_window_size"),
        (MS + "Attention", (TOKENS, floats(16, 48), floats(48), MASK[0, :4]), {}, "one length"),
        (MS + "MultiHeadAttention", (TOKENS[:, :2], TOKENS, TOKENS), {"unidirectional": 1}, "uneq"),
    ],
)
def test_a_form_of_attention_that_is_not_understood_is_refused(
    operator, arrays, attributes, message
):
    model = model_of(operator, arrays, (1,), 18, {"num_heads": 2, **attributes})
    with pytest.raises(pt.UnsupportedError, match=message):
        pt.compile(model, device="reference")(*arrays)


@pytest.mark.parametrize("length", ["n", 10])
@pytest.mark.parametrize("scale", [0.7, 1.3, 1.5])
def test_a_scaled_length_is_rounded_as_a_float32(length, scale):
    pair = Pair(
        f"""g (float[{length}] x) => (float[?] y) <float[1] scale = {{{scale}}}> {{
            y = Resize(x, "", scale)
        }}""",
        "reference",
    )
    pair.agree(floats(10))


def test_scales_that_are_computed_from_shapes_give_the_length_that_was_meant(device):
    pair = Pair(
        """g (float[n] x, float[m] like) => (float[?] y) {
            n = Shape(x)
            m = Shape(like)
            old = Cast<to = 1>(n)
            new = Cast<to = 1>(m)
            scale = Div(new, old)
            y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
                x, "", scale)
        }""",
        device,
    )
    for n, m in [(3, 7), (5, 13), (10, 6), (5, 23)]:
        pair.agree(floats(n), floats(m))
    assert pair.compilations == 1


@pytest.mark.parametrize("scale", [0, -1, np.nan])
def test_a_scale_that_is_an_input_must_be_positive(scale):
    model = parse("""g (float[n] x, float[1] scale) => (float[?] y) { y = Resize(x, "", scale) }""")
    with pytest.raises(pt.ShapeError, match="positive"):
        pt.compile(model, device="reference")(floats(4), np.float32([scale]))


def test_a_scale_whose_dynamic_length_is_one_serves_the_whole_tensor():
    pair = Pair(
        """g (float[k] x, uint8[k, m] w, float[?] scale, uint8[?] zero)
        => (int32[m] sums, uint8[] dot) {
            q = QuantizeLinear(x, scale, zero)
            sums = MatMulInteger(q, w, zero, zero)
            dot = QLinearMatMul(q, scale, zero, q, scale, zero, scale, zero)
        }""",
        "reference",
    )
    pair.agree(floats(4), octets(4, 3), np.float32([0.25]), np.uint8([100]))


def test_a_log_of_a_sum_keeps_a_cast_to_integers_between_them():
    pair = Pair(
        """g (float[n] x) => (float[1] y) {
            peak = ReduceMax(x)
            shifted = Sub(x, peak)
            powers = Exp(shifted)
            total = ReduceSum(powers)
            whole = Cast<to = 7>(total)
            real = Cast<to = 1>(whole)
            y = Log(real)
        }""",
        "reference",
    )
    pair.agree(VECTOR)


def test_a_branch_dequantizes_the_four_bit_weights_of_its_outer_graph():
    def with_else(operator):
        model = parse(
            f"""g (bool pick) => (float[2] y) <float scale = {{2}}> {{
                y = If(pick) <
                    then_branch = t () => (float[2] a) {{ a = DequantizeLinear(w, scale) }},
                    else_branch = e () => (float[2] b) {{ b = {operator}(w, scale) }}>
            }}""",
            opset=21,
        )
        model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [2], [7, -8]))
        return model

    Pair(with_else("DequantizeLinear"), "reference").agree(np.array(True))
    with pytest.raises(pt.UnsupportedError, match="CastLike with the element type int4"):
        pt.compile(with_else("CastLike"))


def test_four_bit_weights_are_dequantized(device):
    model = parse(
        """g (float[n, 4] x) => (float[n, 2] y) <float[2] scale = {0.5, 2}> {
            weight = DequantizeLinear(w, scale)
            y = MatMul(x, weight)
        }""",
        opset=21,
    )
    values = [-8, 7, 0, 1, -1, 3, 5, -4]
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4, 2], values))
    Pair(model, device).agree(floats(3, 4))


def test_float16_arithmetic_does_not_overflow_between_operators(device):
    pair = Pair(
        """g (float16[n] x) => (float16[1] y) {
            squares = Mul(x, x)
            mean = ReduceMean(squares)
            y = Sqrt(mean)
        }""",
        device,
    )
    pair.agree(np.float16([300, -400, 500]), tolerance=1e-3)


def test_suppression_agrees_on_many_boxes(device):
    pair = Pair(
        """g (float[b, n, 4] boxes, float[b, c, n] scores) => (int64[?, 3] kept)
        <int64[1] most = {9}, float[1] overlap = {0.2}, float[1] least = {0.1}> {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        device,
    )
    for b, c, n in [(1, 1, 1), (2, 3, 40), (1, 2, 5)]:
        pair.agree(floats(b, n, 4), floats(b, c, n))
    assert pair.compilations == 1


RANDOM = """g (float[n] x) => (float[n] a, float[n] b, float[n] seeded, float[n] flips) {
    a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
    b = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
    seeded = RandomUniformLike<low = -1.0, high = 3.0, seed = 7.0>(x)
    flips = Bernoulli(x)
}"""


def test_random_numbers_are_fresh_unless_seeded(device):
    model, x = pt.compile(parse(RANDOM), device=device), np.full(20_000, 0.2, np.float32)
    (a, b, seeded, flips), (again, _, seeded_again, _) = model(x), model(x)
    assert [a.mean(), a.std(), seeded.mean()] == pytest.approx([3, 2, 1], abs=0.1)
    assert flips.mean() == pytest.approx(0.2, abs=0.03)
    assert abs(np.corrcoef([a, b, again]) - np.eye(3)).max() < 0.06
    assert np.array_equal(seeded, seeded_again)
