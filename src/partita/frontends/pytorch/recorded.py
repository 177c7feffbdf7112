"""What PyTorch recorded about a graph: its sizes' symbols, and where each node came from."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

from partita import errors, sym
from partita.frontends.pytorch import numbers
from partita.ops.tensor import Tensor, plain
from partita.sym import Condition, Message, say

_LIBRARIES = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (torch, errors))
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def place_of(node: Node) -> str:
    """The line of the user's code that made `node`, or else the node's name."""
    return _innermost_line(node.meta.get("stack_trace") or "") or f"node {node.name}"


def place_in(error: BaseException) -> str:
    """The line of the user's code from which `error` was raised."""
    return _innermost_line("".join(traceback.format_tb(error.__traceback__)))


def summary_of(error: BaseException) -> str:
    """An error's type and first line. PyTorch's messages can run to pages."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@functools.lru_cache(maxsize=1024)
def _innermost_line(stack: str) -> str:
    frames = _FRAME.findall(stack)
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)] or frames
    return f"{os.path.basename(own[-1][0])}:{own[-1][1]}" if own else ""


def sizes_of(value: Any) -> tuple[Any, ...]:
    """The shape of a tensor, recorded or ours, and of an integer its value."""
    return tuple(value.shape) if isinstance(value, torch.Tensor | Tensor) else (value,)


def expression_of(size: Any) -> Any:
    """A recorded size as an int, or else as a SymPy expression."""
    if not isinstance(size, torch.SymInt):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else expression


class Symbols:
    """PyTorch's symbols in terms of ours. `assume` is told what the recording takes for granted."""

    def __init__(self, assume: Callable[[Condition, Message], None]) -> None:
        self._assume = assume
        self._named: dict[str, Any] = {}
        self._known: dict[Any, Any] = {}

    def value_of(self, expression: Any) -> Any:
        """None if the expression has a symbol that nothing has bound."""
        if isinstance(expression, int):
            return expression
        if expression not in self._known:
            if not all(symbol.name in self._named for symbol in expression.free_symbols):
                return None
            text = PythonPrinter().doprint(expression)
            self._known[expression] = numbers.evaluate(text, self._named)
        return self._known[expression]

    def match(self, triples: Iterable[tuple[str, Any, Any]]) -> None:
        """Bind symbols so that, in each (name, recorded value, our value), the sizes are equal."""
        pairs = [
            (name, expression_of(recorded), size)
            for name, example, value in triples
            if isinstance(example, torch.Tensor | torch.SymInt) or type(example) is int
            for recorded, size in zip(sizes_of(example), sizes_of(value), strict=True)
        ]
        for _, expression, size in pairs:
            if getattr(expression, "is_Symbol", False):
                self._named.setdefault(expression.name, size)
        for name, expression, size in pairs:
            if self.value_of(expression) is None:
                self._solve(expression, size)
            if self.value_of(expression) is None:  # Such as `m + n`, with neither part in sight.
                self._known[expression] = size
            if (wanted := plain(self.value_of(expression))) not in (None, plain(size)):
                message = say(
                    "{} was exported with a size of {}, not {}", name, wanted, plain(size)
                )
                self._assume(sym.eq(wanted, plain(size)), message)

    def _solve(self, expression: Any, size: Any) -> None:
        """Bind the root of a derived size such as `2*n + 1`."""
        root, *others = expression.free_symbols
        offset, scale = expression.subs(root, 0), expression.coeff(root)
        if not others and offset.is_Integer and scale.is_Integer and scale > 0:
            if expression == scale * root + offset:
                self._named[root.name] = (size - int(offset)) // int(scale)
