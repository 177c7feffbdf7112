"""Every kind of model, through a file and through a pickle."""

import collections
import pickle
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

import partita as pt
from partita import saving
from partita.dtypes import BY_NAME
from partita.graph import Op
from partita.ops.composite import Composite
from partita.saving.operators import OPERATORS
from tests.frontends.onnx.oracle import Pair, parse
from tests.saving.samples import arguments, assert_same, floats, sampler


@pytest.fixture
def reloaded(tmp_path):
    def reload(model, device="reference"):
        model.save(tmp_path / "model.partita")
        return pt.load(tmp_path / "model.partita", device=device)

    return reload


def compiled(model, inputs=None):
    return pt.compile(model, inputs, device="reference")


def jitted(function):
    return pt.jit(function, device="reference")


def test_a_function_keeps_its_names_bounds_and_messages(reloaded, device):
    def halves(x, gain):
        return pt.split_even(x, 2, 1)[0] * gain

    model = compiled(halves, [pt.Spec((pt.Dim("rows", max=4), "width")), int])
    loaded, x = reloaded(model, device), floats(3, 6)
    assert_same(loaded(gain=3, x=x), x[:, :3] * 3)
    for bad in (floats(5, 6), floats(3, 5), floats(3), x.astype("int8")):
        with pytest.raises(pt.Error) as own:
            model(bad, 1)
        with pytest.raises(type(own.value)) as other:
            loaded(bad, 1)
        assert str(other.value) == str(own.value)


def test_every_trace_of_a_jitted_function_is_kept_through_two_saves(reloaded):
    model = sampler(device="reference")
    loaded = reloaded(reloaded(model))
    for n in (2, 120, 7):
        args, kwargs = arguments(n, 3)
        assert_same(loaded(*args, **kwargs), model(*args, **kwargs))
    assert len(loaded.compilations) == 2


def test_traces_are_told_apart_by_rank_dtype_and_fixed_values(reloaded, device):
    def function(x, by, mode="add"):
        return x + by if mode == "add" else x * by

    calls = [
        (floats(3), 2),
        (floats(3, 2), 2),
        (np.arange(3), 2),
        (floats(3), 0.5),
        (floats(3), np.float32(-0.0), "mul"),
        (floats(3), floats(3), "mul"),
    ]
    model = jitted(function)
    for call in calls:
        model(*call)
    loaded = reloaded(model, device)
    for call in calls:
        assert_same(loaded(*call), function(*call))
    with pytest.raises(pt.ArgumentError, match=r"saved for .*\{'x': array, 'by': 0\.5\}"):
        loaded(floats(3), 0.25)
    with pytest.raises(pt.Error, match="must have"):
        loaded(floats(3, 2, 1), 2)


def test_a_call_that_needs_a_new_trace_is_refused(reloaded):
    model = jitted(lambda x: x if x.size(0) > 2 else -x)
    model(floats(3))
    with pytest.raises(pt.ShapeError, match=r"(?s)x.size\(0\) = 1.*before saving"):
        reloaded(model)(floats(1))


def test_arguments_traced_by_name_or_in_a_dict_cannot_be_swapped(reloaded):
    model = jitted(lambda a, b: pt.cat([a, *b.values()]))
    one, two = floats(1), floats(2)
    model(b={"p": one, "q": two}, a=one)
    loaded = reloaded(model)
    assert_same(loaded(a=two, b={"p": two, "q": one}), np.concatenate([two, two, one]))
    with pytest.raises(pt.ArgumentError, match="by position"):
        loaded(two, {"p": two, "q": one})
    with pytest.raises(pt.ArgumentError, match="was saved for b="):
        loaded(a=two, b={"q": two, "p": one})


def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "model.partita").write_text("old")
    model = jitted(lambda x, function: function(x))
    with pytest.raises(pt.TraceError, match="call it first"):
        model.save(path)
    model(floats(2), pt.relu)
    with pytest.raises(pt.UnsupportedError, match=r"cannot be saved.*a function"):
        model.save(path)
    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "old")]


def test_constants_of_every_dtype_and_layout_keep_their_bits(reloaded):
    values = np.array([[0, 1, -0.0], [2, 100, 3]])
    constants = [values.astype(dtype).T for dtype in BY_NAME.values()]
    constants += [np.array(np.nan), np.zeros((0, 2)), floats(300, 300).astype(ml_dtypes.bfloat16)]
    loaded = reloaded(compiled(lambda: constants, []))
    for own, other in zip(pickle.loads(pickle.dumps(loaded))(), constants, strict=True):
        assert (own.dtype, own.shape, own.tobytes()) == (other.dtype, other.shape, other.tobytes())


def test_onnx_keeps_loops_branches_and_the_names_of_outputs(reloaded, device):
    pair = Pair(
        """g (float[n] x, int64 most, bool go) => (float[?] last, float[?] totals)
        <float limit = {40}> {
            last, totals = Loop(most, go, x) <
                body = b (int64 i, bool c, float[?] s) => (bool more, float[?] t, float total) {
                    t = Concat<axis = 0>(s, s, x)
                    total = ReduceSum<keepdims = 0>(t)
                    more = Less(total, limit)
                }>
        }""",
        "reference",
    )
    loaded = reloaded(pair.model, device)
    assert loaded.compilations[0].program.calls.output_names == ("last", "totals")
    for n, most, go in [(1, 100, True), (3, 2, True), (2, 0, True), (2, 5, False)]:
        feed = {"x": np.ones(n, np.float32), "most": np.array(most), "go": np.array(go)}
        assert_same(loaded(**feed), pair.oracle.run(None, feed))


