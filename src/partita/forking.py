"""Keeps `fork` from copying a lock that another thread holds, which the child could never take.

Compiling takes many: ours, llvmlite's, and those inside `functools.cached_property`.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_working: list[int] = []
_forking: list[int] = []


@contextmanager
def postponed() -> Iterator[None]:
    """A `fork` in another thread waits for the end of this. Threads do not wait for each other."""
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: not _forking or thread in (*_working, *_forking))
        _working.append(thread)
    try:
        yield
    finally:
        with _changed:
            _working.remove(thread)
            _changed.notify_all()


def _before() -> None:
    _changed.acquire()
    _forking.append(threading.get_ident())
    _changed.wait_for(lambda: {*_working} <= {*_forking})


def _in_parent() -> None:
    _forking.remove(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    _working[:] = [thread for thread in _working if thread == threading.get_ident()]
    _forking.clear()
    _changed.release()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
