"""Elements of a page. Text and attributes are escaped when the tree is written."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement

from partita.explain.wording import printable


def add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    """A new child of `parent`. Write `class_` for `class`, and `text_anchor` for `text-anchor`."""
    names = {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, names)
    element.text = printable(text)
    return element