def test_onnx_keeps_sequences_optionals_and_overridden_initializers(reloaded):
    model = compiled(
        parse(
            """g (seq(float[?]) xs, optional(float[?]) o, float[1] w) => (float[?] y, bool has)
            <float[1] w = {2}> {
                joined = ConcatFromSequence<axis = 0>(xs)
                y = Mul(joined, w)
                has = OptionalHasElement(o)
            }"""
        )
    )
    xs, w = [floats(2), floats(3)], floats(1)
    model(xs), model(xs, floats(4), w)
    loaded, joined = reloaded(model), np.concatenate(xs)
    assert_same(loaded(xs), (joined * 2, False))
    assert_same(loaded(xs, None), (joined * 2, False))
    assert_same(loaded(xs, w=w, o=floats(1)), (joined * w, True))
    with pytest.raises(pt.ArgumentError, match="was saved for xs="):
        loaded(xs[:1], floats(1), w)


def test_a_random_model_draws_anew_on_each_call(reloaded):
    loaded = reloaded(
        compiled(parse("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"))
    )
    first, second = loaded(floats(1000)), loaded(floats(1000))
    assert abs(first.mean() - 0.5) < 0.1
    assert abs(first - second).mean() > 0.2


Totals = collections.namedtuple("Totals", "total parts")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)
        self.register_buffer("calls", torch.zeros(2))
        self.register_buffer("twice", torch.zeros(2))

    def forward(self, xs, unused=None, *, extra, flip=False):
        self.calls += 1
        self.twice += 2
        y = self.layer(xs[0]) + extra["bias"] + self.calls[0] * self.twice[1]
        return Totals(y.flip(0) if flip else y, {"second": xs[1] * 2})


@pytest.mark.parametrize("way", ["module", "program"])
def test_a_module_keeps_nested_arguments_and_its_state(reloaded, way):
    def call(n):
        xs = [torch.from_numpy(floats(n, 4)), torch.from_numpy(floats(n))]
        return {"xs": xs, "extra": {"bias": torch.ones(3)}, "flip": True}

    module = Nested().requires_grad_(False)
    if way == "module":
        model = compiled(module, call(2))
    else:
        rows = {0: torch.export.Dim("rows")}
        shapes = {"xs": [rows, rows], "extra": {"bias": None}, "flip": None}
        model = compiled(torch.export.export(module, (), call(2), dynamic_shapes=shapes))
    model(**call(3)), module(**call(3))
    loaded = reloaded(model)
    for n in (5, 1):
        actual = loaded(call(n)["xs"], flip=True, extra=call(n)["extra"])
        assert isinstance(actual[0], torch.Tensor)
        assert_same(actual, module(**call(n)))
    with pytest.raises(pt.ArgumentError, match="flip=True, but got False"):
        loaded(**call(2) | {"flip": False})


def test_an_input_that_is_changed_in_place_still_is(reloaded):
    class Increment(nn.Module):
        def forward(self, x):
            return x.add_(1) * 2

    x = np.zeros(3, np.float32)
    assert_same(reloaded(compiled(Increment(), [pt.Spec(("n",))]))(x), np.full(3, 2, np.float32))
    assert_same(x, np.ones(3, np.float32))


def test_a_pickle_holds_data_and_keeps_the_options(device):
    weight = floats(300, 300)
    model = pt.compile(lambda x: x @ weight, [pt.Spec(("n", 300))], threads=1, device=device)
    buffers = []
    pickled = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    assert len(pickled) < 4000
    copy = pickle.loads(pickled, buffers=buffers)
    assert copy.options == model.options
    assert_same(copy(floats(2, 300)), floats(2, 300) @ weight, 1e-4)


def test_a_composite_that_the_format_lacks_is_saved_as_its_definition(reloaded):
    @dataclass(frozen=True)
    class Square(Composite):
        def result_type(self, operands, builder):
            return operands[0]

        def decompose(self, x):
            return x * x

    model = compiled(lambda x: x.apply(Square()), [pt.Spec(("n",))])
    assert_same(reloaded(model)(floats(3)), floats(3) ** 2)


def test_the_format_lists_every_operator_that_a_front_end_can_make():
    def kinds(base):
        for kind in base.__subclasses__():
            yield from kinds(kind) if kind.__subclasses__() else [kind]

    ours = {kind for kind in kinds(Op) if kind.__module__.startswith("partita.ops.")}
    listed = {kind: {*fields} for kind, fields in OPERATORS.kinds.values()}
    assert {kind: {*kind.__match_args__} for kind in ours}.items() <= listed.items()


def test_equal_weights_are_stored_once(tmp_path):
    weight = floats(64, 64)
    model = jitted(lambda x: x @ weight @ weight.copy())
    model(floats(64)), model(floats(2, 64))
    model.save(tmp_path / "m")
    assert [x.shape for x in saving.read(tmp_path / "m").tensors.values()] == [(64, 64)]
