"""Exported libraries, called from C."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import partita as pt
from partita.backends.cpu.export.api import Outcome
from partita.exporting import export
from tests.exporting.harness import STRICT, Caller, Failure, build
from tests.frontends.onnx.oracle import parse
from tests.saving.samples import assert_same, floats

WEIGHT, TABLE = floats(16, 64), floats(10, 16)


def compiled(model, inputs=None):
    return pt.compile(model, inputs, device="reference")


def gated(x, rows, parts):
    gate, up = pt.split_even((x + pt.embedding(rows, TABLE)) @ WEIGHT, 2, 1)
    return pt.silu(gate) * up, pt.split_even(x, parts)[0], x.size(0) * 2, None, x[x > 1]


@pytest.fixture(scope="module")
def model():
    rows = pt.Dim("100% n", max=500)
    return compiled(gated, [pt.Spec((rows, 16)), pt.Spec((rows,), "int64"), int])


@pytest.fixture(scope="module")
def caller(model, tmp_path_factory):
    return Caller(model, tmp_path_factory.mktemp("a folder's name"))


def call(n, parts=1):
    return floats(n, 16), np.arange(n) % 10, parts


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_one_library_serves_every_shape(caller, threads):
    calls = [call(0), call(1), call(6, 3), call(500, 2)]
    for (x, rows, parts), outputs in zip(calls, caller.run(calls, threads), strict=True):
        gate, up = torch.from_numpy((x + TABLE[rows]) @ WEIGHT).chunk(2, 1)
        expected = [nn.SiLU()(gate) * up, np.split(x, parts)[0], 2 * len(x), x[x > 1]]
        assert_same(outputs, expected, 1e-4)


def test_a_failed_check_gives_the_message_that_python_does(model, caller):
    calls = [call(501), call(7, 2), call(4, 0), (floats(2, 16), np.array([3, 12]), 1)]
    *failures, last = caller.run([*calls, call(2)])
    for given, failure in zip(calls, failures, strict=True):
        with pytest.raises(pt.Error) as error:
            model(*given)
        assert failure == Failure(Outcome.CHECK_FAILED, str(error.value))
    assert last[0].shape == (2, 32)


def test_inputs_of_the_wrong_kind_are_named(caller):
    x, rows, parts = call(2)
    cases = {
        'input "x" must have dtype PARTITA_FLOAT32, but has 13': (x.astype(float), rows, parts),
        'input "x" must have shape (100% n, 16), but has rank 1': (x[0], rows, parts),
        'input "x" must have shape (100% n, 16), but has (2, 3)': (x[:, :3], rows, parts),
        'input "x" must have shape (100% n, 16), but has (-2, 16)': (
            ("float32", (-2, 16)),
            rows,
            1,
        ),
        'input "rows" must have shape (100% n,), but has (1,), and 100% n = 2': (
            x,
            rows[:1],
            parts,
        ),
        'the data of input "x" is null or not aligned': (("float32", (2, 16)), rows, parts),
    }
    assert caller.run(cases.values()) == [Failure(Outcome.BAD_INPUT, text) for text in cases]


def test_sizes_beyond_memory_are_errors(tmp_path):
    caller = Caller(compiled(lambda x, n: x.expand(n, n) + 1, [pt.Spec((1,)), int]), tmp_path)
    failures = caller.run([(floats(1), 2**27), (floats(1), 2**40)])
    assert [failure.status for failure in failures] == [Outcome.NO_MEMORY, Outcome.TOO_LARGE]


def test_other_weights_are_refused(caller):
    path = caller.files.weights
    whole = path.read_bytes()
    swapped = whole[8:16] + whole[:8] + whole[16:]
    for contents in (whole[:-1], whole + b"\0", whole[:-1] + b"\1", swapped):
        path.write_bytes(contents)
        failure = caller.run([])
        assert (failure.status, "damaged" in failure.message) == (Outcome.BAD_WEIGHTS, True)
    path.unlink()
    assert caller.run([]).message == f"cannot read {path}: No such file or directory"
    path.write_bytes(whole)


def test_the_library_needs_no_python_and_shows_only_its_four_functions(caller):
    def listed(*command):
        return subprocess.check_output([*command, caller.files.library], text=True).splitlines()

    shown = [line.split()[-1] for line in listed("nm", "-D", "--defined-only")]
    assert shown == ["model_load", "model_release", "model_run", "model_unload"]
    needed = {
        line.split("[")[1].split(".")[0] for line in listed("readelf", "-d") if "NEEDED" in line
    }
    assert needed <= {"libc", "libm", "libgcc_s", "libpthread"}


def test_names_stay_text_in_the_header(tmp_path):
    name = '*/ "\\\n#error ??/ %s é'
    export(compiled(lambda **x: {name: x[name] * 2}, {name: pt.Spec((name,))}), tmp_path, "model")
    (source := tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\n'
        'int main(void) { printf("%s|%s", model_inputs[0].name, model_outputs[0].shape); }\n'
    )
    assert subprocess.check_output(build(source, tmp_path), text=True) == f"{name}|({name},)"
    subprocess.run(["c++", "-fsyntax-only", *STRICT, "-x", "c++", source], check=True)


def test_state_changes_from_run_to_run_and_inputs_change_in_place(tmp_path):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            return self.total.add_(x.mul_(2).sum()) * 1

    model = compiled(Counter(), [pt.Spec(("n",))])
    totals = Caller(model, tmp_path).run([[np.ones(n, np.float32)] for n in (1, 3)])
    assert [total.tolist() for (total,) in totals] == [[3, 3], [9, 9]]

    library, handle, x = ctypes.CDLL(tmp_path / "libmodel.so"), ctypes.c_void_p(), floats(3)
    tensors = np.zeros((2, 35), np.int64)
    tensors[0, :4] = x.ctypes.data, 12, 1, 3
    weights = bytes(tmp_path / "model.weights")
    assert library.model_load(ctypes.byref(handle), weights, ctypes.c_int64(1), None) == 0
    assert library.model_run(handle, tensors[0].ctypes, tensors[1].ctypes, None) == 0
    assert_same(x, floats(3) * 2)


def test_a_random_model_draws_anew_on_each_run(tmp_path):
    model = compiled(parse("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"))
    (first,), (second,) = Caller(model, tmp_path).run([[floats(1000)]] * 2)
    assert abs(first.mean() - 0.5) < 0.1
    assert abs(first - second).mean() > 0.2


def test_views_pieces_and_numbers_become_arrays(tmp_path):
    def function(x, scale):
        return [
            x.mT[1:],
            pt.tensor_split(x, 2, 1),
            x.size(0) > 2,
            scale,
            pt.unbind(x[:, :0][:0].sum(1)[None]),
        ]

    model = pt.jit(function, device="reference")
    model(floats(3, 5), 0.5)
    x = floats(2, 3)
    (outputs,) = Caller(model, tmp_path).run([[x]])
    assert_same(outputs, [x.T[1:], x[:, :2], x[:, 2:], False, 0.5, floats(0)])


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(model, tmp_path):
    pieces = compiled(lambda x: pt.split(x, 2), [pt.Spec(("n",))])
    for error, message, given, options in [
        (pt.UnsupportedError, "unpack the pieces", pieces, {}),
        (pt.TraceError, "call it first", pt.jit(gated), {}),
        (pt.ArgumentError, "x86-64-v3", model, {"target": "riscv"}),
        (pt.ArgumentError, "letters", model, {"name": "../up"}),
        (pt.UnsupportedError, "no missing-cc; install", model, {"linker": "missing-cc"}),
        (pt.UnsupportedError, "could not link.*nonsense", model, {"linker": "cc --nonsense"}),
    ]:
        with pytest.raises(error, match=message):
            export(given, tmp_path, **options)
    assert not list(tmp_path.iterdir())


_SERVER = """
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include "plus.h"
#include "times.h"

