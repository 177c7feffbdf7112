import json
import multiprocessing
from contextlib import closing

import numpy as np
import pytest

import partita as pt
from partita.cli import checking, dims, engines
from partita.cli.samples import Samples
from partita.cli.subject import Subject
from partita.runtime.options import Options
from tests.docs.encoder import write_encoder


def sampled(path, *choices, inputs=()):
    return Samples(Subject(path, inputs, Options()), list(map(dims.parse, choices)))


def test_check_agrees_with_onnx_runtime_at_0_1_and_uneven_sizes(partita, encoder):
    report = partita("check", encoder, "--json").json()
    assert report["passed"] and report["against"].startswith("ONNX Runtime")
    assert [case["verdict"] for case in report["cases"]] == ["agrees"] * 24
    for name in ("batch", "seq"):
        sizes = {case["sizes"][name] for case in report["cases"]}
        assert {0, 1} < sizes and any(size > 8 and size % 2 for size in sizes)


def test_check_fails_against_a_model_with_other_weights(partita, encoder, tmp_path):
    partita("compile", write_encoder(tmp_path / "other.onnx", scale=1.001)).text()
    outcome = partita("check", "other.partita", "--against", encoder, "--shapes", "3")
    assert "3 of 3 shapes failed" in outcome.error()
    assert outcome.out.count('DIFFERS: "states" is off by more than 0.0001') == 3


@pytest.mark.slow
def test_check_fails_where_only_partita_refuses_or_nothing_is_compared(partita, written):
    source = written("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    pt.compile(lambda x: -pt.split_even(x, 2)[0].repeat(2), inputs=[pt.Spec(["n"])]).save(
        "m.partita"
    )
    outcome = partita("check", "m.partita", "--against", source, "--json")
    verdicts = {c["sizes"]["n"]: c["verdict"] for c in json.loads(outcome.out)["cases"]}
    assert (outcome.status, verdicts[0], verdicts[1], verdicts[2]) == (
        1,
        "agrees",
        "refused",
        "differs",
    )
    other = written("g (int32[n] x) => (int32[n] y) { y = Neg(x) }", "other.onnx")
    assert "no call was answered by both" in partita("check", source, "--against", other).error()
    assert "NumPy back end" in partita("check", "m.partita").text()


@pytest.mark.slow
def test_the_source_runtime_may_crash_without_ending_the_check(encoder):
    ones = np.ones((1, 2), np.int64)
    with closing(engines.Oracle(encoder, 1)) as oracle:
        others = set(multiprocessing.active_children())
        oracle.title()
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        worker.join()
        with pytest.raises(engines.RefusedError, match="crashed"):
            oracle.title()
        assert oracle({"input_ids": ones, "attention_mask": ones})[0].shape == (1, 2, 32)


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ([1.0, np.nan, np.inf], [1.00001, np.nan, np.inf], "agrees"),
        ([1e300, 1e300], [1e300, 1.1e300], "differs"),
        ([1.0, np.nan], [1.0, 0.0], "differs"),
        ([1.0, 0.0], [1.0, np.nan], "differs"),
        ([np.inf], [-np.inf], "differs"),
        ([0.1], [0.0], "differs"),
        ([10**9], [10**9 + 1], "differs"),
        ([1.0], [[1.0]], "differs"),
        ([1], [1.0], "differs"),
    ],
)
def test_integers_shapes_and_special_values_must_match_exactly(ours, theirs, verdict):
    assert checking.judged({}, {"y": np.array(ours)}, [np.array(theirs)], None).verdict == verdict


def test_random_inputs_span_a_table_and_masks_end_in_padding(encoder):
    samples = sampled(encoder, "batch=50", "seq=40")
    ids, mask = samples.inputs(samples.usual()[0], padded=True).values()
    assert 0 <= ids.min() < 1000 and 29000 < ids.max() < 30522
    assert mask[:, 0].all() and not mask.all() and (np.diff(mask) <= 0).all()


