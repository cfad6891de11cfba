"""`make bench`: prints one table. Pass arguments as `make bench ARGS="--json out.json"`."""

from __future__ import annotations

import argparse
import dataclasses
import gc
import importlib.metadata
import json
import logging
import os
import platform
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio

from . import batches, conversations, starting, streaming
from .cancelling import cancelling
from .chart import chart
from .clients import replayer_options, scrub_environment
from .corpora import corpora
from .decoding import decoding
from .earlier import against
from .growth import damage, growth
from .launching import launching
from .measure import Row, table
from .on_asyncio import on_asyncio

Job = Callable[[], Awaitable[Row | list[Row]]]

GROUPS = (
    "decode",
    "pipe",
    "paced",
    "fleet",
    "views",
    "growth",
    "start",
    "cancel",
    "stores",
    "launch",
    "aio",
    "batch",
)


async def _jobs(groups: list[str]) -> list[Job]:
    files = await corpora()
    jobs: dict[str, list[Job]] = {
        "decode": [partial(decoding, name, path, 31) for name, path in files.items()],
        "pipe": [partial(streaming.pipe, name, path, 15) for name, path in files.items()],
        "paced": [partial(streaming.paced, 11)],
        "fleet": [partial(streaming.fleet, 3)],
        "views": [partial(streaming.views, files["deltas"], 15)],
        "growth": [
            partial(growth, str(replayer_options().cli_path), files["deltas"], 3),
            partial(damage, 5),
        ],
        "start": [
            partial(starting.importing, 7),
            partial(starting.keeper, 21),
            partial(starting.first_token, 31),
            partial(starting.fake_sessions, 15),
        ],
        "stores": [partial(conversations.reading, 5), partial(conversations.saving, 61)],
        "launch": [partial(launching, files["deltas"], 21)],
        "aio": [partial(on_asyncio, files["deltas"], 15)],
        "batch": [partial(batches.reusing, 3), partial(batches.any_folder, 7), batches.on_dask],
        "cancel": [partial(cancelling, 3)],
    }
    return [job for group in groups for job in jobs[group]]


async def _measure(args: argparse.Namespace) -> list[Row]:
    if args.capture:
        return [await decoding(args.capture.name, args.capture, 31)]
    if args.against:
        return await against(args.against, await corpora(), 41)
    rows: list[Row] = []
    for job in await _jobs(args.only):
        measured = await job()
        rows += measured if isinstance(measured, list) else [measured]
        print(f"Measured: {rows[-1].name}", file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--capture", type=Path, help="measure only decoding, on this NDJSON file")
    parser.add_argument("--against", metavar="COMMIT", help="compare only with that commit")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="also draw the CPU speed-ups here, as SVG")
    args = parser.parse_args()
    if args.capture and not args.capture.is_file():
        parser.error(f"{args.capture} is not a file")
    scrub_environment()
    gc.freeze()  # or each sample would first wait for a collection of all that the SDK imports
    logging.getLogger("claude_agent_sdk").setLevel(logging.ERROR)  # it warns at each cancellation
    rows = trio.run(_measure, args)
    packages = ("claude-agent-sdk", "trio", "msgspec")
    setup = (
        f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}, "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    )
    print(f"{table(rows)}\n\n{setup}")
    if args.chart:
        args.chart.write_text(chart(rows))
    if args.json:
        results = {"setup": setup, "rows": [dataclasses.asdict(row) for row in rows]}
        args.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
