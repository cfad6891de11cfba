"""The portal: a thread that runs trio, and tasks that any other thread may start and cancel."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from .._groups import is_cancellation


class Signal:
    """Set once, from any thread. Listeners are called in that thread."""

    def __init__(self) -> None:
        self.is_set = False
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], object]] = []

    def set(self) -> None:
        with self._lock:
            self.is_set, listeners, self._listeners = True, self._listeners, []
        for listener in listeners:
            listener()

    def listen(self, listener: Callable[[], object]) -> None:
        with self._lock:
            if not self.is_set:
                self._listeners.append(listener)
                return
        listener()


class PortalTask:
    """A task in a portal. If it was cancelled, it is `done` with neither `value` nor `error`."""

    def __init__(self, portal: Portal, work: Callable[[], Awaitable[Any]]) -> None:
        self.portal = portal
        self.done = Signal()
        self.value: Any = None
        self.error: BaseException | None = None
        self._work = work
        self._scope = trio.CancelScope()

    def cancel(self) -> None:
        self.portal.soon(self._scope.cancel)

    async def run(self) -> None:
        try:
            with self._scope:
                self.value = await self._work()
        except BaseException as error:
            if is_cancellation(error):
                raise
            self.error = error
        finally:
            self.done.set()


class Portal:
    """A daemon, so it never delays the interpreter's exit; the keepers then end the CLIs."""

    nursery: trio.Nursery

    def __init__(self, name: str = "trio-claude") -> None:
        self.holders = 0
        self.ended = Signal()
        self._running = threading.Event()
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)
        self.thread.start()
        self._running.wait()

    def _run(self) -> None:
        try:
            trio.run(self._serve)
        finally:
            self._running.set()
            self.ended.set()

    async def _serve(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        async with trio.open_nursery() as self.nursery:
            self._running.set()
            await trio.sleep_forever()

    def soon(self, function: Callable[..., object], *args: object) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *args)

    def start(self, work: Callable[[], Awaitable[Any]]) -> PortalTask:
        """The task runs in a copy of the caller's context."""
        portal_task = PortalTask(self, work)
        self.soon(contextvars.copy_context().run, self.nursery.start_soon, portal_task.run)
        return portal_task

    def close(self) -> None:
        """Cancel every task, without waiting."""
        self.soon(self.nursery.cancel_scope.cancel)


_lock = threading.Lock()
_shared: dict[int, Portal] = {}  # by pid, since a fork has no threads


def hold() -> Portal:
    """The portal that all open blocks share."""
    with _lock:
        portal = _shared.get(os.getpid()) or _shared.setdefault(os.getpid(), Portal())
        portal.holders += 1
        return portal


def let_go(portal: Portal) -> bool:
    """Returns whether that was the last hold, so that the portal is closing."""
    with _lock:
        portal.holders -= 1
        if portal.holders:
            return False
        _shared.pop(os.getpid(), None)
    portal.close()
    return True
