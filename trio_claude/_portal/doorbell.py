"""Wakes an asyncio loop from another thread, as `call_soon_threadsafe` does, for less."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress


class _Doorbell:
    """A pipe and one read of it, where asyncio has a socket, two reads and an exception."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.users = 0
        self._loop = loop
        self._calls: list[Callable[[], object]] = []
        self._open = True
        self._lock = threading.Lock()  # so that nothing is written to a reused descriptor
        self._reader, self._writer = os.pipe()
        loop.add_reader(self._reader, self._answer)

    def ring(self, function: Callable[[], object]) -> bool:
        with self._lock:
            if self._open:
                self._calls.append(function)
                if len(self._calls) == 1:
                    os.write(self._writer, b"!")
            return self._open

    def _answer(self) -> None:
        os.read(self._reader, 1)
        with self._lock:
            calls, self._calls = self._calls, []
        for function in calls:
            function()

    def close(self) -> None:
        with self._lock:
            self._open = False
        if self._calls:
            self._answer()
        self._loop.remove_reader(self._reader)
        os.close(self._reader)
        os.close(self._writer)


_doorbells: dict[asyncio.AbstractEventLoop, _Doorbell] = {}


def use_doorbell(loop: asyncio.AbstractEventLoop) -> Callable[[], None]:
    """Give the loop one, until the function that this returns is called."""
    bell = _doorbells.get(loop) or _doorbells.setdefault(loop, _Doorbell(loop))
    bell.users += 1

    def stop_using() -> None:
        bell.users -= 1
        if not bell.users:
            _doorbells.pop(loop).close()

    return stop_using


def call_soon(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    if not ((bell := _doorbells.get(loop)) and bell.ring(function)):
        with suppress(RuntimeError):  # the loop is closed, so nobody is waiting
            loop.call_soon_threadsafe(function)
