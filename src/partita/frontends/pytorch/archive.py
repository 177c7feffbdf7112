"""Reads a `.pt2` file without the steps in which `torch.export.load` would run the file's code."""

from __future__ import annotations

import ast
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sympy  # type: ignore[import-untyped]
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram
from torch.export.pt2_archive import _package as package
from torch.export.pt2_archive import constants as layout
from torch.utils._sympy import functions

from partita.errors import Error, FormatError, UnsupportedError
from partita.frontends.pytorch.recorded import summary_of

_MODEL = "model"
_GRAPH = layout.MODELS_FILENAME_FORMAT.format(_MODEL)
_SYMPY_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.BinOp, ast.UnaryOp)
_SYMPY_OPERATORS = (ast.operator, ast.unaryop, ast.cmpop, ast.Compare)


def load_program(path: Path) -> ExportedProgram:
    _require_zip(path)
    try:
        with package.PT2ArchiveReader(str(path)) as archive:
            return _read(archive)
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    except Exception as error:  # PyTorch reports a damaged archive with errors of every type.
        raise FormatError(f"{path} is not a valid exported program: {summary_of(error)}") from error


def _require_zip(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(64)
        with zipfile.ZipFile(path) as archive:
            if not any(name.endswith(_GRAPH) for name in archive.namelist()):
                raise FormatError(f"{path} holds no exported program; use torch.export.save")
            # PyTorch's reader does not test the checksums of weights.
            if (damaged := archive.testzip()) is not None:
                raise FormatError(f"{path} is damaged: {damaged!r} fails its checksum")
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, NotImplementedError, EOFError):
        if start.startswith(b"version https://git-lfs"):
            cause = "is a Git LFS pointer, not a model; run `git lfs pull`"
        elif start.startswith(b"PK"):
            cause = "is truncated or damaged: its table of contents cannot be read"
        else:
            cause = "is not a .pt2 archive" if start else "is empty"
        raise FormatError(f"{path} {cause}") from None


def _read(archive: Any) -> ExportedProgram:
    names = archive.get_file_names()
    if any(
        name.endswith(".pt") and not name.startswith(layout.SAMPLE_INPUTS_DIR) for name in names
    ):
        raise UnsupportedError("it holds pickled weights; save it again with this PyTorch")
    for config in (layout.WEIGHTS_CONFIG_FILENAME_FORMAT, layout.CONSTANTS_CONFIG_FILENAME_FORMAT):
        entries = json.loads(archive.read_string(config.format(_MODEL)))["config"]
        for name, entry in entries.items():
            plain = (layout.WEIGHT_FILENAME_PREFIX, layout.TENSOR_CONSTANT_FILENAME_PREFIX)
            if entry["use_pickle"] or not entry["path_name"].startswith(plain):
                raise UnsupportedError(f"{name!r} is pickled, and unpickling can run any code")
    text = archive.read_bytes(_GRAPH)
    for expression in _expressions(json.loads(text)):
        _require_arithmetic(expression)
    return serialize.ExportedProgramDeserializer().deserialize(
        serialize._bytes_to_dataclass(schema.ExportedProgram, text),
        package._load_state_dict(archive, _MODEL),
        package._load_constants(archive, _MODEL),
        b"",  # The sample inputs are a pickle, and we have no need of them.
    )


def _expressions(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "expr_str" in value:
        yield value["expr_str"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _expressions(item)


def _require_arithmetic(expression: str) -> None:
    """PyTorch hands each size to `sympify`, which evaluates it as Python."""
    tree = ast.parse(expression, mode="eval")
    callees = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            found = getattr(functions, node.id, None) or getattr(sympy, node.id, None)
            is_class = isinstance(found, type) and issubclass(found, sympy.Basic)
            allowed = is_class or node not in callees
        elif isinstance(node, ast.Constant):  # A string is a symbol's name or a float's digits.
            allowed = not set(str(node.value)) & set("()[]{}'\"\\ ") and "__" not in str(node.value)
        else:
            allowed = isinstance(node, _SYMPY_SYNTAX + _SYMPY_OPERATORS)
        if not allowed:
            raise FormatError(f"the size {expression!r:.100} is not plain arithmetic")
