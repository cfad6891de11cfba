"""Keeps SQLite connections out of `os.fork()`.

A child inherits SQLite's record of its locks, but not the locks. Even with a new connection, it
would then write to a log that the parent is free to delete.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ._connections import Connections


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entrance = threading.Lock()  # held across a fork
        self._left = threading.Condition()
        self._inside = 0
        self._used: set[Connections] = set()

    @contextmanager
    def passing(self, connections: Connections) -> Iterator[None]:
        with self._entrance, self._left:
            self._inside += 1
            self._used.add(connections)
        try:
            yield
        finally:
            with self._left:
                self._inside -= 1
                self._left.notify_all()

    def close(self) -> None:
        self._entrance.acquire()
        with self._left:
            self._left.wait_for(lambda: not self._inside)
        while self._used:
            self._used.pop().close_idle()

    def open(self) -> None:
        self._entrance.release()


_gate = _Gate()
between_forks = _gate.passing

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)
