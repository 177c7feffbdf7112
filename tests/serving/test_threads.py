"""Many callers at once, signals, `fork`, and the end of the process."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import partita as pt
from tests.serving.models import Layer, endless, in_fresh_process, rows

COUNTS = [0, 1, 7, 300, 33, 1500]


def _on_eight_threads(work):
    together = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: (together.wait(), work(number)), range(8)))


def test_eight_threads_share_one_model_and_survive_each_others_errors():
    layer = Layer(threads=3)

    def work(number):
        for count in COUNTS * 4:
            layer.check(rows(count, number))
            with pytest.raises(pt.ShapeError, match=rf"\({count}, 63\)"):
                layer.model(rows(count)[:, 1:])

    _on_eight_threads(work)


@pytest.mark.slow
def test_eight_threads_compile_and_call_models_of_their_own():
    def work(number):
        layer = Layer(number, threads=1 + number % 4, scale=0.1 + number / 100)
        for count in COUNTS * 5:
            layer.check(rows(count, number))

    _on_eight_threads(work)


def test_threads_that_make_the_first_call_together_get_one_compilation():
    model = pt.jit(lambda x: x * 3 + 1)
    _on_eight_threads(
        lambda n: np.testing.assert_allclose(model(rows(n)), rows(n) * 3 + 1, 0, 1e-5)
    )
    assert len(model.compilations) == 1


def test_a_later_call_never_changes_an_earlier_result():
    model = pt.jit(lambda x: x + 1)
    kept = [(x, model(x)) for x in map(rows, [2000, 2000, 1990, 3, 3, 2000])]
    views = [(x[1:], model(x)[1:]) for x, _ in kept]
    for x, _ in kept:
        model(-x)
    del model
    assert all(np.array_equal(result, x + 1) for x, result in kept + views)


def _keep_busy(*jobs):
    def forever(job):
        for number in itertools.count():
            job(number)

    for job in jobs:
        threading.Thread(target=forever, args=(job,), daemon=True).start()


def forking(forks):
    layer, x = Layer(), rows(2000)
    layer.check(x)
    _keep_busy(*[lambda n: layer.model(x)] * 2, lambda n: Layer(scale=n + 0.5))
    for _ in range(forks):
        time.sleep(0.013)
        if not (child := os.fork()):
            signal.alarm(120)
            layer.check(x)
            assert psutil.Process().num_threads() == 2, "the child starts a worker of its own"
            assert pt.jit(lambda x: x * 7)(np.ones(1)) == 7
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    layer.check(x)


@pytest.mark.slow
def test_a_forked_child_calls_and_compiles_whatever_other_threads_were_doing():
    in_fresh_process(forking, 20)


def leaving(delay):
    layer, loop, x = Layer(), endless(), rows(3000)
    _keep_busy(
        *[lambda n: layer.model(x)] * 3,
        lambda n: loop(np.empty((10**6, 0), np.float32), np.zeros(8, np.float32)),
        lambda n: Layer(scale=n + 0.5),
    )
    time.sleep(delay)
    globals()["outlives_its_model"] = Layer().model(x)
    print("leaving")


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 0.05, 0.3])
def test_the_process_ends_cleanly_while_threads_call_and_compile(delay):
    assert in_fresh_process(leaving, delay) == "leaving\n"


def interrupted():
    model, state = endless(), np.zeros(8, np.float32)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for _ in range(2):  # Through Python at first, and then by the shortcut.
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model(np.empty((10**6, 0), np.float32), state)
        np.testing.assert_allclose(model(np.empty((1, 0), np.float32), state), np.tanh(1), 1e-6)


@pytest.mark.slow
def test_ctrl_c_ends_a_long_loop_and_the_model_still_works():
    in_fresh_process(interrupted)


def idling():
    Layer(threads=4).check(rows(5000))
    process = psutil.Process()
    assert process.num_threads() == 4
    workers = [psutil.Process(t.id) for t in process.threads() if t.id != process.pid]
    while any(worker.status() != psutil.STATUS_SLEEPING for worker in workers):
        time.sleep(0.01)
    before = [worker.num_ctx_switches() for worker in workers]
    time.sleep(0.3)
    assert all(worker.status() == psutil.STATUS_SLEEPING for worker in workers)
    print(
        sum(
            w.num_ctx_switches().voluntary - b.voluntary
            for w, b in zip(workers, before, strict=True)
        )
    )


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows each thread's state")
@pytest.mark.slow
def test_idle_workers_sleep_and_never_wake():
    assert int(in_fresh_process(idling)) <= 2 * 3  # Allows for the process being stopped once.


def on_a_small_stack(size):
    first, second, third = (np.tile(rows(64, n), (4, 4)) / 16 for n in range(3))

    def function(x):
        mixed = (x @ first) * (x @ second) + (x @ x.mT) @ x + x @ third
        return pt.scaled_dot_product_attention(mixed, x, x, is_causal=True).sort(-1)[0]

    model, x = pt.jit(function), np.tile(rows(200), (1, 4))
    wanted = model(x)
    threading.stack_size(size)
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(model, x).result(), wanted)


@pytest.mark.slow
def test_a_caller_needs_only_the_stated_stack():
    in_fresh_process(on_a_small_stack, 512 << 10)
