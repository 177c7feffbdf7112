"""The model that a command works on, whichever kind of file it is in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from partita import saving, trees
from partita.cli import dims, terminal
from partita.cli.conversion import converted
from partita.cli.files import Inputs
from partita.dtypes import Array, DType
from partita.errors import ArgumentError, ShapeError, UnsupportedError
from partita.explain.wording import part_name
from partita.frontends.specs import Spec
from partita.model import Model
from partita.runtime.interface import Slot
from partita.runtime.options import Options
from partita.runtime.program import Program, Source


def kind_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".onnx", ".pt2", ".partita"):
        raise ArgumentError(f"{path} is not a model: it must end in .onnx, .pt2 or .partita")
    if suffix == ".pt2" and find_spec("torch") is None:
        raise UnsupportedError(f'reading {path} needs PyTorch: pip install "partita[torch]"')
    return suffix


def _onnx_source(path: Path, choices: Sequence[dims.Choice]) -> Source:
    from partita.frontends import onnx
    from partita.frontends.onnx.elements import dtype_of

    source = onnx.source(path)
    shapes = {
        name: [f"{name}.size({d})" if a in (None, "") else a for d, a in enumerate(own.shape)]
        for name, own in source.inputs.items()
        if own.kind == "tensor" and own.shape is not None
    }
    known = [axis for shape in shapes.values() for axis in shape if isinstance(axis, str)]
    axes: dict[Any, Any] = {name: c.axis for name, c in dims.by_name(choices, known).items()}
    specs = {
        name: Spec([axes.get(axis, axis) for axis in shape], dtype_of(source.inputs[name].element))
        for name, shape in shapes.items()
        if not axes.keys().isdisjoint(shape)
    }
    return onnx.source(path, specs) if specs else source


def _source(path: Path, choices: Sequence[dims.Choice]) -> Source:
    """An ONNX file is translated for the chosen sizes, which can settle what it leaves open."""
    if (kind := kind_of(path)) == ".onnx":
        return _onnx_source(path, choices)
    if kind == ".pt2":
        from partita.frontends import pytorch

        source = pytorch.source(path, None)
        if not choices:
            return source
        ready = source.ahead_of_time()
        name, programs = source.name, [ready[1]] if ready else []
    else:
        saved = saving.read(path).source(str(path))
        name, programs = saved.name, list(saved.programs)
    if choices:
        known = [own for program in programs for own in dims.names_of(program.graph).values()]
        programs = [dims.narrowed(program, dims.by_name(choices, known)) for program in programs]
    return saving.SavedSource(name, programs)


def _slots(program: Program) -> dict[str, DType]:
    """The parameters that a caller gives. The others are the model's state and seed."""
    count = sum(isinstance(leaf, Slot) for leaf in trees.leaves(dict(program.calls.arguments)))
    return {node.origin.place: node.dtype for node in program.graph.parameters[:count]}


class Subject:
    """A compiled model, and the values that the command line gives for its inputs."""

    def __init__(
        self,
        path: Path,
        arguments: Sequence[str],
        options: Options,
        choices: Sequence[dims.Choice] = (),
    ) -> None:
        with terminal.progress(f"Compiling {path.name}"):
            self.model = Model(_source(path, choices), options)
        source: Any = self.model.source
        programs = getattr(source, "programs", [c.program for c in self.model.compilations])
        self._program: Program | None = None
        if programs:
            names = dict.fromkeys(name for program in programs for name in _slots(program))
            inputs = Inputs(arguments, list(names))
            self._program = best = max(programs, key=lambda program: _fit(program, inputs.values))
            self.dtypes, self._form = _slots(best), dict(best.calls.arguments)
        else:  # An ONNX file that leaves a rank or an axis to the call.
            from partita.frontends.onnx.elements import dtype_of

            inputs = Inputs(arguments, list(source.inputs))
            self.dtypes = {n: dtype_of(own.innermost.element) for n, own in source.inputs.items()}
            self._form = dict.fromkeys(source.inputs, Slot.ARRAY)
        self.paths = [path, *inputs.paths]
        if not inputs.values.keys() <= self.dtypes.keys():
            raise ArgumentError(f"{path} has no compilation that takes {list(inputs.values)}")
        self.given = {n: converted(n, v, self.dtypes[n]) for n, v in inputs.values.items()}

    def require_compilation(self) -> None:
        if not self.model.compilations:
            if self.given.keys() != self.dtypes.keys():
                raise ShapeError(
                    f"{self.paths[0]} leaves a rank or an axis to the call; give a sample of each "
                    f"input: {', '.join(map(repr, self.dtypes))}"
                )
            self.run(self.given)

    @property
    def program(self) -> Program:
        """The one that suits the given inputs."""
        self.require_compilation()
        return self._program or self.model.compilations[0].program

    def arguments(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        """The arrays nested as the model takes them, beside the values that it has fixed."""
        if missing := [name for name in self.dtypes if name not in arrays]:
            raise ArgumentError(f"no value is given for {', '.join(map(repr, missing))}")
        names = iter(self.dtypes)

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Slot):
                return leaf
            array = arrays[next(names)]
            return int(array) if leaf is Slot.INT and not array.ndim else array

        nested: dict[str, Any] = trees.map_leaves(filled, self._form)
        return nested

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs by name, which is `output` or `output_0`, `output_1`... if they have none."""
        result = self.model(**self.arguments({name: x.copy() for name, x in arrays.items()}))
        names = self.model.compilations[0].program.calls.output_names
        if len(names) == len(items := result if isinstance(result, tuple) else (result,)):
            if len({*names}) == len(names):
                result = dict(zip(names, items, strict=True))
        outputs = list(_flattened("", result))
        if len(dict(outputs)) < len(outputs):
            return {part_name("", n): array for n, (_, array) in enumerate(outputs)}
        return dict(outputs)


def _fit(program: Program, values: Mapping[str, Any]) -> tuple[bool, bool, int]:
    """A saved model may have a program for each of several sets of inputs, ranks and dtypes."""
    names = _slots(program).keys()
    likeness = sum(
        2 * (value.ndim == len(node.shape)) + (value.dtype == node.dtype)
        for node in program.graph.parameters
        if isinstance(value := values.get(node.origin.place), np.ndarray)
    )
    return names >= values.keys(), names == values.keys(), likeness


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, dict | tuple | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(part_name(name, key), item)
    elif value is not None and not isinstance(value, str):
        yield name or "output", np.asarray(value)
