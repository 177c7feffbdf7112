"""Hash-consing: equal immutable values are one object, so comparing them costs nothing."""

import threading
from typing import Any
from weakref import WeakValueDictionary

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
