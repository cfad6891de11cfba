"""Connections to one database, shared by every store in this process that names it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

MOST = 10
_WAIT = 15.0

_all: dict[object, Connections] = {}


class Connections:
    """They stay open only while a lease is held, which is when a turn would wait for one."""

    def __init__(self) -> None:
        self.leases: set[tuple[str, int]] = set()
        self._places = threading.BoundedSemaphore(MOST)
        self._lock = threading.Lock()
        self._idle: list[Any] = []

    @contextmanager
    def borrow(self, connect: Callable[[], Any]) -> Iterator[Any]:
        if not self._places.acquire(timeout=_WAIT):
            raise TimeoutError(f"all {MOST} connections have been in use for {_WAIT:g} s")
        healthy, connection = False, None
        try:
            with self._lock:
                connection = self._idle.pop() if self._idle else None
            connection = connection or connect()
            yield connection
            healthy = True
        finally:
            with self._lock:
                self._idle += filter(None, [connection])
                # What broke one, such as a restart of the server, has usually broken them all.
                while self._idle and not (healthy and self.leases):
                    self._idle.pop().close()
            self._places.release()


def connections_to(database: object) -> Connections:
    return _all.setdefault((os.getpid(), database), Connections())
