"""From an exported program, and tensors that stand for its inputs, to a `Program`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from partita import sym
from partita.errors import TraceError, UnsupportedError
from partita.frontends.outputs import Outputs
from partita.frontends.pytorch import numbers, table
from partita.frontends.pytorch.complex_rules import Complex
from partita.frontends.pytorch.inputs import HiddenInputs, Input, bounds_of, declare, declare_seed
from partita.frontends.pytorch.interpreter import Interpreter
from partita.frontends.pytorch.memory import Cell, contents, held
from partita.frontends.pytorch.recorded import Symbols, expression_of
from partita.frontends.pytorch.site import Assumptions
from partita.frontends.pytorch.weights import Snapshot, overlap
from partita.graph import Builder, Graph, Node, Origin, Parameter, TensorType
from partita.ops.primitives.views import View
from partita.ops.tensor import Tensor
from partita.runtime.program import Program
from partita.runtime.results import ContainerOutput, Output
from partita.sym import say, show

_PLAIN_CONTAINERS: dict[Any, Any] = {tuple: "tuple", list: "list", dict: "dict"}


def _guard_paths(program: ExportedProgram) -> list[list[str]]:
    """For each leaf of the arguments, the ways in which the program's guards may spell it."""
    structure = program.call_spec.in_spec
    args, kwargs = pytree.tree_unflatten(range(structure.num_leaves), structure)
    spellings = [[f"L['flat_args'][{leaf}]"] for leaf in range(structure.num_leaves)]
    for name, argument in zip(argument_names(program), (*args, *kwargs.values()), strict=True):
        rest, _, position = name.rpartition("_")
        roots = [f"L[{name!r}]", *([f"L[{rest!r}][{position}]"] if position.isdigit() else [])]
        for path, leaf in pytree.tree_leaves_with_path(argument):
            spellings[leaf] += [root + pytree.keystr(path) for root in roots]
    return spellings


def argument_names(program: ExportedProgram) -> list[str]:
    signature = program.module_call_graph[0].signature
    if signature is not None and signature.forward_arg_names:
        return list(signature.forward_arg_names)
    positional, named = program.call_spec.in_spec.children()
    return [*(f"args_{n}" for n in range(positional.num_children)), *named.context]


