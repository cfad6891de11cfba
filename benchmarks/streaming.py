"""From a child's pipe to the consumer: at full speed, paced, in a fleet, and through the views."""

from __future__ import annotations

import fcntl
import json
import os
import resource
import statistics
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import trio

import trio_claude as tc
from trio_claude._process.pipes import _WIDE_PIPE

from . import decoding
from .clients import CLIENTS, Client, RunTurn, delta_text, replayer_options, require_same
from .measure import Row, Samples, cpu_time, interleave, ratio


def _ignore(message: object) -> None:
    pass


async def timed_turn(
    run_turn: RunTurn, order: str, consume: Callable[[object], object] = _ignore
) -> float:
    with cpu_time() as watch:
        await run_turn(order, consume)
    return watch.seconds


@contextmanager
def replaying(cli: str, order: str) -> Iterator[IO[bytes]]:
    """The stdout of a replayer that obeys one order, and exits."""
    prompt = json.dumps({"type": "user", "message": {"content": order}}).encode() + b"\n"
    with subprocess.Popen([cli], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        child.stdin.write(prompt)
        child.stdin.close()
        yield child.stdout


def _blocking(options: tc.Options, order: str, consume: Callable[[object], object]) -> float:
    """The limit: blocking reads into our decoder, with no event loop and no routing."""
    with replaying(str(options.cli_path), order) as stdout, cpu_time() as watch:
        if order.startswith("file"):  # as wide as our own pipe gets
            fcntl.fcntl(stdout, fcntl.F_SETPIPE_SZ, _WIDE_PIPE)
        for batch in decoding.ours(iter(partial(stdout.read, _WIDE_PIPE), b"")):
            for message in batch:
                consume(message)
    return watch.seconds


def replay_order(path: Path) -> str:
    return f"file {max(1, 3_000_000 // path.stat().st_size)} {path}"


async def pipe(name: str, path: Path, rounds: int) -> Row:
    options, order = replayer_options(), replay_order(path)

    async def limit() -> float:
        return _blocking(options, order, _ignore)

    async with AsyncExitStack() as stack:
        turns = {s: await stack.enter_async_context(c(options)) for s, c in CLIENTS.items()}
        delivered: dict[str, list[Any]] = {side: [] for side in turns}
        for side, run_turn in turns.items():
            await run_turn(order, delivered[side].append)
        require_same(delivered["ours"], delivered["sdk"])
        count = len(delivered["ours"])
        del delivered
        sides = {side: partial(timed_turn, run_turn, order) for side, run_turn in turns.items()}
        samples = await interleave({**sides, "limit": limit}, rounds)
    per = (1000, "ms") if name == "large" else (1e6 / count, "µs a message")
    return ratio(f"Pipe to consumer, {name}", samples, share=0.7, per=per)


async def paced(rounds: int, count: int) -> list[Row]:
    """One delta a write, as in a live session."""
    options = replayer_options()
    order = f"paced {count} 0.002"
    latency: Samples = {side: [] for side in (*CLIENTS, "limit")}

    async def measure(side: str) -> float:
        arrivals: list[tuple[float, object]] = []

        def note(message: object) -> None:
            arrivals.append((time.monotonic(), message))

        if side == "limit":
            seconds = _blocking(options, order, note)
        else:
            seconds = await timed_turn(turns[side], order, note)
        delays = [at - float(text) for at, message in arrivals if (text := delta_text(message))]
        assert len(delays) == count
        latency[side].append(statistics.median(delays))
        return seconds

    async with AsyncExitStack() as stack:
        turns = {s: await stack.enter_async_context(c(options)) for s, c in CLIENTS.items()}
        cpu = await interleave({side: partial(measure, side) for side in latency}, rounds)
    return [
        ratio("Paced deltas, CPU", cpu, share=0.5, per=(1e6 / count, "µs a message")),
        ratio("Paced deltas, median latency", latency, share=0.5, per=(1e6, "µs")),
    ]


async def fleet(rounds: int, sessions: int, count: int) -> list[Row]:
    """Many sessions stream at once. Their start and end are not counted."""
    options = replayer_options()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    new_threads: list[int] = []

    async def measure(client: Client) -> float:
        go, done, received = trio.Event(), trio.Event(), list[object]()
        threads = set(os.listdir("/proc/self/task"))
        finished = trio.Semaphore(0)

        async def one(task_status: trio.TaskStatus[None]) -> None:
            async with client(options) as run_turn:
                task_status.started()
                await go.wait()
                await run_turn(f"paced {count} 0.05", received.append)
                finished.release()
                await done.wait()

        async with trio.open_nursery() as nursery:
            for _ in range(sessions):
                await nursery.start(one)
            if client is CLIENTS["ours"]:
                new_threads.append(len(set(os.listdir("/proc/self/task")) - threads))
            with cpu_time() as watch:
                go.set()
                for _ in range(sessions):
                    await finished.acquire()
            done.set()
        assert len(received) == sessions * (count + 1)
        return watch.seconds

    samples = await interleave({s: partial(measure, c) for s, c in CLIENTS.items()}, rounds)
    per = (1e6 / sessions / count, "µs a message")
    return [
        ratio(f"{sessions} sessions at once, CPU", samples, at_least=1.4, per=per),
        Row(f"{sessions} sessions at once, new threads", max(new_threads), "", at_most=0),
    ]


async def views(path: Path, rounds: int) -> list[Row]:
    async def measure(view: Callable[[tc.Turn], AsyncIterator[object]]) -> float:
        with cpu_time() as watch:
            async with session.turn(f"file 3 {path}") as turn:
                async for _ in view(turn):
                    pass
        return watch.seconds

    ways: dict[str, Any] = {"plain": aiter, "text": tc.Turn.text_stream, "events": tc.Turn.events}
    async with tc.open_session(replayer_options()) as session:
        samples = await interleave({s: partial(measure, view) for s, view in ways.items()}, rounds)
    return [
        ratio("text_stream() over plain iteration, CPU", samples, of="text", to="plain"),
        ratio("events() over plain iteration, CPU", samples, of="events", to="plain"),
    ]
