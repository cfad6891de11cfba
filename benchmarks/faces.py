"""From the pipe to a consumer outside trio: through `aio` and `sync`, and through the SDK."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

from trio_claude import aio, sync

from .clients import official, ours, replayer_options, require_same
from .measure import Row, interleave, ratio
from .streaming import replay_order, timed_turn


async def _measure(order: str, name: str, target: float, rounds: int) -> list[Row]:
    async def blocking(prompt: str, consume: Callable[[object], object]) -> None:
        with session.turn(prompt) as turn:  # which holds up the loop, as a script's thread would be
            for message in turn:
                consume(message)

    options = replayer_options()
    async with ours(options, aio) as on_loop, official(options) as sdk:
        with sync.open_session(options) as session:
            turns = {"aio": on_loop, "sync": blocking, "sdk": sdk}
            if name == "deltas":  # paced ones hold the time of day
                delivered: dict[str, list[object]] = {side: [] for side in turns}
                for side, run_turn in turns.items():
                    await run_turn(order, delivered[side].append)
                for side in ("aio", "sync"):
                    require_same(delivered[side], delivered["sdk"])
                del delivered
            sides = {side: partial(timed_turn, run_turn, order) for side, run_turn in turns.items()}
            samples = await interleave(sides, rounds)
    return [
        ratio(f"{where}, {name}, CPU", samples, to=side, at_least=target)
        for side, where in (("aio", "On asyncio"), ("sync", "With sync"))
    ]


async def faces(deltas: Path, rounds: int) -> list[Row]:
    rows: list[Row] = []
    for case in ((replay_order(deltas), "deltas", 9), ("paced 200 0.002", "paced", 1)):
        rows += await trio.to_thread.run_sync(asyncio.run, _measure(*case, rounds))
    return rows
