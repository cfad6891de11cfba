"""Cancelling a busy session of the real CLI: how long until it is gone, and what survives."""

from __future__ import annotations

import math
import os
import signal
import statistics
import time
from contextlib import suppress
from functools import partial

import trio

from trio_claude._process.keeper import processes
from trio_claude.launchers import SSH
from trio_claude.testing import Delay, Reply, Text, ToolCall, open_scripted_model

from .clients import CLIENTS, delta_text
from .measure import Row, interleave, ratio

_DAEMONS = ToolCall(
    "Bash",
    {
        "command": "echo $PPID > cli; nohup sleep 120 >/dev/null 2>&1 & echo $! >> pids; "
        "setsid sleep 120 >/dev/null 2>&1 & echo $! >> pids"
    },
)
_BUSY: dict[str, Reply] = {
    "streaming": [Text("word " * 2000, delay=0.01), Delay(math.inf)],
    "in Bash": ToolCall("Bash", {"command": "echo $$ >> pids; touch busy; sleep 120"}),
}


async def cancel_when_busy(
    side: str, state: str, survivors: list[int], launcher: SSH | None = None
) -> float:
    async with open_scripted_model([_DAEMONS, _BUSY[state]]) as model:
        # IS_SANDBOX lets root use that mode.
        options = model.options(
            permission_mode="bypassPermissions", env={"IS_SANDBOX": "1"}, launcher=launcher
        )
        busy = model.cwd / "busy"

        def watch(message: object) -> None:
            if delta_text(message):
                busy.touch()

        async def session() -> None:
            async with CLIENTS[side](options) as run_turn:
                await run_turn("Go.", watch)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(session)
            with trio.fail_after(60):
                while not busy.exists():  # noqa: ASYNC110
                    await trio.sleep(0.01)
            cli = int((model.cwd / "cli").read_text())
            began = time.perf_counter()
            nursery.cancel_scope.cancel()
        seconds = time.perf_counter() - began
        alive = {pid for pid, (its_state, _) in processes().items() if its_state != b"Z"}
        left = alive & {cli, *map(int, (model.cwd / "pids").read_text().split())}
    for pid in left:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    survivors.append(len(left))
    return seconds


async def cancelling(rounds: int) -> list[Row]:
    rows = []
    survivors: dict[str, list[int]] = {side: [] for side in CLIENTS}
    for state in _BUSY:
        sides = {side: partial(cancel_when_busy, side, state, survivors[side]) for side in CLIENTS}
        samples = await interleave(sides, rounds)
        rows += [
            ratio(f"Cancel to reaped, {state}", samples, at_least=25),
            Row(f"Cancel to reaped, {state}, slowest", max(samples["ours"]), "s", at_most=0.3),
        ]
    note = f"sdk {statistics.median(survivors['sdk']):g} a session, of 2 daemons started"
    return [*rows, Row("Survivors", sum(survivors["ours"]), "", at_most=0, note=note)]
