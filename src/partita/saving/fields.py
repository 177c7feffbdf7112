"""The kinds of value in a saved model's description. Each is written as JSON and read with care."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from partita.dtypes import BY_NAME
from partita.errors import FormatError


class SizeCoder(Protocol):
    """Symbolic sizes on their way into a file, or out of one."""

    def size(self, value: Any) -> Any: ...

    def either(self, value: Any) -> Any:
        """A size or a condition."""

    def position(self, value: Any) -> Any:
        """A size that may depend on the axes of a `Remap`."""


@dataclass(frozen=True)
class Field:
    write: Callable[[Any, SizeCoder], Any]
    read: Callable[[Any, SizeCoder], Any]


def expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise FormatError(f"expected {kind.__name__}, but found {value!r:.60}")
    return value


def integer(value: Any, least: int = -(2**63)) -> int:
    if not least <= expect(value, int) < 2**63:
        raise FormatError(f"the integer {value!r:.60} is out of range")
    return int(value)


def chosen(table: Mapping[Any, Any], name: Any, subject: str) -> Any:
    if isinstance(name, list | dict) or name not in table:
        raise FormatError(f"there is no {subject} {name!r:.60}")
    return table[name]


def _plain(write: Callable[[Any], Any], read: Callable[[Any], Any]) -> Field:
    return Field(lambda value, _: write(value), lambda value, _: read(value))


def _coded(method: str) -> Field:
    def code(value: Any, sizes: SizeCoder) -> Any:
        return getattr(sizes, method)(value)

    return Field(code, code)


def one_of(*names: str) -> Field:
    return _plain(str, lambda name: chosen({n: n for n in names}, name, "choice"))


def many(item: Field) -> Field:
    return Field(
        lambda values, sizes: [item.write(value, sizes) for value in values],
        lambda values, sizes: tuple(item.read(value, sizes) for value in expect(values, list)),
    )


def optional(field: Field) -> Field:
    return Field(
        lambda value, sizes: None if value is None else field.write(value, sizes),
        lambda value, sizes: None if value is None else field.read(value, sizes),
    )


INT = _plain(int, integer)
COUNT = _plain(int, lambda value: integer(value, 0))
FLAG = _plain(bool, lambda value: expect(value, bool))
TEXT = _plain(str, lambda value: expect(value, str))
FLOAT = _plain(lambda value: repr(float(value)), lambda text: float(expect(text, str)))
"""As text, since JSON has no infinities and no NaN."""
DTYPE = _plain(lambda dtype: dtype.name, lambda name: chosen(BY_NAME, name, "dtype"))
SIZE, SIZE_OR_CONDITION, POSITION = _coded("size"), _coded("either"), _coded("position")
SHAPE = many(SIZE)


class Records:
    """Dataclasses as `{tag: name, field: value, ...}`. Fields that are not listed keep defaults."""

    def __init__(self, tag: str, kinds: Mapping[str, tuple[type, Mapping[str, Field]]]) -> None:
        self._tag, self.kinds = tag, kinds
        self._names = {kind: name for name, (kind, _) in kinds.items()}
        self.field = Field(self.write, self.read)

    def holds(self, value: Any) -> bool:
        """Whether writing `value` would lose nothing."""
        if type(value) not in self._names:
            return False
        kind, fields = self.kinds[self._names[type(value)]]
        defaults = kind(**{name: getattr(value, name) for name in fields})
        return bool(defaults == value)

    def write(self, value: Any, sizes: SizeCoder) -> dict[str, Any]:
        name = self._names[type(value)]
        fields = self.kinds[name][1].items()
        return {
            self._tag: name,
            **{n: field.write(getattr(value, n), sizes) for n, field in fields},
        }

    def read(self, record: Any, sizes: SizeCoder) -> Any:
        kind, fields = chosen(self.kinds, expect(record, dict)[self._tag], self._tag)
        return kind(**{name: field.read(record[name], sizes) for name, field in fields.items()})
