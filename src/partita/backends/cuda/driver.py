"""The one Python function that runs a whole plan: checks, sizes, memory and launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from partita import sym
from partita.backends.cuda import library, scatters
from partita.backends.cuda.gpus import Gpu
from partita.backends.cuda.kernels import NARROW, Launch, Source, launches
from partita.backends.cuda.sizes import HostSizes
from partita.backends.cuda.tensors import TORCH_TYPES
from partita.backends.cuda.text import define
from partita.backends.cuda.weights import Weight, weight_on
from partita.dtypes import INT32, INT64
from partita.errors import LimitError
from partita.graph import Check, CheckFailed
from partita.limits import require_64_bits
from partita.lower import plan as steps
from partita.lower.plan import Address, Body, Buffer, Kernel, Part, Plan, Step
from partita.lower.terms import Call
from partita.sym import Facts, Shape, Symbol, variables_of

_CELL = 256  # Bytes, that scratch buffers are aligned to. cuBLAS is fastest so.
_MOST_LOOPS = 16  # Inside one another. Python compiles no more than 20 nested blocks.

Outcome = tuple[list[torch.Tensor], list[int], dict[Symbol, int]]
"""The results, the graph's sizes, and the symbols that `Driver.late_checks` mention."""


@dataclass(frozen=True)
class Driver:
    run: Callable[..., Outcome | None]
    """`run(inputs, stream, allocate, read, timed)`. It gives None if the shapes do not match.

    `allocate(shape, dtype)` gives a tensor, and `read(symbol, element)` an int.
    """
    only_checked: frozenset[Symbol]
    """Symbols that are read once from memory and decide nothing but `late_checks`."""
    late_checks: tuple[Check, ...]
    launches: int
    """In one call, with the body of a loop counted as if it ran a few times."""
    listings: dict[str, str]
    weights: Sequence[Weight]


def build(plan: Plan, gpu: Gpu, *, is_timed: bool = False) -> Driver:
    """If it `is_timed`, each kernel runs inside `with timed(kernel)`."""
    writer = _Writer(plan, gpu, is_timed)
    late = writer.write()
    kernels = dict(zip(writer.sources.values(), gpu.load(list(writer.sources)), strict=True))
    source = writer.text.function("run", ["inputs", "stream", "allocate", "read", "timed"])
    listing = "\n\n".join(f"# {name}\n{own.text}" for own, name in writer.sources.items())
    return Driver(
        define(source, "run", writer.names | kernels),
        writer.only_checked,
        late,
        writer.launches,
        {"driver.py": source, "kernels.py": listing},
        list(writer.weights.values()),
    )


