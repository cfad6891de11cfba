"""Connections that were made on a link's far side: the host's side of _relay_sockets.py.

An agent can write to its relay's output, so nothing here relies on that keeping the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import trio

from ._relay_sockets import BYTES, CLOSED, MOST, OPENED, TAKEN, WINDOW, message, parts


class Tunnels:
    def __init__(
        self,
        takers: Sequence[Callable[[trio.abc.Stream], None]],
        send: Callable[[bytes], trio.Event],
    ) -> None:
        self._takers = takers
        self._send = send
        self._open: dict[int, _Tunnel] = {}

    def hear(self, body: bytes) -> None:
        step, number, data = parts(body)
        if tunnel := self._open.get(number):
            if not tunnel.hear(step, data):
                del self._open[number]
        elif step == OPENED and data and data[0] < len(self._takers) and len(self._open) < MOST:
            self._open[number] = tunnel = _Tunnel(number, self._send)
            self._takers[data[0]](tunnel)

    def end(self) -> None:
        while self._open:
            self._open.popitem()[1].hear(CLOSED, b"")


class _Tunnel(trio.abc.Stream):
    def __init__(self, number: int, send: Callable[[bytes], trio.Event]) -> None:
        self._number = number
        self._send = send
        self._unread = bytearray()
        self._room = WINDOW
        self._is_gone = self._is_closed = False
        self._changed = trio.lowlevel.ParkingLot()

    def hear(self, step: int, data: bytes) -> bool:
        """Returns whether the far end is still there."""
        if step == BYTES and len(self._unread) + len(data) <= WINDOW:
            self._unread += data
        elif step == TAKEN:
            self._room = min(self._room + int.from_bytes(data, "big"), WINDOW)
        else:
            self._is_gone = True
        self._changed.unpark_all()
        return not self._is_gone

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        while not (self._unread or self._is_gone):
            await self._changed.park()
        if data := bytes(self._unread[:max_bytes]):
            del self._unread[: len(data)]
            self._send(message(TAKEN, self._number, len(data).to_bytes(4, "big")))
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            await self.wait_send_all_might_not_block()
            piece, rest = bytes(rest[: self._room]), rest[self._room :]
            self._room -= len(piece)
            await self._send(message(BYTES, self._number, piece)).wait()

    async def wait_send_all_might_not_block(self) -> None:
        while not (self._room or self._is_gone):
            await self._changed.park()
        if self._is_gone:
            raise trio.BrokenResourceError

    async def aclose(self) -> None:
        if not (self._is_gone or self._is_closed):
            self._is_closed = True
            self._send(message(CLOSED, self._number))
        await trio.lowlevel.checkpoint()
