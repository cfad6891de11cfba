"""From the pipe to an asyncio consumer, through the portal and through the SDK."""

from __future__ import annotations

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import trio

from trio_claude import aio

from .clients import official, ours, replayer_options
from .measure import Row, interleave, ratio
from .streaming import replay_order, timed_turn


async def _measure(order: str, name: str, target: float, rounds: int) -> Row:
    options = replayer_options()
    async with AsyncExitStack() as stack:
        clients = {"ours": ours(options, aio), "sdk": official(options)}
        sides = {
            side: partial(timed_turn, await stack.enter_async_context(client), order)
            for side, client in clients.items()
        }
        return ratio(f"On asyncio, {name}, CPU", await interleave(sides, rounds), at_least=target)


async def on_asyncio(deltas: Path, rounds: int) -> list[Row]:
    cases = ((replay_order(deltas), "deltas", 7), ("paced 200 0.002", "paced", 1))
    return [await trio.to_thread.run_sync(asyncio.run, _measure(*case, rounds)) for case in cases]
