"""What a launcher costs, beside a local session."""

from __future__ import annotations

import statistics
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import trio_claude as tc
from tests.servers import sshd
from tests.support import find_program
from trio_claude.launchers import SSH, Bubblewrap
from trio_claude.testing import open_scripted_model

from .cancelling import cancel_when_busy
from .clients import ours, replayer_options
from .measure import Row, interleave, middle_half, ratio
from .streaming import replay_order, timed_turn


async def _opening(options: tc.Options) -> float:
    began = time.perf_counter()
    async with tc.open_session(options):
        return time.perf_counter() - began


async def launching(deltas: Path, rounds: int) -> list[Row]:
    if not (find_program("bwrap") and find_program("sshd")):
        return [Row("Launchers", 0, "", note="left out: they need bwrap and sshd")]
    async with open_scripted_model() as model:
        ways = {"local": None, "bwrap": Bubblewrap()}
        sides = {name: partial(_opening, model.options(launcher=way)) for name, way in ways.items()}
        opened = await interleave(sides, rounds)
    extra = [1000 * (a - b) for a, b in zip(opened["bwrap"], opened["local"], strict=True)]
    name = "Bubblewrap, time added to opening"
    rows = [Row(name, statistics.median(extra), "ms", middle_half(extra), at_most=60)]
    with sshd() as login:
        for name, order in {"deltas": replay_order(deltas), "paced": "paced 100 0.002"}.items():
            async with AsyncExitStack() as stack:
                turns = {}
                for side, launcher in {"local": None, "ssh": SSH(*login)}.items():
                    options = replayer_options().replace(launcher=launcher)
                    turns[side] = partial(
                        timed_turn, await stack.enter_async_context(ours(options)), order
                    )
                cpu = await interleave(turns, rounds)
            rows.append(
                ratio(f"Over ssh, {name}: CPU over local", cpu, of="ssh", to="local", at_most=1.5)
            )
        survivors: list[int] = []
        cancel = partial(cancel_when_busy, "ours", "in Bash", survivors, SSH(*login))
        slowest = max([await cancel() for _ in range(min(rounds, 3))])
    note = f"{sum(survivors)} survivors"
    return [*rows, Row("Over ssh, cancel to reaped, slowest", slowest, "s", at_most=0.5, note=note)]
