"""Inputs given by position or by name."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from partita.errors import ArgumentError


def bind_names(
    model: str,
    names: Sequence[str],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    optional: Collection[str] = (),
) -> dict[str, Any]:
    """The arguments that were given, by name, in the order of `names`."""
    given = dict(zip(names, args, strict=False))
    if len(args) == len(names) and not kwargs:
        return given
    takes = f"{model} takes {', '.join(map(repr, names)) or 'no inputs'}"
    if len(args) > len(names):
        raise ArgumentError(f"{takes}, but got {len(args)} by position")
    for name, value in kwargs.items():
        if name in given or name not in names:
            raise ArgumentError(f"{takes}, but got {name!r}{' twice' if name in given else ''}")
        given[name] = value
    if missing := [name for name in names if name not in given and name not in optional]:
        raise ArgumentError(f"{takes}, but got no {', '.join(map(repr, missing))}")
    return {name: given[name] for name in names if name in given}
