"""PyTorch models as graphs: an `nn.Module`, an `ExportedProgram` or a `.pt2` file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from partita.errors import ArgumentError
from partita.frontends.pytorch.archive import load_program
from partita.frontends.pytorch.modules import ModuleSource
from partita.frontends.pytorch.programs import ProgramSource
from partita.runtime.program import Source


def source(model: Any, inputs: Any) -> Source:
    if isinstance(model, torch.nn.Module):
        if inputs is None:
            raise ArgumentError("compiling an nn.Module needs inputs=, as pt.Specs or as examples")
        return ModuleSource(model, inputs)
    if inputs is not None:
        raise ArgumentError("an exported program already states its inputs; leave out inputs=")
    if isinstance(model, torch.export.ExportedProgram):
        return ProgramSource("the exported program", model)
    return ProgramSource(Path(model).name, load_program(Path(model)), owns_weights=True)
