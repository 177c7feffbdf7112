"""Nested tuples, lists and dicts."""

from collections.abc import Callable, Iterator
from typing import Any

from partita.errors import LimitError
from partita.limits import MAX_NESTING

_ROOM = MAX_NESTING + 2  # A call's arguments are walked inside `(args, kwargs)`.


def _inside(room: int) -> int:
    if room == 0:
        raise LimitError(f"tuples, lists and dicts nest more than {MAX_NESTING} deep")
    return room - 1


def leaves(value: Any, room: int = _ROOM) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        room = _inside(room)
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item, room)
    else:
        yield value


def require_shallow(*values: Any) -> None:
    """Refuses a user's value that nests past the limit, before anything recurses into it."""
    for _ in leaves(values, MAX_NESTING + 1):
        pass


def map_leaves(change: Callable[[Any], Any], value: Any, room: int = _ROOM) -> Any:
    if not isinstance(value, tuple | list | dict):
        return change(value)
    room = _inside(room)
    if isinstance(value, dict):
        return {key: map_leaves(change, item, room) for key, item in value.items()}
    items = [map_leaves(change, item, room) for item in value]
    if hasattr(value, "_make"):
        return value._make(items)
    return items if isinstance(value, list) else tuple(items)


def paths(value: Any, name: str) -> Iterator[str]:
    """How Python would reach each leaf from a variable called `name`."""
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(item, f"{name}[{key!r}]")
    else:
        yield name
