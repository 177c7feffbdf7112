"""A plan and its kernels as text that reads like the loops they stand for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from partita.graph import Check
from partita.lower import plan as steps
from partita.lower import terms
from partita.lower.plan import Address, Buffer, Plan, Step
from partita.lower.terms import Nest, Term, Value
from partita.sym import Axis, Facts, Size, show


def show_plan(plan: Plan) -> str:
    return "\n".join(_PlanPrinter(plan).lines())


def _indented(lines: Iterator[str] | Sequence[str]) -> list[str]:
    return ["  " + line for line in lines]


class _PlanPrinter:
    """Each distinct nest stands once, after the steps that launch it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._kernels = {kernel: number for number, kernel in enumerate(plan.kernels, 1)}
        self._nests: dict[Nest, str] = {}
        self._buffers: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def lines(self) -> Iterator[str]:
        plan = self._plan
        pairs = zip(plan.inputs, plan.graph.parameters, strict=True)
        yield f"plan({', '.join(f'{self._name(b)}: {node.type}' for b, node in pairs)}):"
        yield from _indented(self._steps(plan.steps))
        results = *map(self._name, plan.results), *map(show, plan.graph.sizes)
        yield f"  return {', '.join(results)}"
        for nest, name in self._nests.items():
            yield from ("", f"{name}:", *_indented(_NestPrinter(nest).lines()))

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._buffers:
            self._buffers[buffer] = f"{buffer.kind}{self._counts[buffer.kind]}"
            self._counts[buffer.kind] += 1
        return self._buffers[buffer]

    def _address(self, address: Address) -> str:
        return self._name(address.buffer) + f" + {show(address.offset)}" * (address.offset != 0)

    def _steps(self, body: Sequence[Step]) -> Iterator[str]:
        for step in body:
            match step:
                case Check(condition):
                    yield f"{'guard' if step.is_guard else 'check'} {show(condition)}"
                case steps.Kernel():
                    yield f"kernel {self._kernels[step]}:  # {step.result}"
                    yield from _indented(self._bodies(step.bodies))
                case steps.Allocate(buffer):
                    yield f"{self._name(buffer)} = allocate {buffer.dtype}[{show(buffer.size)}]"
                case steps.Reserve(arena, cells):
                    yield f"{self._name(arena)} = reserve:"
                    for cell in cells:
                        size = show(Facts().simplify(steps.cell_bytes(cell)))
                        yield f"  {size} bytes for {', '.join(map(self._name, cell))}"
                case steps.Release(buffer):
                    yield f"release {self._name(buffer)}"
                case steps.Move(target, source):
                    yield f"{self._name(target)} = move {self._name(source)}"
                case steps.Bind(symbol, address):
                    yield f"{symbol} = read {self._address(address)}"
                case steps.Assign(values):
                    if values:
                        yield " = ".join(", ".join(map(show, s)) for s in zip(*values, strict=True))
                case steps.Repeat(index, count, stop, inner):
                    yield f"for {index} < {show(count)}, until {stop}:"
                    yield from _indented(self._steps(inner))
                case steps.Choose(condition, if_true, if_false):
                    yield from (f"if {show(condition)}:", *_indented(self._steps(if_true)))
                    yield from ("else:", *_indented(self._steps(if_false)))

    def _bodies(self, bodies: Sequence[steps.Body]) -> Iterator[str]:
        for body in bodies:
            calls = [self._call(part) for part in body.parts]
            if len(bodies) > 1:
                yield "else:" if body.condition is True else f"if {show(body.condition)}:"
            yield from _indented(calls) if len(bodies) > 1 else calls

    def _call(self, part: steps.Part) -> str:
        name = self._nests.setdefault(part.nest, f"nest{len(self._nests)}")
        slots = (f"s{n}={self._address(address)}" for n, address in enumerate(part.slots))
        return f"{name}({', '.join(slots)})"


@dataclass
class _Scope:
    axes: Sequence[Axis]
    lines: list[str] = field(default_factory=list)


def _ranges(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis.name} < {show(axis.extent)}" for axis in axes)


class _NestPrinter:
    """A value gets a name if it is shared or has loops, in the outermost scope that it can."""

    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._uses = Counter(child for term in terms.walk(nest) for child in term.children)
        self._names: dict[Term, str] = {}
        self._scopes: list[_Scope] = []

    def lines(self) -> list[str]:
        nest = self._nest
        axes = [axis for child in nest.children for axis in child.bound]
        self._scopes.append(scope := _Scope(axes))
        if isinstance(nest, terms.Map):
            for store in nest.stores:
                scope.lines.append(self._show(store))
            return [f"for {_ranges(axes)}:", *_indented(scope.lines)] if axes else scope.lines
        names: Sequence[str] = nest.__match_args__
        for name, value in zip(names[1:], nest.fields[1:], strict=True):
            scope.lines.append(f"{name}: {self._show(value)}")
        outer = f" for {_ranges(nest.loops.members)}" * bool(nest.loops.members)
        return [f"{type(nest).__name__.lower()}{outer}:", *_indented(scope.lines)]

    def _show(self, item: Any) -> str:
        match item:
            case terms.Store(target, value):
                return f"{self._load(target)} = {self._show(value)}"
            case terms.Loops() | terms.Line():
                return _ranges(item.bound)
            case terms.Literal():
                return f"{item.number:.9g}" if item.dtype.itemsize < 8 else str(item.number)
            case terms.SizeOf(_, size):
                return show(size)
            case Value():
                return self._names.get(item) or self._value(item)
            case Term():
                return f"{type(item).__name__.lower()}{self._show(item.fields)}"
            case tuple():
                return f"({', '.join(map(self._show, item))})"
        return str(item)

    def _value(self, value: Value) -> str:
        block: list[str] = []
        match value:
            case terms.Load():
                text = self._load(value)
            case terms.Apply(_, function, operands):
                text = function + self._show(operands)
            case terms.Convert(dtype, operand, keeps_bits):
                text = f"{'bits_as_' * keeps_bits}{dtype}({self._show(operand)})"
            case terms.Reduction(_, combine, loops, operand):
                text, block = f"{combine} over {self._show(loops)}:", self._inside(loops, operand)
            case terms.Dot(_, loops, left, right):
                text, block = f"dot over {self._show(loops)}:", self._inside(loops, left, right)
            case _:
                text = type(value).__name__.lower() + self._show(value.fields[1:])
        if self._uses[value] == 1 and not block:
            return text
        name = self._names[value] = f"v{len(self._names)}"
        inner = (scope for scope in reversed(self._scopes) if value.axes & {*scope.axes})
        next(inner, self._scopes[0]).lines += [f"{name} = {text}", *block]
        return name

    def _inside(self, loops: terms.Loops, *factors: Value) -> list[str]:
        self._scopes.append(_Scope(loops.members))
        result = " * ".join(map(self._show, factors))
        return _indented([*self._scopes.pop().lines, result])

    def _load(self, load: terms.Load) -> str:
        offset: Size = load.offset
        found = (f"{one.line.name} = {self._show(one.position)}" for one in load.lookups)
        return f"s{load.slot}[{' where '.join([show(offset), *found])}]"
