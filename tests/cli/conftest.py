import json
from dataclasses import dataclass

import onnx
import pytest

from partita.cli import main
from tests.docs.encoder import write_encoder
from tests.frontends.onnx.oracle import parse


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def text(self):
        assert self.status == 0, self.err
        return self.out

    def json(self):
        return json.loads(self.text(), parse_constant=pytest.fail)

    def error(self, status=1):
        assert self.status == status and self.err.startswith("error: "), self
        assert self.err[:-1].isprintable()
        return self.err


@pytest.fixture
def partita(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: Outcome(main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("models") / "encoder.onnx")


@pytest.fixture
def written(tmp_path):
    def write(text, name="model.onnx"):
        onnx.save(parse(text), tmp_path / name)
        return name

    return write
