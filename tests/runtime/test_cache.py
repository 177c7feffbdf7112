"""The code cache, in a folder of each test's own."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import partita as pt
from partita import pipeline
from partita.backends import cpu
from partita.backends.cpu import target
from partita.ops.composite import Composite
from partita.runtime import cache, fingerprint
from tests.saving.samples import assert_same, floats

WEIGHT, TABLE = floats(300, 256), floats(400, 300)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    cpu.host.shared()  # Its code has an entry too, but only once in a process.
    monkeypatch.setenv("PARTITA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fingerprint, "_IMPORTED", time.time_ns() + 10**12)
    return tmp_path / "cache"


def lookup(weight=WEIGHT, table=TABLE, most=9, **options):
    inputs = [pt.Spec((pt.Dim("n", max=most),), "int64")]
    return pt.compile(lambda i: pt.embedding(i, table) @ weight, inputs, **options)


def value(name, size=10):
    """Whether an entry was there already."""
    made = []
    array = cache.fetch(lambda: made.append(1) or np.full(size, len(name), np.uint8), name)
    assert array.tolist() == [len(name)] * size
    return not made


def test_a_hit_skips_the_whole_compiler_and_still_explains_itself(folder, monkeypatch):
    first, rows = lookup(), np.array([399, 0, 7])
    with monkeypatch.context() as patches:
        patches.setattr(pipeline, "optimise", lambda *_: pytest.fail("the passes ran"))
        patches.setattr(cpu, "compile_plan", lambda *_: pytest.fail("code was generated"))
        lookup()
    second = lookup(WEIGHT.copy(), np.asfortranarray(TABLE), threads=1)
    (entry,) = folder.iterdir()
    assert entry.stat().st_size < WEIGHT.nbytes + TABLE.nbytes / 2  # The table is not copied.
    entry.unlink()
    assert_same(second(rows), TABLE[rows] @ WEIGHT, 1e-4)
    with pytest.raises(pt.BoundsError, match="index 400"):
        second(rows + 1)
    assert str(second.explain()) == str(first.explain())
    assert "µs" in str(second.explain(rows)) or "ms" in str(second.explain(rows))


def test_whatever_changes_the_code_changes_the_key(folder, monkeypatch):
    changed, rows = WEIGHT.copy(), np.arange(3)
    changed[-1, -1] += 1
    lookup()
    assert_same(lookup(changed)(rows), TABLE[rows] @ changed, 1e-4)
    with pytest.raises(pt.ShapeError, match="at most 2"):
        lookup(most=2)(rows)
    lookup(precision="bfloat16")
    other = target.Target(target.host().triple, "generic", target.host().features)
    monkeypatch.setattr(target, "current", lambda: other)
    lookup()
    monkeypatch.setattr(fingerprint, "compiler", lambda: "another version")
    lookup()
    assert len(list(folder.iterdir())) == 6


def test_an_operator_defined_elsewhere_is_not_cached(folder):
    for factor in (2, 3):

        @dataclass(frozen=True)
        class Scale(Composite):
            def result_type(self, operands, builder):
                return operands[0]

            def decompose(self, x, factor=factor):
                return x * factor

        model = pt.compile(lambda x, op=Scale: x.apply(op()), [pt.Spec(("n",))])
        assert_same(model(floats(2)), floats(2) * factor)


def test_a_process_whose_source_has_changed_leaves_the_cache_alone(folder, monkeypatch):
    value("a")
    monkeypatch.setattr(fingerprint, "_IMPORTED", 0)
    assert not value("a")
    assert not value("b")
    assert len(list(folder.iterdir())) == 1


def test_a_damaged_entry_is_a_miss_and_is_replaced(folder):
    value("other")
    (other,) = folder.iterdir()
    value("a")
    (entry,) = set(folder.iterdir()) - {other}
    whole = entry.read_bytes()
    flips = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(0, len(whole), 5)]
    for contents in [b"", whole[:9], whole[:-1], whole + b"\0", other.read_bytes(), *flips]:
        entry.write_bytes(contents)
        assert [value("a"), value("a")] == [False, True]


def test_an_entry_that_others_could_write_is_not_run(folder):
    value("a")
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode | entry.stat().st_mode) & 0o077 == 0
    entry.chmod(0o666)
    assert not value("a")


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_MB", "1")
    value("a", 400_000), value("bb", 400_000)
    (notes := folder / "notes.entry").write_bytes(bytes(2_000_000))
    (abandoned := folder / f"{'0' * 64}.x.draft").touch()
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert value("a", 400_000)
    value("ccc", 400_000), value("too large", 2_000_000)
    assert (notes.exists(), abandoned.exists()) == (True, False)
    assert sum(path.stat().st_size for path in folder.iterdir() if path != notes) < 2**20
    assert [value(name, 400_000) for name in ("a", "ccc", "bb")] == [True, True, False]
    monkeypatch.setattr(cache, "MOST_ENTRIES", 1)
    value("d")
    assert len(list(folder.iterdir())) == 2


def test_the_variables_move_the_cache_or_turn_it_off(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("PARTITA_CACHE", "off")
    assert [value("a"), value("a"), list(folder.parent.iterdir())] == [False, False, []]
    monkeypatch.delenv("PARTITA_CACHE")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert [value("a"), value("a")] == [False, True]
    assert len(list(folder.rglob("partita/*.entry"))) == 1
    monkeypatch.setenv("PARTITA_CACHE_MB", "lots")
    with pytest.raises(pt.ArgumentError, match="PARTITA_CACHE_MB"):
        value("a")


def test_a_user_without_a_home_gets_no_cache(folder, monkeypatch):
    for name in ("PARTITA_CACHE", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert [value("a"), value("a")] == [False, False]


def test_a_folder_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file where the folder should be")
    assert_same(lookup()(np.arange(2)), TABLE[:2] @ WEIGHT, 1e-4)


_SCRIPT = """
import os, resource, signal, sys
import numpy as np
import partita as pt
from partita.backends import cpu

weight, ending = np.arange(90000, dtype="float32").reshape(300, 300) / 7, sys.argv[1]
if ending == "killed":  # The kernel ends the process when a file grows past the limit.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if ending in ("killed", "full"):
    os.environ["TMPDIR"] = "/nowhere"
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
compile_plan, misses = cpu.compile_plan, []
cpu.compile_plan = lambda *args: misses.append(1) or compile_plan(*args)
model = pt.compile(lambda x: x @ weight, [pt.Spec(("n", 300))])
np.testing.assert_allclose(model(np.ones((2, 300), "float32"))[1], weight.sum(0), rtol=1e-4)
print("miss" if misses else "hit")
"""


@pytest.mark.slow
def test_processes_share_a_cache_through_races_kills_and_upgrades(folder, tmp_path):
    shutil.copytree(Path(pt.__file__).parent, tmp_path / "partita")

    def start(ending="well"):
        command = [sys.executable, "-c", _SCRIPT, ending]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def outcome(process):
        return process.communicate()[0].strip() or process.returncode

    assert outcome(start("full")) == "miss"
    assert not list(folder.glob("*.draft"))
    assert outcome(start("killed")) == -signal.SIGXFSZ
    assert len(list(folder.glob("*.draft"))) == 1
    assert {"miss"} <= set(map(outcome, [start() for _ in range(4)])) <= {"miss", "hit"}
    assert outcome(start()) == "hit"
    with (tmp_path / "partita" / "limits.py").open("a") as source:
        source.write("# A new release.\n")
    assert outcome(start()) == "miss"
