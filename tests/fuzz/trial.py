"""Compiles one program, runs it at each of its sizes, and judges the answers."""

import io
import os
import re
import signal
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from dataclasses import dataclass, replace
from unittest import mock

import onnxruntime
import torch

import partita as pt
from partita import pipeline
from partita.arrays import to_numpy, to_torch
from partita.backends.cpu import maps, target, winograd
from partita.passes import rolling
from partita.runtime.options import Options
from tests.fuzz import guards, oracle
from tests.fuzz.generator import PROBES

_EXPORT_SECONDS = 10


@dataclass(frozen=True)
class Fault:
    """Faults of one `kind` are taken for the same while a program shrinks."""

    kind: str
    detail: str = ""


class _Module(torch.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program
        for name, tensor in program.tensors("constant", {}).items():
            self.register_buffer(name, tensor)

    def forward(self, *inputs):
        given = dict(zip(self.program.inputs, inputs, strict=True))
        return self.program.run(oracle.EXPORTED, given | dict(self.named_buffers()))


class _Traced:
    """A way from a program to a model."""

    def __init__(self, program):
        self.program, self.specs, self.names = program, program.specs, list(program.inputs)

    def function(self):
        constants = {n: to_numpy(x) for n, x in self.program.tensors("constant", {}).items()}

        def function(*inputs):
            return self.program.run(pt, constants | dict(zip(self.names, inputs, strict=True)))

        return function

    def compile(self, **options):
        return pt.compile(self.function(), inputs=self.specs, **options)

    def compile_again(self, model, **options):
        return pt.Model(model.source, Options(**options))

    def stands_for_program(self, values, wanted):
        return True


class _Jitted(_Traced):
    """Every axis has a size of its own, and so may broadcast."""

    def compile(self, **options):
        return pt.jit(self.function(), **options)

    def compile_again(self, model, **options):
        return self.compile(**options)


class _Saved(_Traced):
    def compile_again(self, model, **options):
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := os.path.join(folder, "model.partita"))
            return pt.load(path, **options)


class _Donating(_Traced):
    def compile_again(self, model, **options):
        return self.compile(donate="inputs", **options)


class _Exported(_Traced):
    def compile(self, **options):
        return pt.compile(_Module(self.program).eval(), inputs=self.specs, **options)


def _crashes(function):
    """Some empty tensors end ONNX Runtime's process, which would be taken for a crash of ours."""
    if not (child := os.fork()):
        _attempt(function)
        os._exit(0)
    return os.waitpid(child, 0)[1] != 0


class _Onnx(_Traced):
    """The export fixes some sizes, so it counts only where ONNX Runtime agrees with PyTorch."""

    def __init__(self, program):
        super().__init__(program)
        file, examples = io.BytesIO(), tuple(program.tensors("input", PROBES[0]).values())
        axes = {
            name: {dim: axis for dim, axis in enumerate(given.axes) if isinstance(axis, str)}
            for name, given in program.inputs.items()
        }
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            with mock.patch.object(torch._C, "_jit_onnx_log"):  # It prints what it cannot export.
                torch.onnx.export(
                    _Module(program), examples, file, input_names=self.names, dynamic_axes=axes,
                    dynamo=False, opset_version=18,
                )  # fmt: skip
            self._session = onnxruntime.InferenceSession(file.getvalue(), options)
        except Exception as error:
            raise oracle.NoVerdictError from error
        self._model, self.names = file.getvalue(), [x.name for x in self._session.get_inputs()]

    def compile(self, **options):
        return pt.compile(self._model, **options)

    def compile_again(self, model, **options):
        return self.compile(**options)

    def stands_for_program(self, values, wanted):
        if isinstance(wanted, Exception):
            return False

        def run():
            return self._session.run(None, {n: values[n].numpy() for n in self.names})

        if not all(x.numel() for x in values.values()) and _crashes(run):
            return False
        try:
            results = run()
        except Exception:
            return False
        return not oracle.difference(self.program, values, wanted, [*map(to_torch, results)])


_OPTIONS = ("threads", "precision")
_WAYS = {
    "trace": _Traced,
    "jit": _Jitted,
    "saving": _Saved,
    "donation": _Donating,
    "pytorch": _Exported,
    "onnx": _Onnx,
}


def _attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def _may_index_outside(program, values):
    if re.search(r"x\d+\.abs\(\)[],)]", str(program)):
        return True
    steps = oracle.expected(replace(program, results=tuple(program.steps)), values)
    by_range = (re.search(r"\) \* -?\d \+ ", step.code) for step in program.steps.values())
    return any(found and not x.numel() for found, x in zip(by_range, steps, strict=True))


