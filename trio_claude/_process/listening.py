"""A Unix socket on which a local CLI can reach its host."""

from __future__ import annotations

import socket
from collections.abc import Callable

import trio

_RETRY_DELAY = 0.1


def listening_at(path: str) -> socket.socket:
    """This is no checkpoint, so it is ready before the CLI is sent anything."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


@trio.lowlevel.enable_ki_protection
async def accept_until(
    listener: socket.socket, take: Callable[[trio.abc.Stream], None], over: trio.Event
) -> None:
    async def accept() -> None:
        while True:
            try:
                take(trio.SocketStream((await ours.accept())[0]))
            except OSError:  # as when descriptors have run out
                await trio.sleep(_RETRY_DELAY)

    with trio.socket.from_stdlib_socket(listener) as ours:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(accept)
            await over.wait()
            nursery.cancel_scope.cancel()
