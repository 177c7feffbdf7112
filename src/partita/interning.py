"""Hash-consing: equal immutable values are one object, so comparing them costs nothing."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = threading.RLock()


class _Interning(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        instance = _instances.get(key)
        if instance is None:
            with _lock:
                kind: Any = cls
                new = kind.__new__(kind)
                vars(new)["fields"] = fields
                new.__init__(*fields)
                instance = _instances.setdefault(key, new)
        return instance


class Interned(metaclass=_Interning):
    """A base for dataclasses with `eq=False` whose fields are all given, by position."""

    __match_args__: tuple[str, ...] = ()
    fields: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.fields


def flat_fields(fields: Iterable[Any]) -> Iterator[Any]:
    """The fields, with each tuple among them opened to any depth."""
    for field in fields:
        if isinstance(field, tuple):
            yield from flat_fields(field)
        else:
            yield field


def descendants(roots: Iterable[T]) -> list[T]:
    """The roots and all that their `children` lead to, each once and after its own children."""
    seen: dict[T, None] = {}

    def visit(value: Any) -> None:
        if value not in seen:
            for child in value.children:
                visit(child)
            seen[value] = None

    for root in roots:
        visit(root)
    return list(seen)
