"""The host keeps its bounds though a link's far side breaks the rules."""

import pytest
import trio

from trio_claude.launchers._relay_sockets import BYTES, MOST, OPENED, TAKEN, WINDOW, message
from trio_claude.launchers._tunnels import Tunnels


@pytest.fixture
def link():
    def send(body):
        sent.append(body)
        (written := trio.Event()).set()
        return written

    streams, sent = [], []
    return Tunnels([streams.append], send), streams, sent


async def test_only_so_many_connections_open_and_only_to_a_listener(link):
    tunnels, streams, _ = link
    for junk in (
        b"",
        b"O",
        message(OPENED, 1),
        message(OPENED, 1, b"\1"),
        message(BYTES, 1, b"\0"),
    ):
        tunnels.hear(junk)
    assert streams == []
    for number in range(MOST + 1):
        tunnels.hear(message(OPENED, number, b"\0"))
    assert len(streams) == MOST


async def test_no_more_than_a_window_is_held_or_sent(link, autojump_clock):
    tunnels, streams, sent = link
    tunnels.hear(message(OPENED, 1, b"\0"))
    tunnels.hear(message(TAKEN, 1, b"\xff" * 4))
    with trio.move_on_after(1):
        await streams[0].send_all(bytes(2 * WINDOW))
    assert sum(map(len, sent)) < WINDOW + 100
    for _ in range(3):
        tunnels.hear(message(BYTES, 1, bytes(WINDOW)))
    assert sum([len(data) async for data in streams[0]]) == WINDOW
    with pytest.raises(trio.BrokenResourceError):
        await streams[0].send_all(b"x")
