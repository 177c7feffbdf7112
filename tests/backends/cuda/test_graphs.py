import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import partita as pt
from partita.backends.cuda import gpus, graphs

pytestmark = pytest.mark.slow  # Each compiles its kernels for sm_90.

WIDTH = 8
WEIGHT = torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0)) / 3
ROWS = pt.Spec((pt.Dim("n", max=1000), WIDTH))


def layers(x, weight=WEIGHT):
    for _ in range(4):
        x = (x @ weight).tanh()
    return x


def eager(x, weight=WEIGHT):
    return layers(x, weight.to(x.device))


@pytest.fixture
def replays(hardware, monkeypatch):
    """A list that grows by one with each replay."""
    seen, replay = [], graphs.Graphs._replay

    def counted(self, recording, inputs):
        seen.append(recording)
        return replay(self, recording, inputs)

    monkeypatch.setattr(graphs.Graphs, "_replay", counted)
    return seen


def test_repeated_shapes_are_replayed_and_results_belong_to_the_caller(replays, place):
    model = pt.compile(layers, [ROWS], device="cuda")
    inputs = [torch.randn(rows, WIDTH, device=place) for rows in [3, 5] * 6]
    results = [model(x) for x in inputs]
    assert len(replays) == 6 and len({id(recording) for recording in replays}) == 2
    torch.testing.assert_close(results, list(map(eager, inputs)))


def test_an_input_that_stays_put_is_read_live_until_it_moves(replays, place):
    model = pt.compile(layers, [ROWS, pt.Spec((WIDTH, WIDTH))], device="cuda")
    inputs, weight = [torch.randn(3, WIDTH, device=place) for _ in range(5)], WEIGHT.to(place) * 1
    for x in inputs:
        weight *= 0.9
        torch.testing.assert_close(model(x, weight), eager(x, weight))
    assert list(replays[-1].copies) == [0]
    for x, moved in [(x, weight * n) for n, x in enumerate(inputs)]:
        torch.testing.assert_close(model(x, moved), eager(x, moved))
    assert list(replays[-1].copies) == [0, 1]


def test_a_bad_index_in_a_replay_is_an_error_and_the_next_call_works(replays, place):
    model = pt.compile(
        lambda ids: layers(pt.embedding(ids, WEIGHT)), [pt.Spec(("n",), "int64")], device="cuda"
    )
    good = [torch.tensor([n, 7 - n], device=place) for n in range(6)]
    for ids in good[:3]:
        model(ids)
    for bad in (8, -1, 2**40):
        with pytest.raises(pt.BoundsError, match=str(bad)):
            model(torch.tensor([0, bad], device=place))
    before = len(replays)
    for ids in good[3:]:
        torch.testing.assert_close(model(ids), eager(WEIGHT.to(place)[ids]))
    assert before >= 3 and len(replays) == before + 3


def test_each_value_of_an_integer_argument_has_its_own_graph(replays, place):
    model = pt.compile(lambda x, start: layers(x[start:]), [ROWS, int], device="cuda")
    x = torch.randn(6, WIDTH, device=place)
    for start in [1, 4] * 5:
        torch.testing.assert_close(model(x, start), eager(x[start:]))
    assert len(replays) == 4


def test_a_size_that_comes_from_data_is_never_replayed(replays, place):
    model = pt.compile(lambda x: layers(x[x[:, 0] > 0]), [ROWS], device="cuda")
    for _ in range(5):
        x = torch.randn(6, WIDTH, device=place)
        torch.testing.assert_close(model(x), eager(x[x[:, 0] > 0]))
    assert not replays


def test_a_loop_and_library_calls_are_replayed(replays, place):
    taps = torch.randn(2, 2, 3)

    def block(t, x, taps):
        x = t.conv1d(x, taps, padding=1)
        return t.scaled_dot_product_attention(x, x, x, is_causal=True).sort(-1)[0]

    model = pt.compile(
        lambda x: pt.cat(x.split(2).map(lambda piece: block(pt, piece, taps))),
        [pt.Spec(("n", 2, WIDTH))],
        device="cuda",
    )
    for x in [torch.randn(3, 2, WIDTH) for _ in range(5)]:
        wanted = block(torch.nn.functional, x, taps)
        torch.testing.assert_close(model(x.to(place)).cpu(), wanted, rtol=1e-4, atol=1e-4)
    assert len(replays) == 2


