"""Files that are damaged, foreign or from the future, and saves that fail."""

import dataclasses
import hashlib
import json
import os
import stat

import numpy as np
import pytest
import safetensors.numpy

import partita as pt
from partita import saving
from tests.saving.samples import assert_same, floats

WEIGHT = floats(3, 2)


@pytest.fixture(scope="module")
def model():
    return pt.compile(lambda x: x @ WEIGHT, [pt.Spec(("n", 3))], device="reference")


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "modèle 1.partita")
    return tmp_path / "modèle 1.partita"


def test_the_file_is_safetensors_with_the_checksum_that_the_manual_gives(path):
    with safetensors.safe_open(path, "numpy") as file:
        metadata, weight = file.metadata(), file.get_tensor("t0")
    assert_same(weight, WEIGHT)
    text = f"{metadata['model']}\nt0 float32 3,2 {hashlib.sha256(WEIGHT).hexdigest()}"
    assert metadata["sha256"] == hashlib.sha256(text.encode()).hexdigest()
    assert (metadata["format"], metadata["version"]) == ("partita", "1")
    assert len(json.loads(metadata["model"])["programs"]) == 1


def test_a_file_cut_short_anywhere_or_grown_is_refused(path):
    whole = path.read_bytes()
    for contents in [*(whole[:length] for length in range(0, len(whole), 7)), whole + b"\0"]:
        path.write_bytes(contents)
        with pytest.raises(pt.FormatError, match=r"truncated|is empty"):
            pt.load(path)


def test_a_changed_byte_is_refused(path):
    whole = path.read_bytes()
    for place in [*range(0, len(whole), 3), *range(len(whole) - 40, len(whole))]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        with pytest.raises(pt.FormatError, match=path.name):
            pt.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    saving.write(dataclasses.replace(saving.read(path), version=2, description="?"), path)
    with pytest.raises(pt.FormatError, match=r"version 2.*upgrade"):
        pt.load(path)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("m.partita", safetensors.numpy.save({"w": WEIGHT}), "safetensors file, but not"),
        ("m.partita", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"\x08\x0a\x12\x07pytorch", "pt.compile reads"),
        ("m.partita", None, "No such file"),
        (".", None, "not a file"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, name, contents, message):
    if contents:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(pt.FormatError, match=message):
        pt.load(tmp_path / name)


def test_a_save_that_fails_part_way_leaves_the_old_file(model, path, monkeypatch):
    def fill_disk(tensors, draft, metadata):
        draft.write_bytes(b"part")
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_disk)
    with pytest.raises(pt.FileError, match="No space left"):
        model.save(path)
    assert [(p, p.read_bytes()) for p in path.parent.iterdir()] == [(path, before)]


@pytest.mark.parametrize("name", ["missing/m.partita", ".", "pipe"])
def test_a_place_that_cannot_hold_a_file_is_refused(model, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(pt.FileError, match="cannot write"):
        model.save(tmp_path / name)
    assert (tmp_path / "pipe").is_fifo()


def test_saving_follows_links_and_keeps_permissions(model, path):
    (other := path.with_name("other")).touch()
    assert path.stat().st_mode == other.stat().st_mode
    other.chmod(0o640)
    (link := path.with_name("link")).symlink_to(other)
    model.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(other.stat().st_mode) == 0o640
    assert_same(pt.load(other, device="reference")(floats(2, 3)), floats(2, 3) @ WEIGHT)


def test_a_file_that_changes_after_loading_does_no_harm(tmp_path, device):
    table, weight, rows = floats(400, 300), floats(300, 400), np.array([399, 0])
    inputs, path = [pt.Spec(("n",), "int64")], tmp_path / "m.partita"
    pt.compile(lambda i: pt.embedding(i, table) @ weight, inputs, device="reference").save(path)
    loaded = pt.load(path, device=device)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
        file.truncate(10)
    assert_same(loaded(rows), table[rows] @ weight, 1e-4)
    assert "embedding" in str(loaded.explain())
    loaded.save(path)
    assert_same(pt.load(path, device="reference")(rows), table[rows] @ weight, 1e-4)
