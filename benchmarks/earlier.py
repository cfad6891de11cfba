"""This tree beside an earlier commit, both loaded into one process."""

from __future__ import annotations

import importlib
import io
import math
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType

import trio

import trio_claude

from . import decoding, starting, streaming
from .clients import ours, replayer_options
from .corpora import CORPORA, corpus
from .measure import Row, Samples, Size, cpu_time, interleave, ratio

GROUPS = ("decode", "pipe", "paced", "start")

_NAME = "trio_claude_earlier"


@contextmanager
def _loaded(revision: str) -> Iterator[ModuleType]:
    command = ["git", "archive", f"--prefix={_NAME}/", f"{revision}:trio_claude"]
    git = subprocess.run(command, stdout=subprocess.PIPE, cwd=Path(__file__).parent.parent)
    if git.returncode:
        raise SystemExit(f"Cannot read trio_claude at {revision}. Name a commit of this checkout.")
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(fileobj=io.BytesIO(git.stdout)) as tar,
    ):
        tar.extractall(directory, filter="data")
        sys.path.append(directory)
        yield importlib.import_module(_NAME)


async def _only_trio(cli: str, order: str) -> float:
    """A task that decodes a pipe into a memory channel, and one that reads it: no routing."""

    async def pump(fd: int) -> None:
        decoder = trio_claude.Decoder()
        with sender:
            while True:
                await trio.lowlevel.wait_readable(fd)
                if not (data := os.read(fd, decoding.CHUNK)):
                    return
                sender.send_nowait(decoder.feed(data))

    sender, receiver = trio.open_memory_channel[object](math.inf)
    with streaming.replaying(cli, order) as stdout, cpu_time() as watch:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pump, stdout.fileno())
            async for _ in receiver:
                pass
    return watch.seconds


async def _decoding(packages: dict[str, ModuleType], path: Path, rounds: int) -> Samples:
    chunks = decoding.chunks_of(path)
    ways = {side: partial(decoding.ours, chunks, package) for side, package in packages.items()}
    ways["limit"] = partial(decoding.only_msgspec, chunks)
    return await interleave({s: decoding.sampler(way, chunks) for s, way in ways.items()}, rounds)


async def _streaming(packages: dict[str, ModuleType], order: str, rounds: int) -> Samples:
    cli = replayer_options().cli_path
    async with AsyncExitStack() as stack:
        sides = {}
        for side, package in packages.items():
            options = package.Options(cli_path=cli, inherit_env=False)
            run_turn = await stack.enter_async_context(ours(options, package))
            sides[side] = partial(streaming.timed_turn, run_turn, order)
        if order.startswith("paced"):
            sides["limit"] = partial(_only_trio, str(cli), order)
        return await interleave(sides, rounds)


async def against(revision: str, groups: Collection[str], size: Size) -> list[Row]:
    """Each ratio is that commit's time over this tree's."""
    rows, rounds, compare = [], size(41, 1), partial(ratio, of=revision)
    with _loaded(revision) as earlier:
        packages = {"ours": trio_claude, revision: earlier}
        if "decode" in groups:
            for name in CORPORA:
                samples = await _decoding(packages, await corpus(name), rounds)
                rows.append(compare(f"Decode, {name}", samples, at_least=1))
        if "pipe" in groups:
            for name in CORPORA:
                order = streaming.replay_order(await corpus(name))
                samples = await _streaming(packages, order, rounds)
                rows.append(compare(f"Pipe to consumer, {name}", samples, at_least=1))
        if "paced" in groups:
            samples = await _streaming(packages, "paced 100 0.002", rounds)
            rows.append(compare("Paced deltas, CPU", samples))
        if "start" in groups:
            sides = {s: partial(starting.import_cpu, p) for s, p in packages.items()}
            samples = await interleave(sides, size(15, 1))
            rows.append(compare("Import, CPU of a whole interpreter", samples))
            sides = {
                s: partial(starting.fake_session, p, size(100, 5)) for s, p in packages.items()
            }
            name = "FakeCLI in memory, one-turn sessions a second"
            samples = await interleave(sides, rounds)
            rows.append(compare(name, samples, at_least=1, per=(1000, "ms a session")))
    return rows
