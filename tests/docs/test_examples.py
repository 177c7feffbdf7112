"""Runs the examples of the README and of each page, from top to bottom, in a folder of their own.

A `python` block is run, unless it is opened as `python sketch`. So is each line of an `sh` block
that starts with `partita`. The folder starts with a small `encoder.onnx`.
"""

import re
import shlex
import sys
import types
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import partita as pt
from partita.cli import main
from tests.docs.encoder import write_encoder

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SLOW = ("torch", "dask", "partita check", "partita bench", "partita export", ".export(")


def examples(page):
    """Each as its language, its line and its text."""
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence" and token.info == "python":
            yield "python", token.map[0] + 1, token.content
        elif token.type == "fence" and token.info == "sh":
            lines = token.content.replace("\\\n", " ").splitlines()
            yield from (("sh", token.map[0], line) for line in lines if line.startswith("partita "))


def with_marks(page):
    is_slow = any(word in text for *_, text in examples(page) for word in SLOW)
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("page", [with_marks(page) for page in PAGES if any(examples(page))])
def test_the_examples_run(page, tmp_path, monkeypatch):
    write_encoder(tmp_path / "encoder.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for language, line, text in examples(page):
        if language == "python":
            exec(compile("\n" * line + text, page, "exec"), vars(module))
        else:
            assert main(shlex.split(text, comments=True)[1:]) == 0, text


def headings(page):
    tokens = MarkdownIt().parse(page.read_text())
    titles = (text.content for start, text in pairwise(tokens) if start.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    inline = (token for block in blocks for token in block.children or ())
    links = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    for link in (link for link in links if link and "://" not in link):
        file, _, heading = link.partition("#")
        assert (target := page.parent / (file or page.name)).exists(), link
        assert not heading or heading in headings(target), link


def test_the_explanation_in_the_manual_is_what_its_example_prints(capsys):
    page = ROOT / "docs" / "explain.md"
    (*_, code), *_ = examples(page)
    exec(compile(code, "example.py", "exec"), {})
    assert f"```text\n{capsys.readouterr().out}```" in page.read_text()


def test_the_example_back_end_is_found_once_it_is_installed(tmp_path, monkeypatch):
    page = ROOT / "docs" / "extending.md"
    (code,) = (text for *_, text in examples(page) if text.startswith("# counting.py"))
    (tmp_path / "counting.py").write_text(code)
    (package := tmp_path / "counting-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[partita.backends]\ncounting = counting\n")
    monkeypatch.syspath_prepend(tmp_path)
    model = pt.jit(lambda x: pt.softmax(x, 0), device="counting")
    np.testing.assert_allclose(model(np.zeros(4)), 0.25)
    assert "no kernels" in str(model.explain(np.zeros(2)))
    assert sys.modules.pop("counting").seen["exp"] == 1
