import json

import numpy as np
import pytest

import partita as pt
from tests.frontends.onnx.oracle import floats, parse

ROWS = pt.Spec(("rows", 64))


def explained(function, *specs):
    return pt.compile(function, inputs=list(specs or [ROWS])).explain()


def operators(kernel):
    return [origin.operator for origin in kernel.origins]


def layers(count):
    weights = [(floats(64, 128) + n, floats(128, 64) - n) for n in range(count)]

    def network(x):
        for up, down in weights:
            x = x + pt.relu(x @ up) @ down
        return x

    return network


def test_a_gate_is_one_kernel_whose_cut_is_free():
    def swiglu(x):
        gate, up = pt.chunk(x, 2, dim=-1)
        return pt.silu(gate) * up

    explanation = explained(swiglu)
    (kernel,), (cut,) = explanation.kernels, explanation.cuts
    assert sorted(operators(kernel)) == ["chunk", "mul", "silu"]
    assert (kernel.result, kernel.reads, kernel.seconds) == ("float32[rows, 32]", ("x",), None)
    assert (cut.origin.operator, cut.is_free, cut.kernels) == ("chunk", True, (1,))
    assert cut.origin.place == f"test_explanation.py:{swiglu.__code__.co_firstlineno + 1}"
    assert (explanation.copies, explanation.scratch) == ([], "0")
    assert "1 kernel, 0 checks, 1 of 1 cuts and joins free, 0 copies" in str(explanation)


def test_a_join_of_computed_pieces_is_free():
    explanation = explained(lambda x: pt.cat([x @ floats(64, 8), x.exp()], dim=1))
    assert [(cut.kind, cut.is_free) for cut in explanation.cuts] == [("join", True)]
    assert explanation.copies == []


def test_a_join_with_an_input_copies_that_input_alone():
    explanation = explained(lambda x: pt.cat([x @ floats(64, 8), x], dim=1))
    (join,), (copy,) = explanation.cuts, explanation.copies
    assert (join.is_free, join.kernels) == (False, (copy.kernel,))
    assert (copy.bytes, copy.source) == (f"{64 * 4}*rows", 'input "x"')
    assert "join" in copy.reason


def test_a_join_stays_free_in_a_kernel_that_copies_for_another():
    def extend_cache(x):
        turned = pt.cat([-x[:, 32:], x[:, :32]], dim=1)
        return pt.cat([x, turned * x])

    joins = [cut for cut in explained(extend_cache).cuts if cut.kind == "join"]
    assert [(join.is_free, join.kernels) for join in joins] == [(True, (1,)), (False, (1,))]


def test_a_cut_that_a_join_undoes_needs_no_code():
    explanation = explained(lambda x: pt.cat([x[:, :9], x[:, 9:]], dim=1).exp())
    assert [(cut.kind, cut.is_free, cut.kernels) for cut in explanation.cuts] == [
        ("cut", True, ()),
        ("join", True, ()),
    ]


def test_a_piece_that_is_a_result_of_an_onnx_model_is_copied():
    text = """g (float[n, 8] x) => (float[n, 4] low, float[n, 4] y) {
        [halve] low, high = Split<axis=1, num_outputs=2>(x)
        y = Relu(high) }"""
    explanation = pt.compile(parse(text)).explain()
    (cut,), (copy,) = explanation.cuts, explanation.copies
    assert (cut.origin.place, cut.is_free, copy.bytes) == ('node "halve"', False, "16*n")
    assert [port.name for port in explanation.outputs] == ["low", "y"]


def test_a_loop_stands_around_its_kernels_and_its_join_is_free():
    explanation = explained(lambda x: pt.cat(pt.split(x, 5).map(lambda piece: piece - piece.max())))
    assert all(cut.is_free for cut in explanation.cuts if cut.kind == "join")
    assert any(cut.kind == "join" for cut in explanation.cuts)
    assert "┌ for i in range(" in str(explanation)


def test_merged_products_and_attention_name_the_operators_that_they_absorbed():
    def attend(x):
        q = x @ floats(64, 32)
        k = x @ (floats(64, 32) + 1)
        v = x @ (floats(64, 32) + 2)
        return pt.softmax(q @ k.transpose(0, 1), dim=-1) @ v

    product, attention = explained(attend).kernels
    assert (product.kind, operators(product)) == ("matrix product", ["matmul"] * 3)
    assert attention.kind == "attention" and attention.reads == (1,)
    assert {"softmax", "matmul"} <= set(operators(attention))
    assert set(product.origins).isdisjoint(attention.origins)


