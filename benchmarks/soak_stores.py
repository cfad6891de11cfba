"""For `make soak`: killed hosts, outages and racing writers, on the real CLI and real databases."""

from __future__ import annotations

import pickle
import random
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

import trio_claude as tc
from tests.servers import postgres
from tests.support import running, until
from trio_claude.conversations import Conversations, PostgresStore, SQLiteStore
from trio_claude.testing import Delay, Echo, open_scripted_model

from .measure import Row

_LEASE = 0.4
_ROUNDS_A_CONVERSATION = 5


async def _when_free(options: tc.Options, work: Callable[[tc.Session], Awaitable[None]]) -> None:
    while True:
        with suppress(tc.ConversationBusyError):
            async with tc.open_session(options) as session:
                return await work(session)
        await trio.sleep(0.05)


async def _talk_until_killed(session: tc.Session) -> None:
    while True:
        print(session.pid, (await session.ask(f"p{random.getrandbits(48)}")).text, flush=True)


async def _kill(options: tc.Options, chance: random.Random, server: Any) -> list[list[str]]:
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    host = await trio.lowlevel.open_process([sys.executable, "-m", __name__], **pipes)
    assert host.stdin and host.stdout
    async with host.stdin, host.stdout:
        await host.stdin.send_all(pickle.dumps(options))
        output = await host.stdout.receive_some()
        await trio.sleep(chance.uniform(0, 0.15))
        host.kill()
        await host.wait()
        output += b"".join([data async for data in host.stdout])
    pids, answers = zip(*map(str.split, output.decode().split("\n")[:-1]), strict=True)
    await until(lambda: not running(int(pids[0])))  # it writes to HOME, which is about to go
    return [list(answers)]


async def _outage(options: tc.Options, chance: random.Random, server: Any) -> list[list[str]]:
    answered = []

    async def restart() -> None:
        await trio.sleep(chance.uniform(0, 0.05))
        await trio.to_thread.run_sync(server.stop)
        await trio.to_thread.run_sync(server.start)

    async def talk(session: tc.Session) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(restart)
            for _ in range(3):
                answered.append((await session.ask(f"p{chance.getrandbits(48)}")).text)

    await _when_free(options, talk)
    return [answered]


async def _race(options: tc.Options, chance: random.Random, server: Any) -> list[list[str]]:
    runs: list[list[str]] = []

    async def talk(session: tc.Session) -> None:
        runs.append(answered := [])
        for _ in range(2):
            answered.append((await session.ask(f"p{chance.getrandbits(48)}")).text)

    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(_when_free, options, talk)
    return runs


async def soak_stores(rounds: int, seed: int) -> list[Row]:
    """Each writer's answers must be in the history, together and in their order."""
    chance, rows = random.Random(seed), []
    faults = {"Hosts killed": _kill, "Outages in mid-turn": _outage, "Races of two writers": _race}
    each = min(rounds, _ROUNDS_A_CONVERSATION)
    with postgres() as server:
        for name, fault in faults.items():
            began, answers = time.perf_counter(), 0
            for number in range(-(-rounds // each)):
                async with open_scripted_model(then=[Delay(0.01), Echo()]) as model:
                    in_file = fault is not _outage and number % 2
                    store = (
                        SQLiteStore(model.cwd / "db", _LEASE)
                        if in_file
                        else PostgresStore(server.url, _LEASE)
                    )
                    id = str((await tc.ask("first", model.options(store=store))).session_id)
                    runs = []
                    for _ in range(each):
                        runs += await fault(model.options(store=store, resume=id), chance, server)
                    saved = await Conversations(store).read(id)
                history = " ".join(m.text for m in saved if isinstance(m, tc.AssistantMessage))
                for run in (run for run in runs if " ".join(run) not in history):
                    raise AssertionError(f"{name}: the answers {run} are not in {history}.")
                answers += sum(map(len, runs))
            note = f"{answers:,} answers, none lost or mixed; {time.perf_counter() - began:.0f} s"
            rows.append(Row(name, (number + 1) * each, "", at_least=rounds, note=note))
    return rows


if __name__ == "__main__":
    trio.run(_when_free, pickle.load(sys.stdin.buffer), _talk_until_killed)
