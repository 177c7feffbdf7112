"""What the command prints. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from partita import trees
from partita.explain.wording import printable


def _write(line: str, stream: Any) -> None:
    encoding = stream.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say(*lines: str) -> None:
    for line in lines:
        _write(line, sys.stdout)


def one_line(message: str) -> str:
    """Partita's errors continue on indented lines."""
    first, *others = filter(None, map(str.strip, message.split("\n"))) if message.strip() else [""]
    for line in others:
        first += f" {line}" if line.startswith("at ") or first.endswith(":") else f"; {line}"
    return first


def note(kind: str, message: str) -> None:
    _write(f"{kind}: {one_line(message)}", sys.stderr)


def table(rows: Sequence[Sequence[str]]) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def as_json(value: Any) -> None:
    """JSON has no NaN or infinity, so they become the strings that `float` reads."""

    def finite(leaf: Any) -> Any:
        return str(leaf) if isinstance(leaf, float) and not math.isfinite(leaf) else leaf

    print(json.dumps(trees.map_leaves(finite, value)))


def show_sizes(sizes: Mapping[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items()) or "fixed"


@contextmanager
def progress(task: str, steps: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar, on a terminal only, and the function that advances it.

    With `steps` it is drawn only when it advances, so that no thread disturbs a timing.
    """
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        *([bars.MofNCompleteColumn()] if steps else []),
        bars.TimeElapsedColumn(),
    ]
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, auto_refresh=not steps) as bar:
        own = bar.add_task(printable(task), total=steps)
        yield lambda: bar.update(own, advance=1, refresh=True)
