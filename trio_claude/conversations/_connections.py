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
    """They stay open only while they have users, which is when a turn would wait for one."""

    def __init__(self) -> None:
        self.users: set[object] = set()  # leases, and chats that will soon take one
        self._places = threading.BoundedSemaphore(MOST)
        self._lock = threading.Lock()
        self._idle: list[Any] = []

    @contextmanager
    def borrow(self, connect: Callable[[], Any], begin: Callable[[Any], object]) -> Iterator[Any]:
        """`begin` is its first use, which shows whether the server has closed an idle one."""
        if not self._places.acquire(timeout=_WAIT):
            raise TimeoutError(f"all {MOST} connections have been in use for {_WAIT:g} s")
        healthy, connection = False, None
        try:
            with self._lock:
                connection = self._idle.pop() if self._idle else None
            try:
                if connection:
                    begin(connection)
            except Exception:
                if not getattr(connection, "broken", False):
                    raise
                connection = None
            if connection is None:
                begin(connection := connect())
            yield connection
            healthy = True
        finally:
            with self._lock:
                self._idle += filter(None, [connection])
                # What broke one, such as a restart of the server, has usually broken them all.
                if not (healthy and self.users):
                    self.close_idle()
            self._places.release()

    def leave(self, user: object) -> None:
        with self._lock:
            self.users.discard(user)
            if not self.users:
                self.close_idle()

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


def connections_to(database: object) -> Connections:
    """A forked child has its own. It keeps its parent's too, since closing would end them."""
    return _all.setdefault((os.getpid(), database), Connections())
