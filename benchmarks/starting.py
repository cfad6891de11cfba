"""What it costs to begin: importing, the keeper, the first token, and a fake session."""

from __future__ import annotations

import importlib
import resource
import statistics
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from types import ModuleType

import claude_agent_sdk as sdk
import trio

import trio_claude as tc
from trio_claude._process.keeper import processes
from trio_claude._process.version import ask_version
from trio_claude.testing import open_scripted_model

from .clients import CLIENTS, Client, delta_text, replayer_options
from .growth import memory
from .measure import Row, interleave, middle_half, ratio


async def import_cpu(package: ModuleType) -> float:
    """Of a new interpreter. A first round may have to write bytecode, which the median hides."""
    command = [sys.executable, "-c", f"import {package.__name__}"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    await trio.run_process(command, cwd=Path(package.__path__[0]).parent)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


async def importing(rounds: int) -> Row:
    sides = {"ours": partial(import_cpu, tc), "sdk": partial(import_cpu, sdk)}
    return ratio("Import, CPU of a whole interpreter", await interleave(sides, rounds), at_least=5)


async def keeper(rounds: int) -> list[Row]:
    async def kept() -> float:
        began = time.perf_counter()
        await ask_version(tc.Options(cli_path="/bin/true"))
        return time.perf_counter() - began

    async def bare() -> float:
        began = time.perf_counter()
        await trio.run_process(["/bin/true"])
        return time.perf_counter() - began

    samples = await interleave({"kept": kept, "bare": bare}, rounds)
    extra = [1000 * (a - b) for a, b in zip(samples["kept"], samples["bare"], strict=True)]
    async with tc.open_session(replayer_options()) as session:
        pid = processes()[session.pid][1]
        private, resident = memory("Private_Dirty", pid, "smaps_rollup"), memory("VmRSS", pid)
    return [
        Row("The keeper, time added", statistics.median(extra), "ms", middle_half(extra)),
        Row("The keeper, private memory", private / 1e6, "MB", note=f"{resident / 1e6:.0f} MB RSS"),
    ]


async def cli_memory(count: int) -> Row:
    """What one more real CLI takes after a turn. The pages of its program are shared."""
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(open_scripted_model(then="Hello there"))
        pids = []
        for _ in range(count):
            session = await stack.enter_async_context(tc.open_session(model.options()))
            await session.ask("Go.")
            pids.append(session.pid)
        private = [memory("Private_Dirty", pid, "smaps_rollup") / 1e6 for pid in pids]
        note = f"{statistics.median(memory('VmRSS', pid) for pid in pids) / 1e6:.0f} MB RSS"
    name = "A CLI after one turn, private memory"
    return Row(name, statistics.median(private), "MB", middle_half(private), note=note)


async def first_token(rounds: int) -> list[Row]:
    """Wall time with the real CLI, from wanting a session to the first text delta."""

    async def cold(client: Client) -> float:
        arrivals: list[tuple[float, object]] = []
        began = time.perf_counter()
        async with client(options) as run_turn:
            await run_turn("Go.", lambda message: arrivals.append((time.perf_counter(), message)))
        return next(at for at, message in arrivals if delta_text(message)) - began

    async def pooled() -> float:
        async with tc.open_pool(options, size=1) as pool:
            await trio.sleep(1)  # a spare has usually been waiting
            began = time.perf_counter()
            async with pool.session() as session, session.turn("Go.") as turn:
                await anext(turn.text_stream())
                return time.perf_counter() - began

    async with open_scripted_model(then="Hello there") as model:
        options = model.options()
        sides = {side: partial(cold, client) for side, client in CLIENTS.items()}
        await interleave(sides, 1)  # the first start in a new HOME is slower
        samples = await interleave({**sides, "pool": pooled}, rounds)
    return [
        ratio(
            "Cold start to first token, over the SDK's", samples, of="ours", to="sdk", at_most=1.1
        ),
        ratio(
            "First token from a pool, sooner than cold", samples, of="ours", to="pool", at_least=4
        ),
    ]


async def fake_session(package: ModuleType, count: int) -> float:
    """The wall time of a one-turn session on that package's own fake, as a mean of `count`."""
    options = importlib.import_module(f"{package.__name__}.testing").FakeCLI().options()
    began = time.perf_counter()
    for _ in range(count):
        assert (await package.ask("hello", options)).text == "hello"
    return (time.perf_counter() - began) / count


async def fake_sessions(rounds: int, count: int) -> Row:
    rates = [1 / await fake_session(tc, count) for _ in range(rounds)]
    name = "FakeCLI in memory, one-turn sessions"
    return Row(name, statistics.median(rates), "a second", middle_half(rates))
