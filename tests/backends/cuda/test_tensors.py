import subprocess
import sys

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import partita as pt
from partita.frontends.pytorch.segments import partition


def on_gpu(function):
    return pt.jit(function, device="cuda")


def test_views_of_inputs_and_of_results_share_their_memory(place):
    x = torch.randn(4, 6, device=place)
    turned, pieces, total = on_gpu(
        lambda x: (x.mT[1:].reshape(5, 2, 2), (x * 2).split(3), x.sum().long().item())
    )(x)
    torch.testing.assert_close((turned, pieces), (x.mT[1:].reshape(5, 2, 2), [*(x * 2).split(3)]))
    assert total == int(x.sum())
    assert turned.data_ptr() == x[0, 1].data_ptr()
    assert pieces[1].data_ptr() == pieces[0].data_ptr() + 3 * 6 * 4


def test_a_kernel_is_given_the_callers_memory_and_the_results(hardware, place, monkeypatch):
    launched, load = [], hardware.load

    class Spy:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            def launch(*arguments, stream):
                launched.append((arguments, stream))
                self.kernel[grid](*arguments, stream=stream)

            return launch

    monkeypatch.setattr(hardware, "load", lambda sources: list(map(Spy, load(sources))))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x = torch.randn(5, device=place)
        result = on_gpu(lambda x: x + 1)(x)
        torch.testing.assert_close(result, x + 1)
    [(arguments, used)] = launched
    assert {x.data_ptr(), result.data_ptr()} <= set(arguments) and used == stream.cuda_stream


def test_a_new_shape_never_compiles(hardware, place, monkeypatch):
    model = pt.compile(lambda x: pt.softmax(x[:, 1:], 1), [pt.Spec(("m", "n"))], device="cuda")
    monkeypatch.setattr("triton.compile", None)
    monkeypatch.setattr("triton.compiler.compile", None)
    for shape in [(1, 1), (1, 2), (16, 17), (3, 32), (0, 4)]:  # Triton's jit tells these apart.
        x = torch.randn(shape, device=place)
        torch.testing.assert_close(model(x), x[:, 1:].softmax(1))


def test_strided_unaligned_and_differentiable_inputs(place):
    model, whole = on_gpu(lambda x: x @ x.mT + 1), torch.randn(41, device=place)
    square = whole[4:20].view(4, 4)
    for x in (square, whole[1:17].view(4, 4), square.mT, whole[:4].expand(4, 4)):
        torch.testing.assert_close(model(x), x @ x.mT + 1)
    assert not model(square.clone().requires_grad_()).requires_grad


def test_arrays_on_the_host_give_results_there(place):
    model, x = on_gpu(lambda x, y: x * y), np.arange(3, dtype=np.float32)
    assert type(result := model(x, x)) is np.ndarray and result.tolist() == [0, 1, 4]
    mixed = model(x, torch.tensor(x, device=place))
    assert mixed.device == place and mixed.tolist() == [0, 1, 4]


@pytest.mark.parametrize("library", ["jax.numpy", "cupy"])
def test_another_librarys_arrays_come_back_as_its_own(library, place, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    x = pytest.importorskip(library).arange(12, dtype="float32").reshape(3, 4)
    if (x.__dlpack_device__()[0] == 1) != (place.type == "cpu"):
        pytest.skip(f"{library} does not use this device")
    doubled, part = on_gpu(lambda x: (x * 2, x[:, 1:3]))(x[::-1])
    assert type(doubled) is type(part) is type(x)
    assert doubled.tolist() == (x[::-1] * 2).tolist() and part.tolist() == x[::-1, 1:3].tolist()


def test_python_may_decide_on_a_size_or_on_data(place):
    model = on_gpu(lambda x: x * 2 if x[x > 0].size(0) > 1 else x - 1)
    assert model(torch.tensor([1.0, 2], device=place)).tolist() == [2, 4]
    assert model(torch.tensor([1.0, -2], device=place)).tolist() == [0, -3]


def test_a_module_on_the_device_may_change_its_input_and_its_buffer(place):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x.add_(self.calls.add_(1)) * 2

    x = torch.zeros(3, device=place)
    model = pt.compile(Counter().to(place), [x], device="cuda")
    assert [model(x).tolist() for _ in range(2)] == [[2] * 3, [6] * 3] and x.tolist() == [3] * 3


def test_torch_compile_and_jit_follow_their_inputs(place):
    options = {} if place.type == "cuda" else {"device": "cuda"}
    module = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.GLU()).to(place)
    model = torch.compile(module, backend="partita", dynamic=True, options=options or None)
    jitted = pt.jit(lambda x: pt.linear(x, module[0].weight), **options)
    with torch.no_grad():
        for x in [torch.randn(rows, 4, device=place) for rows in (3, 5)]:
            torch.testing.assert_close(model(x), module(x))
            torch.testing.assert_close(jitted(x), x @ module[0].weight.T)
    assert [compilation.device for compilation in jitted.compilations] == ["cuda"]


