"""The commands and their options. Each docstring is that command's help."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

import partita
from partita.cli import benchmarking, checking, engines, files, terminal
from partita.cli.parameters import (
    Against,
    AllInputs,
    Bounds,
    Device,
    Json,
    Model,
    OneSize,
    Precision,
    SampleInputs,
    Sizes,
    SomeInputs,
    Threads,
)
from partita.cli.samples import Samples
from partita.cli.subject import Subject, kind_of
from partita.dtypes import Array
from partita.errors import ArgumentError, UnsupportedError
from partita.explain.wording import byte_size, counted
from partita.runtime.files import replacing
from partita.runtime.options import Options

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")


def _show_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"partita {partita.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        Option(
            "--version",
            metavar=" ",
            callback=_show_version,
            is_eager=True,
            help="Print the version.",
        ),
    ] = False,
) -> None:
    """Compile a tensor program once, and run it at any shape."""


def _for_keeping(model: Path, inputs: SampleInputs, dim: Bounds, options: Options) -> Subject:
    subject = Subject(model, inputs or (), options, dim or ())
    if inputs:
        subject.run(subject.given)
    subject.require_compilation()
    return subject


@app.command()
def compile(
    model: Model,
    inputs: SampleInputs = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="Where to save.", show_default="MODEL.partita"
        ),
    ] = None,
    dim: Bounds = None,
    json: Json = False,
) -> None:
    """Compile a model, and save it as a .partita file.

    The file holds the graph and the weights. It loads on any CPU, without PyTorch.

    Example: `partita compile encoder.onnx --dim seq=1:512`
    """
    kind_of(model)
    output, start = output or model.with_suffix(".partita"), time.perf_counter()
    files.require_writable(output, [".partita"], [model])
    subject = _for_keeping(model, inputs, dim, Options())
    with terminal.progress(f"Writing {output.name}"):
        subject.model.save(output)
    explanation, size = subject.model.explain(), output.stat().st_size
    seconds, facts = time.perf_counter() - start, explanation.to_dict()
    if json:
        ports = {
            side: {p["name"]: p["type"] for p in facts[side]} for side in ("inputs", "outputs")
        }
        counts = {name: len(facts[name]) for name in ("kernels", "checks")}
        terminal.as_json(
            {"file": str(output), "bytes": size, "seconds": seconds, **ports, **counts}
        )
        return
    kernels = counted(len(explanation.kernels), "kernel")
    terminal.say(f"{output}: {byte_size(size)}, {kernels}, in {seconds:.1f} s")
    sides = {"input": explanation.inputs, "output": explanation.outputs}
    terminal.table([(f"  {side}", p.name, p.type) for side, ports in sides.items() for p in ports])


@app.command()
def run(
    model: Model,
    inputs: AllInputs = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="A .npy, .npz or .safetensors file to write."
        ),
    ] = None,
    threads: Threads = None,
    device: Device = "cpu",
    precision: Precision = "float32",
    json: Json = False,
) -> None:
    """Run a model once, and print or save its outputs.

    Inputs are converted to the model's types, unless that would change an integer.

    Example: `partita run encoder.partita input_ids=ids.npy attention_mask=[[1,1,1]] -o states.npy`
    """
    if output:
        files.require_writable(output, files.OUTPUT_SUFFIXES, [])
    subject = Subject(model, inputs or (), Options(threads, device, precision=precision))
    if output:
        files.require_writable(output, files.OUTPUT_SUFFIXES, subject.paths)
    with terminal.progress("Running"):
        results = subject.run(subject.given)
    if output:
        files.write(output, results)
    if json:
        terminal.as_json({name: _described(x, not output) for name, x in results.items()})
        return
    for name, array in results.items():
        terminal.say(f"{name}: {array.dtype}{list(array.shape)}")
        if not output:
            terminal.say(*np.array2string(array, 100, threshold=200).split("\n"))


def _described(array: Array, with_values: bool) -> dict[str, Any]:
    values = {"values": array.tolist()} if with_values else {}
    return {"dtype": array.dtype.name, "shape": list(array.shape), **values}


def _thread_count(threads: int | None) -> int:
    from partita.backends.cpu.cores import available_cores

    return threads or available_cores()


@app.command()
def check(
    model: Model,
    inputs: SomeInputs = None,
    against: Against = None,
    dim: Sizes = None,
    shapes: Annotated[int, Option(min=1, metavar="N", help="How many shapes to try.")] = 24,
    tolerance: Annotated[
        float | None,
        Option(
            min=0,
            metavar="X",
            help="The most that the difference's norm may be, over the answer's norm.",
            show_default="1e-4; float16 1e-2, bfloat16 5e-2",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For the sizes and the inputs.")] = 0,
    threads: Threads = None,
    device: Device = "cpu",
    precision: Precision = "float32",
    json: Json = False,
) -> None:
    """Compare a model with its source's own runtime, over many shapes.

    That is ONNX Runtime for an .onnx file, PyTorch for a .pt2 file, and Partita's NumPy back end
    for a .partita file without `--against`. The shapes include 0, 1 and uneven sizes. The exit
    status is 1 if an answer differs, if only Partita refuses a call, or if nothing was compared.

    Example: `partita check encoder.partita --against encoder.onnx`
    """
    subject = Subject(model, inputs or (), Options(threads, device, precision=precision))
    if subject.program.calls.has_seed:
        raise UnsupportedError(f"{model} draws random numbers, which no other runtime repeats")
    samples, cases = Samples(subject, dim or (), seed), []
    all_sizes = samples.varied(shapes)
    with closing(engines.Oracle(against or model, _thread_count(threads))) as oracle:
        with terminal.progress("Loading the source's runtime"):
            title = oracle.title()
        with terminal.progress("Comparing", len(all_sizes)) as advance:
            for sizes in all_sizes:
                arrays = samples.inputs(sizes, padded=True)
                cases.append(
                    checking.compare(subject, oracle, samples.named(sizes), arrays, tolerance)
                )
                advance()
    checking.report(cases, title, json=json)


@app.command()
def bench(
    model: Model,
    inputs: SomeInputs = None,
    against: Against = None,
    dim: Sizes = None,
    peer: Annotated[
        list[engines.Peer] | None,
        Option(
            metavar="ENGINE",
            help="An engine to time: onnxruntime, openvino, pytorch or inductor.",
            show_default="those installed, but for inductor",
        ),
    ] = None,
    seconds: Annotated[
        float,
        Option(min=0, max=3600, metavar="X", help="How long to time each engine at each shape."),
    ] = 1.0,
    threads: Threads = None,
    device: Device = "cpu",
    precision: Precision = "float32",
    json: Json = False,
) -> None:
    """Time a model beside the other engines that are installed.

    ONNX Runtime and OpenVINO run an .onnx file, and PyTorch and Inductor a .pt2 file, in float32
    on as many threads as Partita. The engines take turns. Each time is the median of five rounds
    of whole calls, with half of their range. The speed-up is over the quickest of the others.

    Example: `partita bench encoder.onnx --dim batch=1,8 --dim seq=9,120`
    """
    count, cases = _thread_count(threads), []
    subject = Subject(model, inputs or (), Options(count, device, precision=precision))
    samples = Samples(subject, dim or ())
    all_sizes, rivals = samples.usual(), benchmarking.rivals(against or model, peer or (), count)
    runners = [benchmarking.in_partita(subject), *rivals]
    turns = len(all_sizes) * len(runners) * benchmarking.ROUNDS
    with terminal.progress("Timing", turns) as advance:
        for sizes in all_sizes:
            arguments = list(subject.arguments(samples.inputs(sizes)).values())
            times = benchmarking.measure(runners, arguments, seconds, advance)
            cases.append({"sizes": samples.named(sizes), "times": times})
    versions = {runner.name: runner.version for runner in runners}
    if json:
        terminal.as_json({"threads": count, "versions": versions, "cases": cases})
        return
    terminal.table(list(benchmarking.rows(list(versions), cases)))
    terminal.say(f"{counted(count, 'thread')}; {', '.join(map(' '.join, versions.items()))}")


@app.command()
def explain(
    model: Model,
    inputs: SomeInputs = None,
    dim: OneSize = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page with a picture of the graph.")
    ] = None,
    dump: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write each stage: graphs, plan, LLVM IR and assembly."),
    ] = None,
    threads: Threads = None,
    device: Device = "cpu",
    precision: Precision = "float32",
    json: Json = False,
) -> None:
    """Show a model's shapes, checks, kernels, copies and scratch memory.

    With inputs or `--dim`, each kernel is timed as well.

    Example: `partita explain encoder.onnx --dim seq=61 --html encoder.html`
    """
    if html:
        files.require_writable(html, [".html", ".htm"], [])
    subject = Subject(model, inputs or (), Options(threads, device, precision=precision))
    if any(len(choice.listed) > 1 for choice in dim or ()):
        raise ArgumentError("explain times one call, so --dim takes one size")
    arguments = {}
    if inputs or dim or not subject.model.compilations:
        samples = Samples(subject, dim or ())
        arguments = subject.arguments(samples.inputs(samples.usual()[0]))
    with terminal.progress("Explaining"):
        explanation = subject.model.explain(**arguments)
        written = explanation.dump(dump) if dump else []
    if html:
        with replacing(html) as draft:
            draft.write_text(explanation.html(), encoding="utf-8")
    if json:
        terminal.as_json(explanation.to_dict())
    elif html or dump:
        terminal.say(*map(str, [*written, *filter(None, [html])]))
    else:
        terminal.say(*str(explanation).split("\n"))


@app.command()
def export(
    model: Model,
    inputs: SampleInputs = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="Where to put the three files.")
    ] = Path(),
    name: Annotated[
        str | None,
        Option(
            metavar="IDENTIFIER", help="Of the files and functions.", show_default="the model's"
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(
            metavar="CPU",
            help="x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or aarch64. It is checked at load.",
            show_default="this machine's",
        ),
    ] = None,
    linker: Annotated[
        str | None, Option(metavar="COMMAND", help="The C compiler that links.", show_default="cc")
    ] = None,
    dim: Bounds = None,
    precision: Precision = "float32",
    json: Json = False,
) -> None:
    """Write a shared library, a C header and the weights, which need no Python.

    Only this command needs a linker on the system.

    Example: `partita export encoder.onnx -o build --target x86-64-v3`
    """
    subject = _for_keeping(model, inputs, dim, Options(precision=precision))
    with terminal.progress("Exporting"):
        exported = subject.model.export(output, name, target, linker)
    paths = {part: str(getattr(exported, part)) for part in ("library", "header", "weights")}
    if json:
        terminal.as_json(paths)
    else:
        terminal.say(*paths.values())
