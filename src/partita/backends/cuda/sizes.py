"""Python source for symbolic sizes, on the host."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from partita.backends.cuda.text import Text
from partita.sym import Condition, Shape, Size, Symbol, Symbolic
from partita.sym.expr import Broadcast, Compare, Extremum, FloorDiv, Junction, Select, Sum


class HostSizes(Text):
    def __init__(self) -> None:
        super().__init__()
        self.bound: dict[Symbol, None] = {}
        """The symbols that have values at this point."""
        self.used: set[Symbol] = set()
        """Those that anything has needed, other than inside `only_checking`."""
        self._symbols: dict[Symbol, str] = {}

    def symbol(self, symbol: Symbol) -> str:
        return self._symbols.setdefault(symbol, f"s{len(self._symbols)}")

    def assign(self, values: Mapping[Symbol, str]) -> None:
        if not values:
            return
        if not self._symbols.keys().isdisjoint(values):
            self.forget(lambda expression: True)
        self.line(f"{', '.join(map(self.symbol, values))} = {', '.join(values.values())}")
        self.bound.update(dict.fromkeys(values))

    def forget(self, is_stale: Callable[[str], bool]) -> None:
        for names in self.named.maps:
            for expression in list(filter(is_stale, names)):
                del names[expression]

    @contextmanager
    def region(self, head: str) -> Iterator[None]:
        """Code that may not run. What it binds is not bound after it."""
        before = dict(self.bound)
        with self.block(head):
            yield
        self.bound = before

    @contextmanager
    def only_checking(self) -> Iterator[None]:
        before = set(self.used)
        yield
        self.used = before

    def shape(self, shape: Shape) -> str:
        return f"({''.join(f'{self.size(size)}, ' for size in shape).rstrip()})"

    def size(self, size: Size | Condition) -> str:
        if not isinstance(size, Symbolic):
            return str(size)
        if isinstance(size, Symbol):
            self.used.add(size)
            return self.symbol(size)
        return self.name(self._expression(size))

    def _expression(self, size: Symbolic) -> str:
        match size:
            case Sum(items):
                terms: list[Shape] = [
                    atoms if atoms and n == 1 else (*atoms, n) for atoms, n in items
                ]
                return " + ".join(" * ".join(map(self.size, term)) for term in terms)
            case FloorDiv(dividend, int(divisor)):
                return f"{self.size(dividend)} // {divisor}"
            case FloorDiv(dividend, divisor):
                return f"{self.size(dividend)} // ({self.size(divisor)} or 1)"
            case Extremum(kind, members):
                return f"{kind}({', '.join(map(self.size, members))})"
            case Select(condition, if_true, if_false):
                return f"{self.size(if_true)} if {self.size(condition)} else {self.size(if_false)}"
            case Broadcast(members):
                return "".join(f"{n} if {n} != 1 else " for n in map(self.size, members)) + "1"
            case Compare(relation, value):
                return f"{self.size(value)} {relation} 0"
            case Junction(kind, conditions):
                return f" {kind} ".join(map(self.size, conditions))
        raise KeyError(f"{size} is not bound")
