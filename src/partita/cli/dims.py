"""The `--dim` option, and the names by which it knows a model's dynamic axes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import typer

from partita.errors import ArgumentError
from partita.frontends.specs import Declarations, Dim, Spec
from partita.graph import Builder, Graph, Replay, prune
from partita.runtime.program import Program
from partita.sym import Size, Symbol

_NUMBER = r"\d{1,18}"


@dataclass(frozen=True)
class Choice:
    """The sizes that an axis may have: those `listed`, or else any within `bounds`."""

    bounds: Dim
    listed: tuple[int, ...] = ()

    def one_by_one(self) -> list[Choice]:
        return [Choice(Dim(self.bounds.name, n, n), (n,)) for n in self.listed] or [self]

    @property
    def axis(self) -> int | Dim:
        if len(self.listed) > 1:
            raise ArgumentError(f"--dim {self.bounds.name} takes one size or a range here")
        return self.listed[0] if self.listed else self.bounds


def parse(text: str) -> Choice:
    name, _, sizes = text.rpartition("=")
    if name and re.fullmatch(rf"{_NUMBER}(,{_NUMBER})*", sizes):
        listed = tuple(dict.fromkeys(map(int, sizes.split(","))))
        return Choice(Dim(name, min(listed), max(listed)), listed)
    if name and (found := re.fullmatch(rf"({_NUMBER})?:({_NUMBER})?(?::({_NUMBER}))?", sizes)):
        least, most, step = (int(part) if part else None for part in found.groups())
        try:
            return Choice(Dim(name, least or 0, most, 1 if step is None else step))
        except ArgumentError as error:
            raise typer.BadParameter(str(error)) from None
    raise typer.BadParameter(
        f"{text!r} is not NAME=SIZE, NAME=SIZE,SIZE or NAME=MIN:MAX[:MULTIPLE]"
    )


def by_name(choices: Sequence[Choice], known: Collection[str]) -> dict[str, Choice]:
    named: dict[str, Choice] = {}
    for choice in choices:
        if (name := choice.bounds.name) not in known:
            own = ", ".join(map(repr, dict.fromkeys(known))) or "none"
            raise ArgumentError(f"there is no dynamic axis {name!r}; the model has {own}")
        if named.setdefault(name, choice) is not choice:
            raise ArgumentError(f"--dim {name} is given twice")
    return named


def names_of(graph: Graph) -> dict[Symbol, str]:
    """Each input symbol's name in the source, which a second axis of that name gets a suffix to."""
    symbols = [size for node in graph.parameters for size in node.shape if isinstance(size, Symbol)]
    taken = {symbol.name for symbol in symbols}
    stems = {symbol: symbol.name.removesuffix(f"_{symbol.serial}") for symbol in symbols}
    return {symbol: stem if stem in taken else symbol.name for symbol, stem in stems.items()}


def narrowed(program: Program, choices: Mapping[str, Choice]) -> Program:
    """`program` for only the chosen sizes."""
    graph, names = program.graph, names_of(program.graph)
    axes: dict[Size, int | str | Dim] = {
        s: choices[name].axis if name in choices else s.name for s, name in names.items()
    }
    builder = Builder(share=True)
    declarations, replay, arguments = Declarations(builder), Replay(builder), []
    for old in graph.parameters:
        spec = Spec([n if isinstance(n, int) else axes[n] for n in old.shape], old.dtype)
        arguments.append(new := declarations.parameter(old.origin.place, spec).node)
        pairs = zip(old.shape, new.shape, strict=True)
        replay.symbols.update({own: size for own, size in pairs if isinstance(own, Symbol)})
    results = replay.run(graph, arguments)
    return replace(program, graph=prune(builder.finish(results, replay.sizes(graph.sizes))))