def test_graphs_stay_within_their_memory_and_give_it_back(replays, hardware, place, monkeypatch):
    gc.collect()
    before, megabytes = hardware.graph_bytes, (hardware.graph_bytes >> 20) + 1
    monkeypatch.setenv("PARTITA_CUDA_GRAPH_MB", str(megabytes))

    def products(x):
        return x @ x.mT @ x @ x.mT @ x @ x.mT @ x

    model = pt.compile(products, [ROWS], device="cuda")
    for rows, replayed in ((600, 0), (3, 1)):  # The first needs 1.4 MB.
        x = torch.rand(rows, WIDTH, device=place)
        for _ in range(4):
            torch.testing.assert_close(model(x), products(x), rtol=1e-4, atol=0)
        assert len(replays) == replayed
    assert hardware.graph_bytes > before
    del model, replays[:]
    gc.collect()
    assert hardware.graph_bytes == before


def test_models_share_a_streams_memory_and_outlive_each_other(replays, place):
    first, second = (pt.compile(layers, [ROWS], device="cuda") for _ in range(2))
    x = torch.randn(3, WIDTH, device=place)
    results = [model(x) for model in (first, second) * 4]
    assert len(replays) == 2 and replays[0].pool is replays[1].pool
    del first, replays[:]
    gc.collect()
    torch.cuda.empty_cache()
    torch.testing.assert_close([*results, second(x)], [eager(x)] * 9)


def test_a_budget_of_zero_turns_graphs_off(replays, place, monkeypatch):
    monkeypatch.setenv("PARTITA_CUDA_GRAPH_MB", "0")
    model, x = pt.compile(layers, [ROWS], device="cuda"), torch.randn(3, WIDTH, device=place)
    torch.testing.assert_close([model(x) for _ in range(4)], [eager(x)] * 4)
    assert not replays
    monkeypatch.setenv("PARTITA_CUDA_GRAPH_MB", "lots")
    with pytest.raises(pt.ArgumentError, match="PARTITA_CUDA_GRAPH_MB"):
        pt.compile(layers, [ROWS], device="cuda")


def test_a_capture_that_fails_loses_no_result(replays, place, monkeypatch):
    def refuse(pool, work):
        raise RuntimeError("capture was invalidated")

    monkeypatch.setattr(gpus.Pool, "capture", refuse)
    model, x = pt.compile(layers, [ROWS], device="cuda"), torch.randn(3, WIDTH, device=place)
    with pytest.warns(UserWarning, match="without CUDA graphs") as warned:
        torch.testing.assert_close([model(x) for _ in range(5)], [eager(x)] * 5)
    assert len(warned) == 1 and not replays


def test_a_graph_made_in_inference_mode_serves_outside_it(replays, place):
    model = pt.compile(layers, [ROWS], device="cuda")
    inputs = [torch.randn(3, WIDTH, device=place) for _ in range(4)]
    with torch.inference_mode():
        for x in inputs[:3]:
            model(x)
    torch.testing.assert_close(model(inputs[3]), eager(inputs[3]))
    assert len(replays) == 1


def test_threads_share_a_graph_on_one_stream_and_not_across_streams(replays, hardware, place):
    model = pt.compile(layers, [ROWS], device="cuda")
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    batches = [[torch.randn(3, WIDTH, device=place) for _ in range(4)] for _ in range(4)]
    hardware.wait()

    def serve(stream, inputs):
        with torch.cuda.stream(stream):
            torch.testing.assert_close(list(map(model, inputs)), list(map(eager, inputs)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, streams * 2, batches))
    assert len(replays) == 10 and len({id(recording) for recording in replays}) == 2


def test_a_call_can_be_part_of_the_callers_own_graph(replays, place):
    model, x = pt.compile(layers, [ROWS], device="cuda"), torch.randn(3, WIDTH, device=place)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        model(x), model(x)
        graph.capture_begin()
        result = model(x)
        graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    x *= 2
    graph.replay()
    torch.testing.assert_close(result, eager(x))
    assert not replays