enum { LENGTH = 200000 };
static float x[LENGTH];
static plus_model *plus;
static times_model *times;

static void *serve(void *wrong) {
    for (int64_t n = LENGTH; n > 0; n -= 4001) {
        partita_tensor input = {x, PARTITA_FLOAT32, 1, {n}}, middle, output;
        if (plus_run(plus, &input, &middle, 0)) return wrong;
        if (times_run(times, &middle, &output, 0)) return wrong;
        for (int i = 0; i < n; i++)
            if (((float *)output.data)[i] != (x[i] + 1) * 2) return wrong;
        plus_release(&middle);
        times_release(&output);
    }
    return 0;
}

int main(void) {
    pthread_t threads[4];
    void *wrong;
    int status;
    for (int i = 0; i < LENGTH; i++) x[i] = i;
    if (plus_load(&plus, "plus.weights", 2, 0)) return 1;
    if (times_load(&times, "times.weights", 2, 0)) return 1;
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], 0, serve, x);
    for (int n = 0; n < 4; n++)
        if (pthread_join(threads[n], &wrong) || wrong) return 2;
    if (fork() == 0) _exit(serve(x) != 0);
    return wait(&status) < 0 || status != 0;
}
"""


def test_two_libraries_serve_several_threads_and_a_forked_child(tmp_path):
    export(compiled(lambda x: x + 1, [pt.Spec(("n",))]), tmp_path, "plus")
    export(compiled(lambda x: x * 2, [pt.Spec(("n",))]), tmp_path, "times")
    (source := tmp_path / "server.c").write_text(_SERVER)
    subprocess.run(
        build(source, tmp_path, ["plus", "times"]), cwd=tmp_path, check=True, timeout=600
    )
