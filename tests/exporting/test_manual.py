"""The C program of docs/deployment.md, built by the command that stands beside it."""

import re
import subprocess
from pathlib import Path

import partita as pt
from tests.frontends.onnx.oracle import parse

PAGE = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()


def test_the_manuals_program_runs(tmp_path):
    encoder = parse(
        """g (int64[b, s] input_ids, int64[b, s] attention_mask) => (float[b, s, 1] states)
        <int64[1] last = {2}> {
            total = Add(input_ids, attention_mask)
            floats = Cast<to = 1>(total)
            states = Unsqueeze(floats, last)
        }"""
    )
    pt.compile(encoder, device="reference").export(tmp_path / "build", name="encoder")
    program, command = re.search(r"```c\n(.*?)```\s*```sh\n(.*?)```", PAGE, re.S).groups()
    (tmp_path / "main.c").write_text(program)
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)
    assert printed == "states: 1 x 3 x 1, starting with 102.000000\n"