def test_torch_compile_takes_a_graph_on_two_devices_and_puts_each_result_on_its_own():
    def function(x, scale):
        return x.chunk(2)[1] * scale, scale + 1

    with FakeTensorMode():
        traced = make_fx(function)(torch.empty(4, device="cuda"), torch.empty(()))
    segments = []
    parted = partition(traced, {}, lambda segment: segments.append(segment) or print)
    moves = parted.graph.find_nodes(op="call_method", target="to")
    assert len(segments) == 1 and [node.args[1].type for node in moves] == ["cuda", "cpu"]


def test_autocast_does_not_reach_the_libraries(place):
    model = on_gpu(lambda x: pt.scaled_dot_product_attention(x, x, x) + 1)
    x = torch.randn(2, 2, 5, 8, device=place)
    with torch.autocast(place.type, torch.bfloat16):
        inside = model(x)
    torch.testing.assert_close(
        inside, torch.nn.functional.scaled_dot_product_attention(x, x, x) + 1
    )


def test_wrong_inputs_and_impossible_sizes_are_errors(place):
    model = pt.compile(lambda x, n: x.expand(n, n, 3) + 1, [pt.Spec((3,)), int], device="cuda")
    x = torch.zeros(3, device=place)
    for arguments, error in [
        ((x[:2], 1), pt.ShapeError),
        ((x[None], 1), pt.ShapeError),
        ((x.double(), 1), pt.DTypeError),
        ((x.to_sparse(), 1), pt.ArgumentError),
        ((TwoTensor(x, x), 1), pt.ArgumentError),
        ((x, 2**25), pt.AllocationError),
        ((x, 2**40), pt.LimitError),
    ]:
        assert model(x, 1).tolist() == [[[1, 1, 1]]]
        with pytest.raises(error):
            model(*arguments)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x + n * n // 7,
        lambda x, n: x + n * 2**70,
        lambda x, n: x.expand(n, n, 2).sum(),
    ],
    ids=["passed", "written", "counted"],
)
def test_a_size_that_a_kernel_cannot_hold_is_an_error(function, place):
    with pytest.raises(pt.LimitError, match="64 bits"):
        on_gpu(function)(torch.ones(2, dtype=torch.int64, device=place), 2**40)


def test_an_array_that_dlpack_cannot_share_is_an_error(place):
    class Unshared:
        shape, dtype = (2,), np.dtype("float32")

        def __array__(self): ...

        def __dlpack_device__(self):
            return (2 if place.type == "cuda" else 1), 0

        def __dlpack__(self, **options):
            raise BufferError("no such memory")

    with pytest.raises(pt.ArgumentError, match="no such memory"):
        pt.compile(lambda x: x + 1, [pt.Spec((2,))], device="cuda")(Unshared())


def test_names_never_reach_generated_code(place):
    name = 'n")\nimport os #'
    model = pt.compile(
        lambda **x: x[name][1:].sum(1), {name: pt.Spec((pt.Dim(name, min=1), 2))}, device="cuda"
    )
    assert model(torch.ones(3, 2, device=place)).tolist() == [2, 2]
    listings = model.compilations[0].executable.listings()
    assert "tl.load" in listings["kernels.py"] and "import os" not in "".join(listings.values())


def test_explain_times_each_kernel(place):
    model = on_gpu(lambda x: (x @ x).relu())
    explanation = model.explain(torch.randn(4, 4, device=place))
    assert [kernel.kind for kernel in explanation.kernels] == ["library call", "elementwise"]
    assert all(kernel.seconds > 0 for kernel in explanation.kernels)


def test_compilations_share_one_copy_of_a_weight(place):
    model = pt.compile(torch.nn.Linear(4, 4, bias=False), [pt.Spec(("n", 4))], device="cuda")
    again = pt.Model(
        pt.frontends.tracing.FixedSource("again", model.compilations[0].program), model.options
    )
    first, second = (
        m.compilations[0].executable._on(place).caller.driver.weights for m in (model, again)
    )
    assert len(first) == 1 and first == second


def test_without_a_gpu_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for version, advice in ((None, r"partita\[cuda\]"), ("13.0", "driver for CUDA 13.0")):
        monkeypatch.setattr(torch.version, "cuda", version)
        with pytest.raises(pt.UnsupportedError, match=advice):
            pt.compile(lambda x: x + 1, [pt.Spec((1,))], device="cuda")


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["torch", "triton"])
def test_without_a_library_the_error_says_what_to_install(missing):
    program = f"""
import sys; sys.modules[{missing!r}] = None
import partita as pt
pt.compile(lambda x: x + 1, [pt.Spec((1,))], device="cuda")"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert f'UnsupportedError: device="cuda" needs {missing},' in error
    assert 'pip install "partita[cuda]"' in error
