"""`Signal`: how one thread tells another that something has happened."""

from __future__ import annotations

from collections.abc import Callable


class Signal:
    """Set once, from any thread. Each listener is called once, in that thread or by `listen`."""

    def __init__(self) -> None:
        self.is_set = False
        self._listeners: dict[Callable[[], object], None] = {}

    def set(self) -> None:
        self.is_set = True
        while self._listeners:
            try:
                listener, _ = self._listeners.popitem()
            except KeyError:  # another thread took the last
                return
            listener()

    def listen(self, listener: Callable[[], object]) -> None:
        self._listeners[listener] = None
        if self.is_set:
            self.set()

    def ignore(self, listener: Callable[[], object]) -> None:
        self._listeners.pop(listener, None)
