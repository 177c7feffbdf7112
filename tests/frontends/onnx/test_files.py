"""Files, their external data, and what is said about a model that cannot be compiled."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import partita as pt
from tests.frontends.onnx.oracle import assert_same, floats, parse

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4096\n"
WEIGHT = floats(32, 32)


def linear():
    model = parse("g (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "linear.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="weights.bin")
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_once_from_beside_the_model(stored, device):
    model = pt.compile(stored, device=device)
    stored.with_name("weights.bin").write_bytes(bytes(4096))
    assert_same(model(floats(3, 32)), floats(3, 32) @ WEIGHT)


def test_a_model_and_its_data_may_both_be_links_into_a_cache(stored, tmp_path, device):
    for name in ("linear.onnx", "weights.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        blob = stored.with_name(name).rename(stored.with_name(f"blob-{len(name)}-{name[0]}"))
        (tmp_path / "snapshot" / name).symlink_to(blob)
    model = pt.compile(tmp_path / "snapshot" / "linear.onnx", device=device)
    assert_same(model(floats(3, 32)), floats(3, 32) @ WEIGHT)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_is_confined_to_the_folder(stored, tmp_path, way):
    outside = stored.with_name("weights.bin").rename(tmp_path / "weights.bin")
    if way == "link":
        stored.with_name("weights.bin").symlink_to(outside)
    else:
        relocate(stored, "../weights.bin" if way == "parent" else str(outside))
    with pytest.raises(pt.FormatError, match="outside the model's folder"):
        pt.compile(stored)


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "missing"), (POINTER, "Git LFS pointer"), (bytes(100), "truncated")],
    ids=["missing", "pointer", "short"],
)
def test_a_bad_data_file_is_named(stored, contents, message):
    data = stored.with_name("weights.bin")
    data.unlink()
    if contents is not None:
        data.write_bytes(contents)
    with pytest.raises(pt.FormatError, match=f'"w".*"weights.bin".*{message}'):
        pt.compile(stored)


def test_external_data_needs_a_path(stored):
    with pytest.raises(pt.FormatError, match="pass the model's path"):
        pt.compile(stored.read_bytes())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (POINTER, "Git LFS pointer"),
        (b"PK\x03\x04....", "zip archive"),
        (b"<!DOCTYPE html>", "web page"),
        (b"just some text", "not an ONNX model"),
    ],
    ids=["missing", "empty", "pointer", "zip", "page", "text"],
)
def test_a_file_that_is_no_model_is_named(tmp_path, contents, message):
    path = tmp_path / "odd {name}.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(pt.FormatError, match=rf"odd \{{name\}}.onnx.*{message}"):
        pt.compile(path)


def test_a_file_cut_short_anywhere_is_refused():
    model = linear()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(pt.FormatError, match="truncated"):
            pt.compile(whole[:length])


def test_a_changed_byte_gives_a_model_or_an_error_of_ours():
    text = """g (float[n, 4] x) => (float[?, ?] y) <int64[2] s = {-1, 2}> {
        a = Reshape(x, s)
        b = Transpose<perm = [1, 0]>(a)
        y = Softmax<axis = 0>(b)
    }"""
    whole, refused = parse(text).SerializeToString(), 0
    for position in range(len(whole)):
        for change in (1, 0x80):
            damaged = bytearray(whole)
            damaged[position] ^= change
            try:
                pt.compile(bytes(damaged), device="reference")
            except pt.Error:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z)", '"z", which nothing defines'),
        ("y = Neg(x) y = Abs(x)", '"y" a second time'),
        ("z = Neg(y) y = Abs(z)", "depends on its own result"),
        ("y = Add(x)", "cannot take 1 inputs"),
        ("y = Concat(x, x)", 'lacks its attribute "axis"'),
        ("y = Softmax<axes = 0>(x)", 'the attribute "axes"'),
        ("y = Softmax<axis = 0.5>(x)", "of type int"),
        ("i = Shape(x) y = Add(x, i)", "Add needs one dtype, but got float32 and int64"),
        ("y = DepthToSpace<blocksize = 2>(x)", "DepthToSpace"),
    ],
)
def test_an_invalid_graph_is_refused_with_the_cause(body, message):
    with pytest.raises(pt.Error, match=message):
        pt.compile(parse(f"g (float[n] x) => (float[n] y) {{ {body} }}"))


def test_nodes_may_be_out_of_order(device):
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(z) z = Abs(x) }")
    assert_same(pt.compile(model, device=device)(floats(4)), -abs(floats(4)))


def test_a_sparse_initializer_is_filled_with_zeros(device):
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    places = numpy_helper.from_array(np.array([[0, 1], [1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    result = pt.compile(model, device=device)(np.ones((2, 2), np.float32))
    assert result.tolist() == [[1, 6], [8, 1]]


def test_one_error_lists_every_unsupported_operator_and_its_place():
    text = """g (float[3, 3] x, bool c) => (float y) {
        [first] a = Det(x)
        [second] b = com.microsoft.Inverse(x)
        [third] t = Cast<to = 8>(x)
        y = If(c) <
            then_branch = t () => (float p) { [inner] p = Det(b) },
            else_branch = e () => (float q) { q = Identity(a) }>
    }"""
    with pytest.raises(pt.UnsupportedError) as caught:
        pt.compile(parse(text))
    assert str(caught.value).splitlines()[1:] == [
        '  Det, at node "first", node "inner"',
        '  com.microsoft.Inverse, at node "second"',
        '  Cast with the element type string, at node "third"',
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "older than 7"), (99, "too new")])
def test_an_opset_out_of_range_is_refused(opset, message):
    with pytest.raises(pt.UnsupportedError, match=message):
        pt.compile(parse("g (float[n] x) => (float[n] y) { y = Add(x, x) }", opset))