class _Writer:
    def __init__(self, plan: Plan, gpu: Gpu, is_timed: bool) -> None:
        self._plan, self._gpu, self._is_timed = plan, gpu, is_timed
        self.text, self._facts = HostSizes(), Facts()
        self.names: dict[str, Any] = {"CheckFailed": CheckFailed}
        self.sources: dict[Source, str] = {}
        self.weights: dict[Buffer, Weight] = {}
        self.only_checked, self.launches, self._loops = frozenset[Symbol](), 0, 0
        self._objects: dict[int, str] = {}
        self._tensors = {buffer: f"x{n}" for n, buffer in enumerate(plan.inputs)}
        self._cells: dict[Buffer, tuple[Buffer, str]] = {}  # Its arena, and its first byte there.
        self._shapes: dict[Buffer, Shape] = {}
        parts = (part for kernel in plan.kernels for part in kernel.parts)
        self._made_by_library = {
            part.slots[part.nest.target.slot].buffer
            for part in parts
            if isinstance(part.nest, Call) and part.nest.allocates
        }

    def write(self) -> tuple[Check, ...]:
        plan, text = self._plan, self.text
        self._bind_inputs()
        self._steps(plan.steps, is_outermost=True)
        results = [
            self._tensor(buffer) + f".view({text.shape(node.shape)})" * (buffer not in self._shapes)
            for buffer, node in zip(plan.results, plan.graph.results, strict=True)
        ]
        sizes = ", ".join(map(text.size, plan.graph.sizes))
        read = {step.symbol for step in plan.steps if isinstance(step, steps.Bind)}
        self.only_checked = frozenset(read - text.used)
        checks = (step for step in plan.steps if isinstance(step, Check))
        late = tuple(c for c in checks if variables_of(c.condition) & self.only_checked)
        values = self._values(variables_of(*(check.condition for check in late)))
        text.line(f"return [{', '.join(results)}], [{sizes}], {values}")
        return late

    def _name(self, thing: Any) -> str:
        """How the source refers to an object."""
        name = self._objects.setdefault(id(thing), f"o{len(self._objects)}")
        self.names[name] = thing
        return name

    def _values(self, symbols: Iterable[Any]) -> str:
        return f"{{{', '.join(f'{self._name(s)}: {self.text.symbol(s)}' for s in symbols)}}}"

    def _bind_inputs(self) -> None:
        text, parameters = self.text, self._plan.graph.parameters
        text.line(f"[{', '.join(self._tensors.values())}] = inputs")
        for name, parameter in zip(self._tensors.values(), parameters, strict=True):
            text.line(f"shape = {name}.shape")
            text.line(f"if len(shape) != {len(parameter.shape)}: return None")
            for dim, size in enumerate(parameter.shape):
                if isinstance(size, Symbol) and size not in text.bound:
                    text.assign({size: f"shape[{dim}]"})
                else:
                    text.line(f"if shape[{dim}] != {text.size(size)}: return None")

    def _steps(self, body: Sequence[Step], is_outermost: bool = False) -> None:
        text = self.text
        for step in body:
            match step:
                case Check(condition):
                    with text.only_checking() if is_outermost else nullcontext():
                        self._check(step)
                    if is_outermost and not variables_of(condition) - self._shape_symbols():
                        self._facts.assume(condition)
                case Kernel(bodies):
                    for size in step.magnitudes:
                        if self._facts.interval(size)[1] >= 2**63:
                            text.name(f"{self._name(require_64_bits)}({text.size(size)})")
                    with (
                        text.block(f"with timed({self._name(step)})")
                        if self._is_timed
                        else nullcontext()
                    ):
                        self._launch_first(bodies)
                case steps.Allocate(buffer) if buffer not in self._made_by_library:
                    self._allocate(buffer, self._shape_for(buffer) if is_outermost else None)
                case steps.Reserve():
                    self._reserve(step)
                case steps.Release(buffer):
                    self._release(buffer)
                case steps.Move(target, source):
                    self._hold(target, self._tensor(source))
                    self._release(source)
                case steps.Bind(symbol, address):
                    text.assign({symbol: f"read({self._name(symbol)}, {self._element(address)})"})
                case steps.Assign(pairs):
                    text.assign({symbol: text.size(new) for symbol, new in pairs})
                case steps.Repeat():
                    self._repeat(step)
                case steps.Choose(condition, if_true, if_false):
                    with text.region(f"if {text.size(condition)}"):
                        self._steps(if_true)
                        bound = text.bound
                    with text.region("else"):
                        self._steps(if_false)
                        both = [symbol for symbol in text.bound if symbol in bound]
                    text.bound = dict.fromkeys(both)

    def _shape_symbols(self) -> frozenset[Any]:
        return variables_of(*(size for node in self._plan.graph.parameters for size in node.shape))

    def _check(self, check: Check) -> None:
        with self.text.block(f"if not {self.text.size(check.condition)}"):
            self.text.line(
                f"raise CheckFailed({self._name(check)}, {self._values(self.text.bound)})"
            )

    def _repeat(self, step: steps.Repeat) -> None:
        text, before = self.text, self.launches
        if (loops := self._loops + 1) > _MOST_LOOPS:
            raise LimitError(f"on a GPU, at most {_MOST_LOOPS} loops may lie inside one another")
        self._loops = loops
        with text.region(f"for index in range({text.size(step.count)})"):
            text.forget(lambda expression: True)
            text.assign({step.index: "index"})
            self._steps(step.body)
            text.line(f"if {text.size(step.stop)}: break")
        self._loops -= 1
        self.launches += 7 * (self.launches - before)

    def _tensor(self, buffer: Buffer) -> str:
        if buffer.kind == "constant":
            return self._name(self._weight(buffer))
        return self._tensors.setdefault(buffer, f"b{len(self._tensors)}")

    def _weight(self, buffer: Buffer) -> torch.Tensor:
        if buffer not in self.weights:
            self.weights[buffer] = weight_on(self._gpu.device, buffer)
        return self.weights[buffer].tensor

    def _hold(self, buffer: Buffer, tensor: str) -> None:
        self.text.line(f"{self._tensor(buffer)} = {tensor}")
        self.text.forget(lambda expression: expression.startswith(f"{self._tensor(buffer)}."))

    def _release(self, buffer: Buffer) -> None:
        self._hold(buffer, "None")

    def _shape_for(self, buffer: Buffer) -> Shape | None:
        """A result is allocated in its own shape, if that is known by now, which saves a view."""
        if buffer in self._plan.results:
            shape = self._plan.graph.results[self._plan.results.index(buffer)].shape
            if variables_of(*shape) <= self.text.bound.keys():
                self._shapes[buffer] = shape
        return self._shapes.get(buffer)

    def _allocate(self, buffer: Buffer, shape: Shape | None = None) -> None:
        sizes = self.text.shape((buffer.size,) if shape is None else shape)
        self._hold(buffer, f"allocate({sizes}, {self._name(TORCH_TYPES[buffer.dtype])})")

    def _reserve(self, step: steps.Reserve) -> None:
        end = "0"
        for cell in step.cells:
            self._cells.update(dict.fromkeys(cell, (step.arena, end)))
            size = self.text.size(steps.cell_bytes(cell))
            end = self.text.variable(f"{end} + ({size} + {_CELL - 1} & -{_CELL})")
        self._hold(step.arena, f"allocate(({end},), {self._name(torch.uint8)})")

    def _pointer(self, address: Address) -> str:
        buffer, text = address.buffer, self.text
        holder, first = self._cells.get(buffer, (buffer, "0"))
        start = text.name(f"{self._tensor(holder)}.data_ptr()")
        return _sum(start, first, text.size(address.offset * buffer.dtype.itemsize))

    def _view(self, address: Address, shape: Shape, strides: Shape) -> str:
        buffer, text = address.buffer, self.text
        if buffer.kind == "constant" and not variables_of(*shape, *strides, address.offset):
            return self._name(self._weight(buffer).as_strided(shape, strides, address.offset))  # type: ignore[arg-type]
        if buffer.kind == "scratch":
            arena, first = self._cells[buffer]
            tensor = f"{self._tensor(arena)}.view({self._name(TORCH_TYPES[buffer.dtype])})"
            start = f"{first} // {buffer.dtype.itemsize}"
        else:
            tensor = self._tensor(buffer)
            start = f"{tensor}.storage_offset()" if buffer.kind == "input" else "0"
        offset = _sum(start, text.size(address.offset))
        return f"{tensor}.as_strided({text.shape(shape)}, {text.shape(strides)}, {offset})"

    def _element(self, address: Address) -> str:
        if address.buffer.kind != "input":
            return self._view(address, (), ())
        return f"{self._tensor(address.buffer)}.reshape(-1)[{self.text.size(address.offset)}]"

    def _launch_first(self, bodies: Sequence[Body]) -> None:
        first, *others = bodies
        if not others:
            return self._launch_body(first.parts)
        before = self.launches
        with self.text.block(f"if {self.text.size(first.condition)}"):
            self._launch_body(first.parts)
        self.launches = before
        with self.text.block("else"):
            return self._launch_first(others)

    def _launch_body(self, parts: Sequence[Part]) -> None:
        together = []
        for part in parts:
            if isinstance(part.nest, Call):
                self._call(part.nest, part.slots)
            elif scatters.needs_claims(part.nest):
                claims, stages = scatters.with_claims(part)
                self._allocate(claims)
                for stage in stages:
                    self._launch(Launch([stage]))
                self._release(claims)
            else:
                together.append(part)
        for launch in launches(together):
            self._launch(launch)

    def _launch(self, launch: Launch) -> None:
        text, self.launches = self.text, self.launches + 1
        arguments = ", ".join(
            [*map(self._pointer, launch.addresses), *map(text.size, launch.sizes)]
        )
        unproved = (m for m in launch.magnitudes if self._facts.interval(m)[1] >= NARROW)
        is_narrow = sym.all_of(*(sym.lt(size, NARROW) for size in unproved))

        def kernel(index: Any) -> str:
            return self.sources.setdefault(launch.source(index), f"k{len(self.sources)}")

        if isinstance(is_narrow, bool):
            chosen = kernel(INT32 if is_narrow else INT64)
        else:
            chosen = f"({kernel(INT32)} if {text.size(is_narrow)} else {kernel(INT64)})"
        programs = text.size(launch.programs)
        text.line(f"if {programs}: {chosen}[{programs}, 1, 1]({arguments}, stream=stream)")

    def _call(self, call: Call, slots: Sequence[Address]) -> None:
        text, function = self.text, self._name(library.function_for(call))
        views = ", ".join(
            self._view(slots[x.slot], *library.layout(call, x)) for x in call.operands
        )
        target, (shape, strides) = slots[call.target.slot], library.layout(call, call.target)
        count, self.launches = text.size(sym.product(shape)), self.launches + 1
        if not call.allocates:
            text.line(f"if {count}: {function}({views}, out={self._view(target, shape, strides)})")
            return
        made = f"{function}({text.shape(shape)}, {text.shape(strides)}, {views})"
        empty = f"allocate((0,), {self._name(TORCH_TYPES[target.buffer.dtype])})"
        self._hold(target.buffer, f"{made} if {count} else {empty}")


def _sum(*addends: str) -> str:
    return " + ".join(addend for addend in addends if addend != "0") or "0"


def inputs_that_kernels_read(plan: Plan) -> list[bool]:
    """The others only give sizes, and can stay wherever they are."""
    read = {slot.buffer for kernel in plan.kernels for part in kernel.parts for slot in part.slots}
    return [buffer in read for buffer in plan.inputs]
