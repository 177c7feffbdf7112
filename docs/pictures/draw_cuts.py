"""Draws the pictures of docs/cutting.md, from the pieces that the operators really give."""

from pathlib import Path

import numpy as np

import partita as pt

CELL, GAP, ROW, MARGIN, WIDTH = 26, 10, 38, 290, 760
COLOURS = ["#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99"]

# For each picture, its rows: the length of the axis, and the arguments after `x`.
PICTURES = {
    "chunk": [(10, 4), (6, 4), (5, 4), (0, 4)],
    "split": [(10, 4), (3, 4), (0, 4), (10, [2, 5, 3]), (10, [2, -1, 1])],
    "split_even": [(9, 3), (10, 3)],
    "tensor_split": [(10, 4), (2, 4), (10, [2, -3]), (6, [4, 2])],
    "unbind": [(5,)],
    "narrow": [(10, 0, 2, 5), (10, 0, -3, 2)],
}


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y + 18}" text-anchor="{anchor}">{words}</text>'


def box(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width}" height="{CELL}" fill="{colour}" stroke="#444"/>'


def row(name, length, arguments, y):
    call = ", ".join(["x", *map(str, arguments)])
    yield text(10, y, f"{name}({call}), n = {length}")
    try:
        pieces = getattr(pt, name)(np.arange(length), *arguments)
    except pt.ShapeError:
        yield text(MARGIN, y, "ShapeError")
        return
    x = MARGIN
    for number, piece in enumerate(pieces if isinstance(pieces, list) else [pieces]):
        colour = COLOURS[number % len(COLOURS)]
        if not piece.size:
            yield box(x, y, 4, colour)
        for element in piece.flat:
            yield box(x, y, CELL, colour) + text(x + CELL // 2, y, element, "middle")
            x += CELL
        x += GAP


def picture(name, rows):
    height = ROW * len(rows) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="monospace" font-size="13">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
    ]
    for number, (length, *arguments) in enumerate(rows):
        lines += row(name, length, arguments, 10 + ROW * number)
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    for name, rows in PICTURES.items():
        Path(__file__).with_name(f"{name}.svg").write_text(picture(name, rows))
