"""An explanation as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from partita.explain import tables
from partita.explain.outline import Block, Item, Row
from partita.explain.wording import duration, operators, places, printable

if TYPE_CHECKING:
    from partita.explain.explanation import Explanation

_WIDTH = 100
_WIDEST_COLUMN = 44


def render(explanation: Explanation) -> str:
    sections = [[f"{explanation.name} on {explanation.device}: {tables.summary(explanation)}"]]
    sections += map(_table, tables.before_kernels(explanation))
    if explanation.kernels:
        sections.append(["Kernels", *_items(explanation.outline, "  ", explanation)])
    sections += map(_table, tables.after_kernels(explanation))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections)


def _wrapped(start: str, text: str, indent: int) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    ) or [start.rstrip()]


def _table(table: tables.Table) -> list[str]:
    columns = list(zip(*table.rows, strict=True))[:-1]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in columns]
    lines, indent = [table.title], 2 + sum(width + 2 for width in widths)
    for *cells, remark in table.rows:
        start = "  " + "".join(f"{cell:{n}}  " for cell, n in zip(cells, widths, strict=True))
        if len(start) > indent:  # A long cell gets a line of its own.
            lines.append(start.rstrip())
            start = " " * indent
        lines += _wrapped(start, remark, indent)
    return lines


def _items(items: Sequence[Item], margin: str, explanation: Explanation) -> Iterator[str]:
    for item in items:
        if isinstance(item, Block):
            yield f"{margin}┌ {item.title}"
            yield from _items(item.items, margin + "│ ", explanation)
            yield f"{margin}└"
        else:
            yield from (margin + line for line in _row(item, explanation))


def _row(row: Row, explanation: Explanation) -> Iterator[str]:
    kernel, digits = row.first, len(str(len(explanation.kernels)))
    time = ""
    if total := explanation.seconds:
        time = f"  {duration(row.seconds)}{' in all' * (len(row.kernels) > 1)}"
        time += f" ({row.seconds / total:.0%})"
    yield f"{kernel.number:{digits}}  {kernel.kind} -> {kernel.result}{time}"
    details = {
        "covers": operators(kernel.origins),
        "at": places(kernel.origins),
        "stored": f"because {row.reason}",
    }
    for label, detail in details.items():
        if detail:
            start = f"{'':{digits}}  {label} "
            yield from _wrapped(start, detail, digits + 4)
