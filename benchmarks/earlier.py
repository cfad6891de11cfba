"""This tree beside an earlier commit, both loaded into one process."""

from __future__ import annotations

import importlib
import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trio_claude

from . import decoding, streaming
from .clients import ours, replayer_options
from .measure import Row, interleave, ratio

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
            rows.append(compare(f"Decode, {name}", await interleave(sides, rounds)))
        cli = replayer_options().cli_path
        orders = {f"Pipe to consumer, {n}": streaming.replay_order(p) for n, p in files.items()}
        async with AsyncExitStack() as stack:
            turns = {
                side: await stack.enter_async_context(
                    ours(package.Options(cli_path=cli, inherit_env=False), package)
                )
                for side, package in packages.items()
            }
            for name, order in {**orders, "Paced deltas, CPU": "paced 100 0.002"}.items():
                sides = {s: partial(streaming.timed_turn, turn, order) for s, turn in turns.items()}
                rows.append(compare(name, await interleave(sides, rounds)))
    return rows
