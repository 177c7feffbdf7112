"""Writes the docs' table of operators."""

from __future__ import annotations

import textwrap

from onnx import defs

from partita.frontends.onnx.node import TRANSLATORS
from partita.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, schema_of

_INTRODUCTION = f"""\
# ONNX operators

<!-- python -m partita.frontends.onnx.operator_table > docs/onnx-operators.md -->

These operators compile in opsets {OLDEST_OPSET} to {NEWEST_OPSET}, for the element types that
[ONNX models](onnx.md) lists. "Expanded" ones are compiled from the `onnx` package's own definition.
"""


def _listed(names: list[str]) -> str:
    return textwrap.fill(", ".join(names), 100)


def page() -> str:
    expanded, missing = list[str](), list[str]()
    for own in defs.get_all_schemas():
        title = f"{own.domain}.{own.name}" if own.domain else own.name
        schema = schema_of(own.domain, own.name, NEWEST_OPSET)
        if schema is not None and title not in TRANSLATORS:
            (expanded if schema.has_function else missing).append(title)
    notes = {title: translator.note for title, translator in TRANSLATORS.items()}
    notes.update(dict.fromkeys(expanded, "Expanded"))
    rows = (f"| {title} | {notes[title]} |" for title in sorted(notes))
    table = "\n".join(["| Operator | Notes |", "|---|---|", *rows])
    return f"{_INTRODUCTION}\n{table}\n\n## Not supported\n\n{_listed(sorted(missing))}\n"


if __name__ == "__main__":
    print(page(), end="")
