"""The parts of an explanation that the text and the page word alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from partita.explain import records
from partita.explain.wording import (
    abridged,
    alike,
    byte_size,
    counted,
    duration,
    in_kernels,
    places,
    unnumbered,
)

if TYPE_CHECKING:
    from partita.explain.explanation import Explanation


@dataclass(frozen=True)
class Table:
    """The last cell of a row is a remark, which may be long."""

    title: str
    rows: Sequence[Sequence[str]]


def summary(explanation: Explanation) -> str:
    checks = counted(len(explanation.checks), "check")
    if not explanation.is_lowered:
        return f"{checks}; this back end runs the operators one by one, with no kernels"
    parts = [counted(len(explanation.kernels), "kernel"), checks]
    if cuts := explanation.cuts:
        parts.append(f"{sum(cut.is_free for cut in cuts)} of {len(cuts)} cuts and joins free")
    parts.append(counted(len(explanation.copies), "copy", "copies"))
    if explanation.seconds is not None:
        parts.append(f"{duration(explanation.seconds)} in kernels")
    return ", ".join(parts)


def grouped_ports(ports: Sequence[records.Port]) -> list[tuple[str, list[records.Port]]]:
    """Each group with its label. A decoder's cache of sixty tensors becomes two groups."""
    groups = alike(ports, lambda port: (unnumbered(port.name), unnumbered(port.type)))
    return [(abridged([port.name for port in group]), group) for group in groups]


def _more(group: Sequence[object]) -> str:
    return f" (and {len(group) - 1} like it)" if len(group) > 1 else ""


def before_kernels(explanation: Explanation) -> list[Table]:
    def ports(ports: Sequence[records.Port]) -> list[tuple[str, ...]]:
        return [(label, group[0].type + _more(group)) for label, group in grouped_ports(ports)]

    sizes = alike(explanation.sizes.items(), lambda item: (unnumbered(item[0]), item[1]))
    learned = alike(explanation.learned, lambda size: unnumbered(f"{size.name} {size.origin}"))
    checks = alike(explanation.checks, lambda c: unnumbered(f"{c.condition} {c.origin}"))
    return _filled(
        Table("Inputs", ports(explanation.inputs)),
        Table("Outputs", ports(explanation.outputs)),
        Table("Timed at", [(abridged([n for n, _ in g]), str(g[0][1])) for g in sizes]),
        Table("Sizes read from data", [(g[0].name, f"{g[0].origin}{_more(g)}") for g in learned]),
        *(
            Table(title, [_check(group) for group in checks if group[0].is_guard == is_guard])
            for title, is_guard in (
                ("Checks (a call that fails one gets an error)", False),
                ("Guards (a call that fails one is compiled anew)", True),
            )
        ),
    )


def _check(group: Sequence[records.Check]) -> tuple[str, str]:
    return group[0].condition, f"{group[0].origin}{_more(group)}"


def after_kernels(explanation: Explanation) -> list[Table]:
    cuts = alike(explanation.cuts, lambda cut: (unnumbered(str(cut.origin)), cut.outcome))
    copies = alike(explanation.copies, lambda copy: (unnumbered(copy.bytes), copy.reason))
    return _filled(
        Table("Cuts and joins", list(map(_cut, cuts))),
        Table("Copies", list(map(_copy, copies))),
        Table("Scratch memory", [(_scratch(explanation),)] if explanation.is_lowered else []),
    )


def _cut(group: Sequence[records.Cut]) -> tuple[str, ...]:
    cut, kernels = group[0], sorted({number for cut in group for number in cut.kernels})
    outcome = cut.outcome + (f" in {in_kernels(kernels)}" if kernels else "")
    where = places([cut.origin]) + _more(group)
    return "free" if cut.is_free else "copied", cut.origin.operator, f"{where}: {outcome}"


def _copy(group: Sequence[records.Copy]) -> tuple[str, ...]:
    copy = group[0]
    what = f"{copy.bytes} bytes from {copy.source}{_more(group)}"
    return in_kernels([copy.kernel for copy in group]), f"{what}, because {copy.reason}"


def _scratch(explanation: Explanation) -> str:
    formula, count = explanation.scratch, explanation.scratch_bytes
    if count is not None and formula == str(count):
        return byte_size(count) if count else "none"
    return f"{formula} bytes" + ("" if count is None else f", which is {byte_size(count)} here")


def _filled(*tables: Table) -> list[Table]:
    return [table for table in tables if table.rows]
