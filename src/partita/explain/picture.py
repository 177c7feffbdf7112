"""The kernels as SVG: one box for each, in the order that they run.

An arrow to the next box goes straight down. Longer ones take lanes on the left, and those that
reach a later repeat of a layer or a loop take lanes on the right.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from partita.explain import records
from partita.explain.dataflow import Source
from partita.explain.markup import add
from partita.explain.outline import Block, Item, Row, rows_in
from partita.explain.tables import grouped_ports
from partita.explain.wording import duration, operators, printable

if TYPE_CHECKING:
    from partita.explain.explanation import Explanation

_BOX_WIDTH, _KERNEL_HEIGHT, _PORT_HEIGHT, _GAP = 640, 44, 26, 16
_CHARACTERS = 84  # Of the page's 12-pixel monospace, across one box.
_FRAME_MARGIN, _FRAME_TITLE = 9, 26
_LANE, _CORNER, _ARROW = 11, 6, 7
_SPINE = 22  # Where straight arrows run, from the left of a box.
_BAR, _BAR_LABEL = 90, 110


@dataclass(eq=False)
class _Box:
    order: int
    top: int
    height: int
    style: str
    layers: Block | None
    reads: list[tuple[Source, int]] = field(default_factory=list)  # Each with the reader's repeat.

    @property
    def middle(self) -> int:
        return self.top + self.height // 2


Edges = dict[_Box, set[_Box]]


def draw(parent: Element, explanation: Explanation) -> None:
    _Picture(parent, explanation).draw()


class _Picture:
    def __init__(self, parent: Element, explanation: Explanation) -> None:
        self._explanation = explanation
        self._svg = add(parent, "svg", role="img", aria_label="The kernels and what each reads")
        self._frames, self._arrows, self._nodes = (add(self._svg, "g") for _ in range(3))
        self._boxes: list[_Box] = []
        self._places: dict[Source, tuple[_Box, int]] = {}
        self._rows: dict[_Box, Row] = {}
        self._bottom = 0

    def draw(self) -> None:
        explanation = self._explanation
        for label, ports in grouped_ports(explanation.inputs):
            box = self._port(label, ports)
            self._places.update((port.name, (box, 0)) for port in ports)
        self._items(explanation.outline, None)
        for label, ports in grouped_ports(explanation.outputs):
            self._port(label, ports).reads += ((read, 0) for p in ports for read in p.reads)
        onward, carried = self._edges()
        margin = _depth(explanation.outline) * _FRAME_MARGIN + 2 * _LANE
        left = margin + self._route(onward, 0, -1, margin) * _LANE
        right = _BOX_WIDTH + margin + self._route(carried, _BOX_WIDTH, 1, margin) * _LANE
        if explanation.seconds:
            self._bars(right, explanation.seconds)
            right += _BAR + _BAR_LABEL
        width, height = left + right, self._bottom - _GAP + 4
        self._svg.attrib.update(viewBox=f"{-left} -2 {width} {height}", width=str(width))

    def _box(
        self, height: int, style: str, layers: Block | None, hint: str
    ) -> tuple[_Box, Element]:
        box = _Box(len(self._boxes), self._bottom, height, style, layers)
        self._boxes.append(box)
        self._bottom += height + _GAP
        group = add(self._nodes, "g", class_=f"box {style}", transform=f"translate(0 {box.top})")
        add(group, "title", hint)
        add(group, "rect", width=_BOX_WIDTH, height=height, rx=13 if style == "port" else 5)
        return box, group

    def _port(self, label: str, ports: Sequence[records.Port]) -> _Box:
        label += f" ({len(ports)})" if len(ports) > 1 else ""
        box, group = self._box(_PORT_HEIGHT, "port", None, f"{label}: {ports[0].type}")
        _heading(group, label, ports[0].type)
        return box

    def _items(self, items: Sequence[Item], layers: Block | None) -> None:
        for item in items:
            if isinstance(item, Row):
                self._kernel(item, layers)
                continue
            top, margin = self._bottom, _depth([item]) * _FRAME_MARGIN
            frame = add(self._frames, "g", class_=f"frame {item.kind}")
            self._bottom += _FRAME_TITLE
            self._items(item.items, item if item.kind == "layers" else layers)
            self._bottom += _FRAME_MARGIN
            width, height = _BOX_WIDTH + 2 * margin, self._bottom - _GAP - top
            add(frame, "rect", x=-margin, y=top, width=width, height=height, rx=9)
            add(frame, "text", _fitted(item.title, _CHARACTERS - 4), x=2 * _SPINE, y=top + 17)

    def _kernel(self, row: Row, layers: Block | None) -> None:
        kernel, covers = row.first, operators(row.first.origins)
        hint = f"{kernel.result}, stored because {row.reason}. Covers {covers}"
        box, group = self._box(_KERNEL_HEIGHT, kernel.kind.replace(" ", "-"), layers, hint)
        _heading(group, f"{kernel.number} {kernel.kind}", kernel.result)
        add(group, "text", _fitted(covers, _CHARACTERS), x=14, y=35, class_="quiet")
        self._rows[box] = row
        for repeat, own in enumerate(row.kernels):
            self._places[own.number] = box, repeat
            box.reads += ((source, repeat) for source in own.reads)

    def _edges(self) -> tuple[Edges, Edges]:
        """Draws the straight arrows, and gives the others: onward ones, then carried ones."""
        onward: Edges = defaultdict(set)
        carried: Edges = defaultdict(set)
        for box in self._boxes:
            for read, repeat in box.reads:
                source, own_repeat = self._places[read]
                changes_layer = source.layers is box.layers is not None and own_repeat != repeat
                is_carried = changes_layer or source.order >= box.order
                (carried if is_carried else onward)[source].add(box)
        for source, box in zip(self._boxes, self._boxes[1:], strict=False):
            if box in onward[source]:
                onward[source].remove(box)
                line = f"M{_SPINE} {source.top + source.height}V{box.top - _ARROW}"
                self._edge(source, line, f"M{_SPINE} {box.top}l-4 {-_ARROW}h8z")
        return onward, carried

    def _route(self, edges: Edges, side: int, outward: int, margin: int) -> int:
        """Gives each source a lane to its readers, the shortest innermost. Counts the lanes."""
        spans = {
            source: (min(ends := [source.middle + 6, *(b.middle - 6 for b in boxes)]), max(ends))
            for source, boxes in edges.items()
            if boxes
        }
        lanes: list[list[tuple[int, int]]] = []
        for source, (top, bottom) in sorted(spans.items(), key=lambda s: s[1][1] - s[1][0]):
            free = (
                n for n, used in enumerate(lanes) if all(b < top or bottom < t for t, b in used)
            )
            if (lane := next(free, len(lanes))) == len(lanes):
                lanes.append([])
            lanes[lane].append((top, bottom))
            x, lines, heads = side + outward * (margin + lane * _LANE), "", ""
            for box in sorted(edges[source], key=lambda box: box.order):
                start, end = source.middle + 6, box.middle - 6
                across, along = outward * _CORNER, _CORNER if end > start else -_CORNER
                lines += f"M{side} {start}H{x - across}q{across} 0 {across} {along}"
                lines += f"V{end - along}q0 {along} {-across} {along}H{side + outward * _ARROW}"
                heads += f"M{side} {end}l{outward * _ARROW} -4v8z"
            self._edge(source, lines, heads, "carried" if outward > 0 else "")
        return len(lanes)

    def _edge(self, source: _Box, lines: str, heads: str, style: str = "") -> None:
        group = add(self._arrows, "g", class_=f"edge {source.style} {style}")
        add(group, "path", d=lines, class_="line")
        add(group, "path", d=heads, class_="head")

    def _bars(self, left: int, total: float) -> None:
        longest = max(row.seconds for row in rows_in(self._explanation.outline))
        for box, row in self._rows.items():
            group, width = add(self._nodes, "g", class_=box.style), _BAR * row.seconds / longest
            add(
                group,
                "rect",
                x=left,
                y=box.middle - 6,
                width=f"{width:.1f}",
                height=12,
                class_="bar",
            )
            label = f"{duration(row.seconds)} {row.seconds / total:.0%}"
            add(group, "text", label, x=f"{left + width + 6:.1f}", y=box.middle + 4, class_="quiet")


def _depth(items: Sequence[Item]) -> int:
    return max((1 + _depth(item.items) for item in items if isinstance(item, Block)), default=0)


def _heading(group: Element, name: str, type: str) -> None:
    name = _fitted(name, max(_CHARACTERS // 2, _CHARACTERS - len(type) - 2))
    add(group, "text", name, x=14, y=17, class_="name")
    type = _fitted(type, _CHARACTERS - len(name) - 2)
    add(group, "text", type, x=_BOX_WIDTH - 14, y=17, text_anchor="end")


def _fitted(text: str, characters: int) -> str:
    text = printable(text)
    return text if len(text) <= characters else text[: characters - 1] + "…"
