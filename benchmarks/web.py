"""What the web protocols cost: in CPU, in threads, and in time after a client has left."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import trio

from tests.chats.agent import agent
from tests.support import FOREVER, exists, pid_in, until
from tests.web.serving import SERVERS, AgUi, Vercel, respond, serving, streaming
from trio_claude.chats import open_chats
from trio_claude.events import to_sse
from trio_claude.testing import FakeCLI, open_scripted_model

from .clients import replayer_options
from .measure import Row, cpu_time, interleave, ratio

_PROTOCOLS = {"Vercel": Vercel(), "AG-UI": AgUi()}


async def translating(path: Path, rounds: int) -> list[Row]:
    async def as_events() -> float:
        with cpu_time() as watch:
            async for event in (await chats.start_turn(("ann", "c"), order)).events():
                frame = to_sse(event)
        assert b"response.completed" in frame
        return watch.seconds

    async def as_stream(protocol: Any) -> float:
        async def send(message: Any) -> None:
            last[:] = [message["body"]] if message.get("body") else last

        last, body = list[bytes](), protocol.body(protocol.user(order, os.urandom(8).hex()))
        with cpu_time() as watch:
            await (await respond(chats, protocol, body))({"type": "http"}, trio.sleep_forever, send)
        assert b'"stop"' in last[0] or b'"success"' in last[0]
        return watch.seconds

    order = f"file 1 {path}"
    async with open_chats(replayer_options(), size=1) as chats:
        sides = {name: partial(as_stream, protocol) for name, protocol in _PROTOCOLS.items()}
        await as_events()
        samples = await interleave({"events": as_events, **sides}, rounds)
    name = "Deltas to {} bytes, CPU over events() with to_sse"
    return [ratio(name.format(side), samples, of=side, to="events", at_most=1.2) for side in sides]


async def open_streams(count: int) -> Row:
    added, protocols = [], [*_PROTOCOLS.values()]
    for server in SERVERS:
        options = FakeCLI(then=["Thinking", FOREVER]).options()
        async with serving(options, server, chats={"size": count}) as http:
            before = set(os.listdir("/proc/self/task"))
            async with AsyncExitStack() as stack:
                for n in range(count):
                    stream = streaming(http, protocols[n % 2], "Hi", chat=str(n))
                    await (await stack.enter_async_context(stream))("Thinking")
                added.append(len(set(os.listdir("/proc/self/task")) - before))
    return Row(f"{count} open streams, new threads", max(added), "", at_most=0)


async def leaving(rounds: int) -> Row:
    seconds, command = [], "run echo $$ > pid; exec sleep 99"
    async with open_scripted_model(then=agent) as model:
        for server in SERVERS:
            async with serving(model.options(allowed_tools=["Bash"]), server) as http:
                for n in range(rounds):
                    async with streaming(http, Vercel(), command, chat=f"{server} {n}"):
                        pid = await pid_in(model.cwd / "pid")
                        began = perf_counter()
                    await until(partial(_is_gone, pid))
                    seconds.append(perf_counter() - began)
                    (model.cwd / "pid").unlink()
    return Row("Closed connection to ended command, slowest", max(seconds), "s", at_most=0.5)


def _is_gone(pid: int) -> bool:
    return not exists(pid)
