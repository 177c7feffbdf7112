"""An explanation as HTML. It has no script, and loads nothing."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, tostring

from partita.explain import picture, tables
from partita.explain.markup import add
from partita.explain.outline import Row, rows_in
from partita.explain.wording import duration, operators

if TYPE_CHECKING:
    from partita.explain.explanation import Explanation

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SHORT_CELL = 36
_LEGEND = (
    "Kernels run from top to bottom, and an arrow leads from a result to each kernel that reads "
    "it. Layers that repeat are drawn once, and a dashed arrow reaches into the next repeat."
)


def document(explanation: Explanation) -> str:
    root = Element("html", lang="en")
    head = add(root, "head")
    add(head, "meta", charset="utf-8")
    add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "meta", name="color-scheme", content="light dark")
    add(head, "title", explanation.name)
    add(root, "body").append(_content(explanation))
    return f"<!doctype html>\n{_written(root)}\n"


def fragment(explanation: Explanation) -> str:
    """For a notebook. Its styles apply only inside it."""
    return _written(_content(explanation))


def _written(element: Element) -> str:
    """In ASCII, so that it survives whichever encoding the caller saves it in."""
    written: bytes = tostring(element, method="html")
    return written.decode("ascii")


def _content(explanation: Explanation) -> Element:
    root = Element("div", {"class": "partita"})
    add(root, "style").text = files(__package__).joinpath("page.css").read_text("utf-8")
    add(root, "h1", explanation.name)
    add(root, "p", f"On {explanation.device}: {tables.summary(explanation)}")
    if explanation.kernels:
        add(root, "h2", "Graph")
        add(root, "p", _LEGEND)
        picture.draw(add(root, "div", class_="drawing"), explanation)
    for table in (*tables.before_kernels(explanation), *tables.after_kernels(explanation)):
        add(root, "h2", table.title)
        body = add(root, "table")
        for *cells, remark in table.rows:
            add(_cells(body, cells), "td", remark)
    if explanation.kernels:
        add(root, "h2", "Kernels")
        body = add(root, "table")
        for row in rows_in(explanation.outline):
            _kernel(body, row, explanation.seconds is not None)
    return root


def _cells(table: Element, cells: Sequence[str]) -> Element:
    line = add(table, "tr")
    for cell in cells:
        add(line, "td", cell, class_="short" if len(cell) <= _SHORT_CELL else "long")
    return line


def _kernel(table: Element, row: Row, is_timed: bool) -> None:
    first, count = row.first, len(row.kernels)
    number = f"{first.number}{f' ({count} times)' * (count > 1)}"
    time = [duration(row.seconds)] * is_timed
    cell = add(_cells(table, [number, first.kind, first.result, *time]), "td")
    details = add(cell, "details")
    add(details, "summary", operators(first.origins) or "No operator")
    for kernel in row.kernels:
        own = "" if kernel.seconds is None else f", {duration(kernel.seconds)}"
        add(details, "div", f"Kernel {kernel.number}{own}")
        origins = add(details, "ul")
        for origin in kernel.origins:
            add(origins, "li", str(origin))
    add(cell, "p", f"Stored because {row.reason}")