def _judge(program, values, wanted, actual):
    if isinstance(actual, Exception) and not isinstance(actual, pt.Error):
        frames = traceback.extract_tb(actual.__traceback__)[-4:]
        kind = f"raises {type(actual).__name__} in {frames[-1].name}"
        return Fault(kind, "".join(traceback.format_list(frames)) + str(actual)[:400])
    if wanted is None:
        return None
    if isinstance(wanted, Exception):
        return None if isinstance(actual, pt.Error) else Fault("does not refuse", str(wanted)[:200])
    if isinstance(actual, pt.BoundsError) and _may_index_outside(program, values):
        raise oracle.NoVerdictError  # For an empty result, PyTorch may not look at the indices.
    if isinstance(actual, pt.ShapeError) and re.search(r"indices of shape [^)]*\b0", str(actual)):
        raise oracle.NoVerdictError  # PyTorch does not look at the shape of empty indices.
    if isinstance(actual, pt.Error) and re.search(
        "on a tensor's values|Runtime assert|exported .* an integral dtype", str(actual)
    ):
        raise oracle.NoVerdictError  # Limits of PyTorch's export.
    if isinstance(actual, Exception):
        return Fault(f"refuses with {type(actual).__name__}", str(actual)[:400])
    results = actual if isinstance(actual, tuple) else (actual,)
    difference = oracle.difference(program, values, wanted, [*map(to_torch, results)])
    return difference and Fault("gives a wrong answer", difference)


@contextmanager
def _low_thresholds():
    """Small programs get the treatment that is meant for large ones."""
    with (
        mock.patch.object(rolling, "MIN_ROLLED", 2),
        mock.patch.object(maps, "_STREAMED_BYTES", 256),
        mock.patch.object(winograd, "LEAST_CHANNELS", 2),
    ):
        yield


class _SlowExport(BaseException):
    """No `except Exception` on the way may take it for a refusal."""


def _give_up(*_):
    raise _SlowExport


def _timed_export(*args, export=torch.export.export, **kwargs):
    """PyTorch takes a cut's pieces one by one. Its time does not count towards a hang of ours."""
    ours, _ = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, _EXPORT_SECONDS)
    try:
        return export(*args, **kwargs)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, ours)


def _models(way, devices, **options):
    """The reference back end runs the graph as the front end gave it, with no pass applied."""
    with mock.patch.object(pipeline, "optimise", lambda graph, *_: graph):
        reference = _attempt(way.compile, device="reference")
    models = {"reference": reference, "cpu": reference}
    if "cpu" in devices and not isinstance(reference, Exception):
        models["cpu"] = _attempt(way.compile_again, reference, **options)
    return {device: models[device] for device in devices}


def trial(program, devices=("reference", "cpu")):
    """The first fault or None, and counts of what was compared."""
    with suppress(_SlowExport), mock.patch.object(torch.export, "export", _timed_export):
        return _trial(program, devices)
    return _trial(replace(program, settings=program.settings | {"via": "trace"}), devices)


def _trial(program, devices):
    settings = {"via": "trace", "threads": 1} | program.settings
    level = {"PARTITA_CPU": settings["cpu"]} if "cpu" in settings and target.host().is_x86 else {}
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(io.StringIO()),
        mock.patch.dict(os.environ, level),
        _low_thresholds() if "thresholds" in settings else nullcontext(),
        guards.guarding(shares_arenas="arenas" in settings),
    ):
        try:
            way = _WAYS[settings["via"]](program)
        except oracle.NoVerdictError:
            way, settings["via"] = _Traced(program), "trace"
        counts = Counter(["programs", f"programs via {settings['via']}"])
        counts.update(f"programs for {name}" for name in level.values())
        models = _models(way, devices, **{n: settings[n] for n in _OPTIONS if n in settings})
        for sizes in program.calls:
            try:
                if fault := _call(program, way, models, sizes, counts):
                    return fault, counts
            except oracle.NoVerdictError:
                counts["calls without a verdict"] += 1
    return None, counts


def _call(program, way, models, sizes, counts):
    values = program.tensors("input", sizes) | program.tensors("constant", {})
    try:
        wanted = oracle.expected(program, values)
        wanted = wanted if way.stands_for_program(values, wanted) else None
    except oracle.TooLargeError:
        raise
    except oracle.NoVerdictError:
        wanted = None  # It must still not crash.
    for device, model in models.items():
        if device == "cpu" and not isinstance(model, Exception):
            with guards.protecting_starts():
                _attempt(model, *(guards.guarded(to_numpy(values[name])) for name in way.names))
        inputs = [guards.guarded(to_numpy(values[name])) for name in way.names]
        before = [x.tobytes() for x in inputs]
        actual = model if isinstance(model, Exception) else _attempt(model, *inputs)
        if before != [x.tobytes() for x in inputs]:
            return Fault(f"{device} writes to an input", str(sizes))
        if device == "reference" and isinstance(actual, MemoryError):
            continue  # It holds all of attention's scores, which the sandbox may have no room for.
        if fault := _judge(program, values, wanted, actual):
            return Fault(f"{device} {fault.kind}", fault.detail)
    if wanted is None:
        raise oracle.NoVerdictError
    counts["calls refused" if isinstance(wanted, Exception) else "calls with equal results"] += 1
    return None
