"""The `partita` command."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

import typer

from partita.cli import terminal
from partita.cli.commands import app
from partita.errors import Error


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0, 1 if the work failed, or 2 if the command line makes no sense."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *details: terminal.note("warning", str(message))
        try:
            return app(given or ["--help"], "partita", standalone_mode=False) or 0
        except typer.TyperException as error:
            terminal.note("error", f"{error.format_message().rstrip('.')} (see --help)")
            return error.exit_code
        except (Error, MemoryError) as error:
            terminal.note("error", str(error) or "there is not enough memory")
        except OSError as error:
            terminal.note(
                "error", ": ".join(map(str, filter(None, (error.filename, error.strerror))))
            )
    return 1
