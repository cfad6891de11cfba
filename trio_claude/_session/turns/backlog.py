"""The latest part of a sequence, for any number of readers that never hold its writer up."""

from __future__ import annotations

from typing import Generic, TypeVar

import trio

from ..._protocol.errors import BufferLimitError
from ..routing.mailbox import Pacer

T = TypeVar("T")

LIMIT = 64 * 1024 * 1024


class Backlog(Generic[T]):
    """Items are numbered from 0. Those before `first` have been dropped."""

    def __init__(self) -> None:
        self.first = 0
        self.count = 0
        self._items: dict[int, tuple[T, int]] = {}
        self._size = 0
        self._closed = False
        self._readers = trio.lowlevel.ParkingLot()

    def append(self, item: T, size: int) -> None:
        while self._items and self._size + size > LIMIT:
            self._size -= self._items.pop(self.first)[1]
            self.first += 1
        self._items[self.count] = item, size
        self._size += size
        self.count += 1
        self._readers.unpark_all()

    def close(self) -> None:
        self._closed = True
        self._readers.unpark_all()

    def held(self) -> list[tuple[T, int]]:
        return list(self._items.values())

    def since(self, number: int, most: int) -> list[T]:
        return [self._items[each][0] for each in range(number, min(number + most, self.count))]

    async def get(self, number: int, pacer: Pacer) -> T | None:
        """Wait for that item. `None`: the sequence has ended without it."""
        await pacer.pace()
        while number >= self.count and not self._closed:
            await self._readers.park()
        if number < self.first:
            raise dropped()
        return self._items[number][0] if number < self.count else None


def dropped() -> BufferLimitError:
    return BufferLimitError(
        f"A shared turn keeps its latest {LIMIT >> 20} MiB, and this reader needs what came "
        "before. Start reading sooner, or use wait() for the result."
    )
