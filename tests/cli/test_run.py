import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

import partita as pt
from tests.frontends.onnx.oracle import assert_same, floats

IDS, MASK = np.array([[101, 30521, 7], [5, 6, 0]]), np.array([[1, 1, 1], [1, 1, 0]])
TWO_OUTPUTS = "g (float[n] x) => (float[n] file, int64[1] size) { file = Log(x) size = Shape(x) }"


@pytest.fixture(scope="module")
def expected(encoder):
    session = onnxruntime.InferenceSession(encoder)
    return session.run(None, {"input_ids": IDS, "attention_mask": MASK})[0]


@pytest.fixture
def files(partita):
    np.save("ids.npy", np.asfortranarray(IDS).astype(">i4"))
    np.save("attention_mask.npy", MASK.astype(bool))
    np.savez_compressed("named.npz", attention_mask=MASK.astype(float), input_ids=IDS)
    np.savez("unnamed.npz", IDS, MASK)
    safetensors.numpy.save_file({"input_ids": IDS, "attention_mask": MASK}, "both.safetensors")
    both = {"input_ids": IDS.tolist(), "attention_mask": MASK.tolist()}
    Path("both.JSON").write_text(json.dumps(both), "utf-16")


@pytest.mark.parametrize(
    "inputs",
    [
        ["ids.npy", "attention_mask.npy"],
        ["attention_mask.npy", "ids.npy"],
        ["attention_mask=named.npz", "input_ids=ids.npy"],
        ["named.npz"],
        ["unnamed.npz"],
        ["both.safetensors"],
        ["both.JSON"],
        [f"attention_mask={MASK.tolist()}", f"{IDS.tolist()}"],
    ],
    ids=" ".join,
)
def test_inputs_come_in_any_form(partita, files, encoder, expected, inputs):
    assert partita("run", encoder, *inputs, "-o", "out.npy").text() == "states: float32[2, 3, 32]\n"
    assert_same(np.load("out.npy"), expected)


def test_an_array_that_the_model_does_not_take_gets_a_warning(partita, encoder):
    np.savez("in.npz", input_ids=IDS, attention_mask=MASK, labels=IDS)
    outcome = partita("run", encoder, "in.npz")
    assert (outcome.status, outcome.err) == (
        0,
        "warning: in.npz: the model has no input 'labels'\n",
    )


@pytest.mark.parametrize(
    ("name", "load"), [("y.npz", np.load), ("y.safetensors", safetensors.numpy.load_file)]
)
def test_several_outputs_are_saved_by_name(partita, written, name, load):
    partita("run", written(TWO_OUTPUTS), "[1, 2.5]", "-o", name).text()
    saved = dict(load(name))
    assert_same(
        [saved.pop("file"), saved.pop("size")], [np.log(np.float32([1, 2.5])), np.array([2])]
    )
    assert not saved


def test_json_holds_the_values_and_stays_json(partita, written):
    assert partita("run", written(TWO_OUTPUTS), "[1, 0, -1]", "--json").json() == {
        "file": {"dtype": "float32", "shape": [3], "values": [0, "-inf", "nan"]},
        "size": {"dtype": "int64", "shape": [1], "values": [3]},
    }


def test_bfloat16_is_read_and_written(partita, written):
    model = written("g (bfloat16[n] x) => (bfloat16[n] y) { y = Neg(x) }")
    partita("run", model, "[1.5, 2]", "-o", "y.safetensors").text()
    partita("run", model, "y.safetensors", "-o", "z.npy").text()
    assert_same(np.load("z.npy"), np.float32([1.5, 2]))


def test_a_file_that_leaves_a_rank_open_runs_and_compiles_with_a_sample(partita, written):
    model = onnx.load(written("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "open.onnx")
    assert partita("run", "open.onnx", "[[1]]", "--json").json()["y"]["values"] == [[-1]]
    assert "give a sample of each input: 'x'" in partita("compile", "open.onnx").error()
    partita("compile", "open.onnx", "[[1]]").text()
    assert_same(pt.load("open.partita")(floats(2, 3)), -floats(2, 3))


def test_a_saved_function_takes_each_set_of_inputs_that_it_was_called_with(partita):
    model, x = pt.jit(lambda x, shift=None: -x if shift is None else x + shift), floats(3)
    model(x), model(x, x)
    model.save("f.partita")
    for inputs, expected in [(["[1]"], [-1]), (["[1]", "shift=[5]"], [6])]:
        assert partita("run", "f.partita", *inputs, "--json").json()["output"]["values"] == expected
    assert partita("check", "f.partita", "[1]", "--json").json()["passed"]


def test_a_saved_function_takes_ints_and_keeps_a_dtype_that_it_has(partita):
    model = pt.jit(lambda x, n: {"head": x[:n] / 3, "sizes": (n, x.size(0))})
    for dtype in (np.float64, np.float32):
        model(np.ones(4, dtype), 2)
    model.save("f.partita")
    np.save("x.npy", np.ones(3))
    results = partita("run", "f.partita", "x.npy", "n=2", "--json").json()
    values = {name: result["values"] for name, result in results.items()}
    assert values == {"head": [1 / 3] * 2, "sizes_0": 2, "sizes_1": 3}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["ids.npy"], "no value is given for 'attention_mask'"),
        (["ids.npy"] * 3, "got 3 inputs, but the model takes 'input_ids', 'attention_mask'"),
        (["mask=ids.npy"], "there is no input 'mask'"),
        (["named.npz", "input_ids=ids.npy"], 'input "input_ids" is given twice'),
        (["twice.json"], 'input "input_ids" is given twice'),
        (["input_ids=unnamed.npz"], 'holds 2 arrays, and not one named "input_ids"'),
        (["missing.npy"], "missing.npy: No such file"),
        (["ids.csv"], "does not end in .npy, .npz, .safetensors, .json"),
        (["[[1.5]]", "[[1]]"], "takes int64, which cannot hold 1.5 at [0, 0]"),
        (["[[30522]]", "[[1]]"], "index 30522"),
        (["[1]", "[1]"], "must have shape (batch, seq), but has (1,)"),
        (["cut.npy"], "cut.npy is not a valid .npy file"),
        (["cut.npz"], "cut.npz is not a valid .npz file"),
        (["cut.safetensors"], "cut.safetensors is not a valid .safetensors file"),
        (["pickled.npy"], "pickled"),
        (["\x1b[2J.npy"], r"\x1b[2J.npy: No such file"),
        (["named.npz", "-o", "named.npz"], "would overwrite what is being read"),
        (["named.npz", "-o", "out.txt"], "must end in .npy or .npz or .safetensors"),
        (["named.npz", "-o", "nowhere/out.npy"], "there is no folder nowhere"),
        (["named.npz", "--device", "tpu"], "there is no device 'tpu'"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(partita, files, encoder, inputs, message):
    for whole in map(Path, ("ids.npy", "named.npz", "both.safetensors")):
        Path(f"cut{whole.suffix}").write_bytes(whole.read_bytes()[:-9])
    np.save("pickled.npy", np.array([{}]))
    Path("twice.json").write_text('{"input_ids": [[1]], "input_ids": [[2]]}')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = partita("run", encoder, *inputs)
    assert message in outcome.error() and not outcome.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_one_npy_file_is_not_given_several_outputs(partita, written):
    assert (
        "cannot hold 2 outputs"
        in partita("run", written(TWO_OUTPUTS), "[1]", "-o", "y.npy").error()
    )
