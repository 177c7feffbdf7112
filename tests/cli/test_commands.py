import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import partita as pt
from tests.frontends.onnx.oracle import assert_same


def ids(*shape):
    return np.ones(shape, np.int64), np.ones(shape, np.int64)


@pytest.mark.parametrize("is_saved", [False, True])
def test_compile_fixes_and_bounds_axes(partita, encoder, is_saved):
    source = encoder
    if is_saved:
        partita("compile", encoder, "-o", source := "wide.partita").text()
    dims = ["--dim", "batch=2", "-d", "seq=4:16:4"]
    facts = partita("compile", source, *dims, "-o", "m.partita", "--json").json()
    assert facts["inputs"]["input_ids"] == "int64[2, seq]"
    assert facts["bytes"] == Path("m.partita").stat().st_size
    model = pt.load("m.partita")
    assert_same(model(*ids(2, 8)), pt.compile(encoder)(*ids(2, 8)))
    refusals = {
        (3, 8): "must have shape",
        (2, 0): "least 4",
        (2, 20): "most 16",
        (2, 6): "multiple",
    }
    for shape, message in refusals.items():
        with pytest.raises(pt.ShapeError, match=message):
            model(*ids(*shape))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-d", "length=3"], 1, "no dynamic axis 'length'; the model has 'batch', 'seq'"),
        (["-d", "seq=3", "-d", "seq=4"], 1, "--dim seq is given twice"),
        (["-d", "seq=3,4"], 1, "takes one size or a range"),
        (["-d", "seq=-1"], 2, "is not NAME=SIZE"),
        (["-d", "seq=9:3"], 2, "no size satisfies"),
        (["-o", "m.onnx"], 1, "must end in .partita"),
        (["--fast"], 2, "No such option"),
    ],
)
def test_compile_refuses_what_makes_no_sense(partita, encoder, arguments, status, message):
    assert message in partita("compile", encoder, *arguments).error(status)
    assert not encoder.with_suffix(".partita").exists()


@pytest.mark.parametrize("command", ["compile", "run", "check", "bench", "explain", "export"])
def test_each_command_has_help_and_refuses_what_is_no_model(partita, command):
    assert f"partita {command} encoder." in partita(command, "--help").text()
    assert "MODEL" in partita(command).error(2)
    assert "must end in .onnx, .pt2 or .partita" in partita(command, "model.bin").error()
    assert "must end in .onnx, .pt2 or .partita" in partita(command, ".").error()
    assert "missing.onnx" in partita(command, "missing.onnx").error()
    Path("text.onnx").write_text("hello")
    assert "text.onnx" in partita(command, "text.onnx").error()


def test_every_unsupported_operator_stands_on_the_one_line(partita, written):
    model = written("g (float[n] x) => (float[n] y) { a = local.One(x) y = local.Two(a) }")
    error = partita("compile", model).error()
    assert "local.One" in error and "local.Two" in error


def test_explain_prints_what_python_does(partita, encoder):
    assert partita("explain", encoder).text() == f"{pt.compile(encoder).explain()}\n"


def test_explain_times_a_chosen_size_and_writes_a_page_and_the_stages(partita, encoder):
    files = ["--html", "page.html", "--dump", "stages"]
    facts = partita("explain", encoder, "-d", "seq=61", *files, "--json").json()
    assert (facts["sizes"]["batch"], facts["sizes"]["seq"]) == (1, 61) and facts["seconds"] > 0
    assert "<svg" in Path("page.html").read_text()
    assert {path.suffix for path in Path("stages").iterdir()} == {".txt", ".ll", ".s"}


def test_export_names_its_three_files(partita, encoder):
    paths = partita("export", encoder, "-o", "build", "--name", "net", "--json").json()
    assert sorted(paths.values()) == sorted(map(str, Path("build").iterdir()))
    assert Path(paths["library"]).read_bytes().startswith(b"\x7fELF")
    assert "pentium" in partita("export", encoder, "--target", "pentium").error()


def test_importing_partita_loads_none_of_the_tools():
    heavy = ("typer", "rich", "partita.cli", "partita.explain", "partita.peers")
    code = f"import sys, partita; sys.exit(any(name in sys.modules for name in {heavy}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_progress_goes_to_a_terminal_and_never_into_the_results(encoder):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "partita", "run", encoder, "[[1]]", "[[1]]", "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with open(reader, "rb", buffering=0) as screen, suppress(OSError):  # Linux's end of a terminal.
        while more := screen.read(4096):
            shown += more
    assert process.communicate()[0].startswith(b'{"states"') and process.returncode == 0
    assert b"Compiling encoder.onnx" in shown
