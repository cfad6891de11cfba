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
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trio

import trio_claude

from . import decoding, streaming
from .clients import ours, replayer_options
from .measure import Row, cpu_time, interleave, ratio

_NAME = "trio_claude_earlier"


@contextmanager
def _loaded(revision: str) -> Iterator[Any]:
    command = ["git", "archive", f"--prefix={_NAME}/", f"{revision}:trio_claude"]
    archive = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(fileobj=io.BytesIO(archive)) as tar,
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


async def against(revision: str, files: dict[str, Path], rounds: int) -> list[Row]:
    rows = []
    with _loaded(revision) as earlier:
        packages = {"ours": trio_claude, revision: earlier}
        compare = partial(ratio, of=revision)
        for name, path in files.items():
            chunks = decoding.chunks_of(path)
            sides = {
                side: decoding.sampler(partial(decoding.ours, chunks, package), chunks)
                for side, package in packages.items()
            }
            sides["limit"] = decoding.sampler(partial(decoding.only_msgspec, chunks), chunks)
            rows.append(compare(f"Decode, {name}", await interleave(sides, rounds)))
        cli = replayer_options().cli_path
        orders = {f"Pipe to consumer, {n}": streaming.replay_order(p) for n, p in files.items()}
        for name, order in {**orders, "Paced deltas, CPU": "paced 100 0.002"}.items():
            async with AsyncExitStack() as stack:
                sides = {}
                for side, package in packages.items():
                    options = package.Options(cli_path=cli, inherit_env=False)
                    run_turn = await stack.enter_async_context(ours(options, package))
                    sides[side] = partial(streaming.timed_turn, run_turn, order)
                if order.startswith("paced"):
                    sides["limit"] = partial(_only_trio, str(cli), order)
                rows.append(compare(name, await interleave(sides, rounds)))
    return rows
