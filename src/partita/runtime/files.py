"""Writing a file so that nobody ever sees a part of it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` at the end. After an error, `path` is as it was."""
    path = Path(os.path.realpath(path))  # Through a link, as `open` would write.
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    with tempfile.TemporaryDirectory(prefix=".partita-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode  # Writers choose their own.
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(path)