def test_checks_and_guards_are_told_apart():
    model = pt.jit(lambda x: pt.split_even(x, 3)[0] * (2 if x.size(0) > 4 else 3))
    model(floats(6))
    explanation = model.explain()
    assert {(check.condition, check.is_guard) for check in explanation.checks} == {
        ("x.size(0) % 3 == 0", False),
        ("x.size(0) >= 5", True),
    }
    assert [c.condition for c in model.explain(floats(3)).checks if c.is_guard] == [
        "x.size(0) <= 4"
    ]


def test_inputs_add_times_and_the_bytes_of_scratch():
    explanation = pt.compile(layers(1), inputs=[ROWS]).explain(x=floats(50, 64))
    assert explanation.sizes == {"rows": 50}
    assert (explanation.scratch, explanation.scratch_bytes) == ("512*rows", 50 * 128 * 4)
    assert all(kernel.seconds > 0 for kernel in explanation.kernels)
    assert explanation.seconds == pytest.approx(sum(k.seconds for k in explanation.kernels))


def test_a_bad_input_gets_the_error_that_a_call_would():
    with pytest.raises(pt.ShapeError, match=r'input "x" must have shape \(rows, 64\)'):
        pt.compile(layers(1), inputs=[ROWS]).explain(floats(2, 3))


def test_a_function_that_was_never_called_has_nothing_to_explain_but_for_inputs():
    model = pt.jit(lambda x: x + 1)
    with pytest.raises(pt.TraceError, match="call it first"):
        model.explain()
    assert len(model.explain(floats(3)).kernels) == 1


def test_thirty_layers_take_no_more_lines_than_five():
    few, many = explained(layers(5)), explained(layers(30))
    assert len(many.kernels) == 60 and "30 times: kernels 1 to 60" in str(many)
    assert str(many).count("\n") == str(few).count("\n")
    assert [kernel.reads for kernel in many.kernels[:4]] == [("x",), ("x", 1), (2,), (2, 3)]


def test_views_pieces_and_sizes_among_the_outputs_are_described():
    def parts(x):
        blocks = pt.split(x.exp(), 8)
        return {"head": x[:, :2], "rest": (x.size(0) + 1, blocks, blocks.map(pt.sum))}

    head, size, pieces, sums = explained(parts).outputs
    assert (head.name, head.type, head.reads) == ("head", "a view of x", ("x",))
    assert (size.name, size.type) == ("rest_0", "rows + 1")
    assert (pieces.type, pieces.reads) == ("pieces of float32[rows, 64] along dim 0", (1,))
    assert sums.type.startswith("a list of length") and sums.reads


def test_a_donated_cache_is_not_copied():
    def step(cache, x):
        return pt.cat([cache, x * 2])

    arrays, specs = (floats(5, 64), floats(1, 64)), [pt.Spec(("past", 64)), ROWS]
    plain, donated = (pt.compile(step, specs, donate=own).explain(*arrays) for own in ((), "cache"))
    assert (len(plain.copies), len(donated.copies)) == (1, 0)
    assert donated.inputs[:2] == plain.inputs and donated.sizes == {"past": 5, "rows": 1}
    assert donated.outputs[0].type == plain.outputs[0].type
    assert all(cut.is_free for cut in donated.cuts) and "room for cache" in donated.html()


def test_a_saved_model_is_explained_like_the_original(tmp_path):
    model = pt.compile(layers(2), inputs=[ROWS])
    model.save(tmp_path / "m.partita")
    assert str(pt.load(tmp_path / "m.partita").explain()) == str(model.explain())


def test_a_back_end_without_kernels_still_gives_shapes_and_checks():
    model = pt.compile(lambda x: pt.split_even(x, 2)[0] + 1, inputs=[ROWS], device="reference")
    text = str(model.explain(floats(4, 64)))
    assert "no kernels" in text and "rows % 2 == 0" in text and "float32[rows // 2, 64]" in text


def test_names_cannot_put_control_codes_or_lines_into_the_text():
    name = "a\x1b[2J\x9b\u202e\nKernels"
    model = pt.compile(lambda **x: x[name] + 1, inputs={name: pt.Spec((name,))})
    lines = str(model.explain(np.ones(2, np.float32))).split("\n")
    assert all(map(str.isprintable, lines)) and lines.count("Kernels") == 1
    assert any(r"a\x1b[2J\x9b\u202e\nKernels" in line for line in lines)


def test_all_of_it_is_json():
    facts = json.loads(json.dumps(explained(layers(1)).to_dict()))
    assert facts["inputs"] == [{"name": "x", "type": "float32[rows, 64]", "reads": []}]
    assert facts["kernels"][0]["origins"][0].keys() == {"operator", "place"}
