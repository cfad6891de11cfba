"""Writes one conversation to a store, under a lease, and skips nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

import trio

from .._errors import ClaudeError
from .._options.store import ConversationInfo, Lease, Record, Store
from .._protocol.errors import ConversationBusyError, StoreError
from ._in_store import info_after

T = TypeVar("T")

CALL_LIMIT = 15.0


async def call_store(function: Callable[[], T]) -> T:
    """Run it in a thread that shares no limiter, and abandon that if cancelled or too slow."""
    try:
        with trio.move_on_after(CALL_LIMIT):
            return await trio.to_thread.run_sync(
                function, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
    except (ClaudeError, ImportError):
        raise
    except Exception as error:
        raise StoreError(f"The store failed: {error!r}. Check that it can be reached.") from error
    raise StoreError(f"The store did not answer within {CALL_LIMIT:g} s. Check its server.")


class Writer:
    """`add` is for the event loop. The rest blocks, and may be abandoned and called again."""

    def __init__(self, store: Store, id: str) -> None:
        self.id = id
        self.lease: Lease | None = None
        self.closed = False
        self._store = store
        self._unsaved: list[Record] = []
        self._length = 0  # of what is saved
        self._info: ConversationInfo | None = None
        self._lock = threading.RLock()  # an abandoned call may still be running

    def add(self, record: Record) -> None:
        self._unsaved.append(record)

    @property
    def behind(self) -> bool:
        return bool(self._unsaved)

    def take_over(self) -> None:
        """Go on from what the store has."""
        with self._lock:
            if self.closed:  # the call was abandoned before its thread began
                return
            self.lease = self._store.acquire(self.id)
            self._length, self._info = self.lease.length, self.lease.info

    def start_over(self) -> None:
        """Call this after `take_over`."""
        with self._lock:
            if self.lease:
                self._store.delete(self.lease)
                self._length, self._info = 0, None

    def save(self) -> None:
        """Commit what has been added, or else renew the lease."""
        with self._lock:
            if records := self._unsaved[:]:
                info = info_after(self.id, self._info, records)
                self._store.append(self.lease or self._acquire(), self._length, records, info)
                self._length, self._info = self._length + len(records), info
                del self._unsaved[: len(records)]
            elif self.lease:
                self._store.renew(self.lease)

    def let_go(self) -> None:
        with self._lock:
            lease, self.lease = self.lease, None
            if lease:
                self._store.release(lease)

    def _acquire(self) -> Lease:
        lease = self._store.acquire(self.id)
        if lease.length != self._length:
            self._store.release(lease)
            raise ConversationBusyError(
                f"Another session has written the conversation {self.id}. Resume it instead."
            )
        self.lease = lease
        return lease