def user_placeholders(program: ExportedProgram) -> list[torch.fx.Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
    return [node for spec, node in pairs if spec.kind is InputKind.USER_INPUT]


class Translator:
    """Translates the exports of one model, which share its weights and its hidden inputs."""

    def __init__(self, *, can_export: bool) -> None:
        self.snapshot, self.hidden = Snapshot(), HiddenInputs()
        self._can_export = can_export

    def translate(
        self, program: ExportedProgram, inputs: Sequence[Input], examples: Sequence[Any]
    ) -> Program:
        result = self._attempt(program, inputs, examples)
        if result is None and not self.hidden.is_final:
            result = self._attempt(program, inputs, examples)
        if result is None:
            raise UnsupportedError(
                "for these arguments the model changes a buffer or draws random numbers, which it "
                "did not do when it was compiled; compile it with arguments like these"
            )
        self.hidden.is_final = True
        return result

    def _attempt(
        self, program: ExportedProgram, inputs: Sequence[Input], examples: Sequence[Any]
    ) -> Program | None:
        """None if the model turns out to need more hidden inputs."""

        def on_this_call(graph: Graph) -> list[int]:
            if not sym.variables_of(*graph.sizes) <= sizes.keys():
                raise TraceError("an argument that must be fixed depends on a tensor's values")
            return [sym.evaluate(size, sizes) for size in graph.sizes]

        builder, hidden = Builder(example=on_this_call), self.hidden
        values, sizes = declare(builder, inputs, examples)
        state = {
            name: Tensor(builder.parameter(name, TensorType(array.shape, array.dtype)), builder)
            for name, array in hidden.buffers.items()
        }
        seed = declare_seed(builder) if hidden.has_seed else None
        assumptions = Assumptions(builder, sizes, can_export=self._can_export, seed=seed)
        symbols = Symbols(assumptions.assume)
        with builder.at(Origin("export")):
            recorded = (node.meta.get("val") for node in user_placeholders(program))
            names = (f'input "{given.name}"' for given in inputs)
            symbols.match(zip(names, recorded, values, strict=True))
            _assume_guards(program, values, assumptions)

        before = self._placeholders(program, builder, iter(values), state)
        cells = held(before)
        interpreter = Interpreter(
            assumptions, symbols, compares=self._can_export, allow_complex=True
        )
        returned = interpreter.translate(program.graph_module, list(cells.values()))
        results = _apply_mutations(program, cells, returned)

        changed = [
            (before[name].node, cell.read())
            for name, cell in cells.items()
            if isinstance(cell, Cell) and cell.read().node is not before[name].node
        ]
        weights = {name: x.node for name, x in before.items() if isinstance(x, Tensor)}
        missing = {
            str(spec.target): np.array(builder.value_of(weights[spec.arg.name]))
            for spec in program.graph_signature.input_specs
            if any(weights.get(spec.arg.name) is node for node, _ in changed)
            and not isinstance(weights[spec.arg.name].op, Parameter)
        }
        _require_apart(program, missing)
        if missing or (assumptions.draws and seed is None):
            if not hidden.is_final:
                hidden.buffers |= missing
                hidden.has_seed = assumptions.draws > 0
            return None
        outputs = Outputs(builder, share_inputs=True)
        given = [cells[node.name] for node in user_placeholders(program)]
        owners = [cell for cell in given if isinstance(cell, Cell)]
        leaves = (outputs.describe(_detached(result, owners)) for result in results)
        output = _structured(program.call_spec.out_spec, leaves)
        return outputs.finish(output, [(builder.parameters.index(n), new) for n, new in changed])

    def _placeholders(
        self,
        program: ExportedProgram,
        builder: Builder,
        arguments: Iterator[Any],
        state: Mapping[str, Tensor],
    ) -> dict[str, Any]:
        stored = _stored(program)
        constants: dict[int, Node] = {}

        def constant(weight: torch.Tensor, name: Any) -> Tensor:
            array = self.snapshot.array(weight)
            if id(array) not in constants:
                with builder.at(Origin("weight", str(name))):
                    constants[id(array)] = builder.constant(array)
            return Tensor(constants[id(array)], builder)

        values = {}
        for spec in program.graph_signature.input_specs:
            weight = stored.get(str(spec.target))
            if spec.kind is InputKind.USER_INPUT:
                values[spec.arg.name] = next(arguments)
            elif isinstance(weight, FakeTensor):
                raise UnsupportedError(f"the export lost track of a tensor, and kept {spec.target}")
            elif spec.target in state:
                values[spec.arg.name] = state[spec.target]
            elif isinstance(weight, torch.Tensor) and table.is_ordinary(weight):
                values[spec.arg.name] = constant(weight, spec.target)
            elif isinstance(weight, torch.Tensor) and weight.is_complex():
                parts = (constant(part, spec.target) for part in (weight.real, weight.imag))
                values[spec.arg.name] = Complex(*parts)
            else:
                values[spec.arg.name] = weight  # Each operator that reads it is refused by name.
        return values


def _stored(program: ExportedProgram) -> dict[str, Any]:
    return {**program.constants, **program.state_dict}


def _require_apart(program: ExportedProgram, changed: Iterable[str]) -> None:
    """Each weight is an array of its own here, so a change to one would not reach another."""
    stored, nodes = _stored(program), program.graph.find_nodes(op="placeholder")
    pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
    read = [str(spec.target) for spec, node in pairs if node.users]
    for name, other in itertools.product(set(changed) & set(read), read):
        if name != other and torch.is_tensor(stored.get(other)):
            if overlap(stored[name], stored[other]):
                raise UnsupportedError(f"the model changes {name}, whose memory {other} shares")


def _assume_guards(
    program: ExportedProgram, values: Sequence[Any], assumptions: Assumptions
) -> None:
    variables = {
        path: value
        for value, spellings in zip(values, _guard_paths(program), strict=True)
        for path in spellings
    }
    facts = [numbers.evaluate(text, variables) for text in program._guards_code]
    for node, value in zip(user_placeholders(program), values, strict=True):
        if isinstance(recorded := node.meta.get("val"), torch.SymInt):
            least, most = bounds_of(expression_of(recorded), program.range_constraints)
            facts += [least is None or value >= least, most is None or value <= most]
    for condition in map(numbers.as_condition, facts):
        message = say("the model was exported for calls where {}", show(condition))
        assumptions.assume(condition, message)


def _apply_mutations(
    program: ExportedProgram, cells: Mapping[str, Any], returned: Sequence[Any]
) -> list[Any]:
    """The user's outputs. A functional graph also returns the new contents of what it changes."""
    signature, results = program.graph_signature, []
    names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    changes = []
    for spec, value in zip(signature.output_specs, returned, strict=True):
        if spec.kind is OutputKind.USER_OUTPUT:
            results.append(value)
        elif spec.kind.name.endswith("MUTATION"):
            changes.append((cells[names[str(spec.target)]], contents(value)))
        elif spec.kind is not OutputKind.TOKEN:
            raise UnsupportedError("the program computes gradients; Partita is for inference")
    for cell, new in changes:
        if isinstance(cell, Complex):
            raise UnsupportedError("the program changes a complex buffer")
        cell.write(new)
    return results


def _detached(result: Any, inputs: Sequence[Cell]) -> Any:
    """An output's value. It is a view of an input only where eager PyTorch's would be."""
    if isinstance(value := contents(result), Complex):
        raise UnsupportedError("the model returns complex numbers; return torch.view_as_real(...)")
    if not isinstance(result, Cell) or result.is_view_of(inputs):
        return value
    base = value.node
    while isinstance(base.op, View):
        (base,) = base.operands
    return +value if isinstance(base.op, Parameter) else value


def _structured(structure: Any, leaves: Iterator[Output]) -> Output:
    if structure.is_leaf():
        return next(leaves)
    items = tuple(_structured(child, leaves) for child in structure.children())
    context = structure.context
    has_keys = isinstance(context, list) and len(context) == len(items)
    keys = tuple(context) if has_keys else ()
    if structure.type in _PLAIN_CONTAINERS:
        return ContainerOutput(_PLAIN_CONTAINERS[structure.type], items, keys)
    rebuild: Callable[..., Any] = pytree.SUPPORTED_NODES[structure.type].unflatten_fn
    kind: Any = "dict" if has_keys and issubclass(structure.type, Mapping) else "tuple"
    return ContainerOutput(kind, items, keys, make=lambda parts: rebuild(parts, context))
