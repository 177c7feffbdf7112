"""A pytest plugin: every kernel that the interpreter is given must also compile for an H100.

TRITON_INTERPRET=1 python -m pytest -p tests.backends.cuda.sm90 --device=cuda tests/backends
"""

import pytest

from partita.backends.cuda import gpus, interpreter

COMPILED = set()


@pytest.fixture(autouse=True)
def compile_for_sm90(monkeypatch):
    load = interpreter.Interpreter.load

    def compile_and_load(self, sources):
        for source in set(sources) - COMPILED:
            with interpreter.running:
                assembly = gpus.compiled(source, 90).asm
            assert ".target sm_90" in assembly["ptx"] and assembly["cubin"]
            COMPILED.add(source)
        return load(self, sources)

    monkeypatch.setattr(interpreter.Interpreter, "load", compile_and_load)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(COMPILED)} kernels compiled for sm_90")