def test_sizes_follow_what_the_model_and_the_user_require(tmp_path):
    specs = [pt.Spec([pt.Dim("n", 20, 99, multiple_of=10), "m"]), pt.Spec(["k"])]
    pt.compile(lambda x, y: x[:, 3:] @ y, inputs=specs).save(path := tmp_path / "m.partita")
    samples = sampled(path, "k=2:40")
    cases = [samples.named(sizes) for sizes in samples.varied(20)]
    assert len({tuple(case.values()) for case in cases}) == 20
    assert all(c["n"] in range(20, 99, 10) and 2 <= c["k"] == c["m"] - 3 <= 40 for c in cases)
    with pytest.raises(pt.ShapeError, match="the model needs n <= 99"):
        sampled(path, "n=100").usual()


def test_sizes_beyond_any_memory_are_refused(partita, encoder):
    sizes = ["-d", f"batch={10**17}", "-d", f"seq={10**17}"]
    assert "no memory can hold" in partita("explain", encoder, *sizes).error()


def test_given_inputs_are_kept_and_set_the_other_sizes(encoder):
    samples = sampled(encoder, inputs=["[[5, 6, 7]]"])
    (sizes,) = samples.varied(10)
    ids, mask = samples.inputs(sizes).values()
    assert (ids.tolist(), mask.tolist()) == ([[5, 6, 7]], [[1, 1, 1]])


def test_bench_times_each_listed_size_beside_a_peer(partita, encoder):
    options = ["--peer", "onnxruntime", "--seconds", "0", "--threads", "1", "--json"]
    report = partita("bench", encoder, "-d", "batch=2", "-d", "seq=3,70", *options).json()
    assert [case["sizes"] for case in report["cases"]] == [{"batch": 2, "seq": n} for n in (3, 70)]
    assert all(list(case["times"]) == ["Partita", "ONNX Runtime"] for case in report["cases"])


def test_bench_leaves_out_a_peer_that_is_missing_unless_it_was_named(partita, encoder, monkeypatch):
    monkeypatch.setattr("partita.peers.runners.find_spec", lambda name: None)
    outcome = partita("bench", encoder, "--seconds", "0", "-d", "batch=1", "-d", "seq=1")
    assert outcome.text().split()[:3] == ["sizes", "Partita", "batch=1"]
    assert "warning: left out: onnxruntime is not installed" in outcome.err
    assert "pip install openvino" in partita("bench", encoder, "--peer", "openvino").error()
    assert "pytorch cannot read" in partita("bench", encoder, "--peer", "pytorch").error()


@pytest.mark.slow
def test_an_exported_program_with_nested_arguments_goes_through_every_command(partita):
    import torch

    class Module(torch.nn.Module):
        def forward(self, pair, n, flag, *, scale):
            low, high = pair[0].chunk(2, -1)
            return {"y": low * high * scale, "z": (pair[1] * n if flag else None,)}

    dynamic, rows = torch.export.Dim.DYNAMIC, torch.export.Dim("rows", max=40)
    arguments = ((torch.randn(3, 4), torch.randn(5)), 3, True), {"scale": torch.randn(2)}
    shapes = (({0: rows}, {0: dynamic}), dynamic, None, None)
    torch.export.save(torch.export.export(Module(), *arguments, dynamic_shapes=shapes), "m.pt2")
    partita("compile", "m.pt2", "-d", "pair[0].size(0)=1").text()
    results = partita("run", "m.partita", "[[1,2,3,4]]", "[5]", "2", "[1,10]", "--json").json()
    assert {name: own["values"] for name, own in results.items()} == {"y": [[3, 80]], "z_0": [10]}
    assert "against PyTorch" in partita("check", "m.pt2").text()
    assert "PyTorch" in partita("bench", "m.partita", "--against", "m.pt2", "--seconds", "0").text()
