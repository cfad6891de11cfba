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
from pathlib import Path

import trio

from . import batches, chats, conversations, earlier, starting, streaming, web
from .cancelling import cancelling
from .chart import chart
from .clients import replayer_options, scrub_environment
from .corpora import CORPORA, corpus
from .decoding import decoding
from .faces import faces
from .gateway import through_a_gateway
from .growth import damage, growth
from .launching import launching
from .measure import Row, Size, table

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
    "gateway",
    "aio",
    "batch",
    "chats",
    "web",
)


async def _group(group: str, size: Size) -> list[Row]:
    """Where a benchmark takes several sizes, the first is its number of rounds."""
    match group:
        case "decode":
            return [await decoding(name, await corpus(name), size(31, 1)) for name in CORPORA]
        case "pipe":
            return [await streaming.pipe(name, await corpus(name), size(15, 1)) for name in CORPORA]
        case "paced":
            return await streaming.paced(size(11, 1), count=size(300, 50))
        case "fleet":
            return await streaming.fleet(size(3, 1), sessions=size(200, 3), count=size(40, 4))
        case "views":
            return await streaming.views(await corpus("deltas"), size(15, 1))
        case "growth":
            cli, deltas = str(replayer_options().cli_path), await corpus("deltas")
            megabytes, messages = size(50, 10), size(1_000_000, 30_000)
            return [
                *await growth(cli, deltas, size(3, 1), megabytes, messages),
                *await damage(size(5, 1), megabytes=size(12, 1), lines=size(50_000, 5000)),
            ]
        case "start":
            return [
                await starting.importing(size(7, 1)),
                *await starting.keeper(size(21, 1)),
                await starting.cli_memory(size(5, 1)),
                *await starting.first_token(size(31, 1)),
                await starting.fake_sessions(size(15, 1), count=size(200, 5)),
            ]
        case "cancel":
            return await cancelling(size(3, 1))
        case "stores":
            copies, megabytes = size(2000, 30), size(50, 5)
            return [
                *await conversations.reading(size(5, 1), copies, megabytes),
                *await conversations.saving(size(61, 1)),
            ]
        case "launch":
            return await launching(await corpus("deltas"), size(21, 1))
        case "gateway":
            return await through_a_gateway(size(61, 1))
        case "aio":
            return await faces(await corpus("deltas"), size(21, 1))
        case "batch":
            return [
                *await batches.reusing(size(3, 1), tasks=size(50, 2)),
                await batches.any_folder(size(7, 1)),
                *await batches.on_dask(clusters=size(3, 1), delay=size(3, 0)),
            ]
        case "chats":
            timed = await chats.turns(size(101, 1), size(21, 1))
            return [*timed, await chats.many_keys(size(100_000, 20))]
        case "web":
            return [
                *await web.translating(await corpus("deltas"), size(31, 1)),
                await web.open_streams(size(200, 3)),
                await web.leaving(size(5, 1)),
            ]
    raise ValueError(f"There is no group {group}.")


async def _measure(args: argparse.Namespace) -> list[Row]:
    def size(full: int, quick: int) -> int:
        return quick if args.quick else full

    if args.capture:
        return [await decoding(args.capture.name, args.capture, size(31, 1))]
    if args.against:
        return await earlier.against(args.against, args.only or earlier.GROUPS, size)
    rows: list[Row] = []
    for group in args.only or GROUPS:
        rows += await _group(group, size)
        print(f"Measured: {group}", file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", nargs="+", choices=GROUPS)
    parser.add_argument("--quick", action="store_true", help="only show that it runs: tiny sizes")
    parser.add_argument("--capture", type=Path, help="measure only decoding, on this NDJSON file")
    parser.add_argument("--against", metavar="COMMIT", help="compare only with that commit")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="also draw the CPU speed-ups here, as SVG")
    args = parser.parse_args()
    if args.capture and not args.capture.is_file():
        parser.error(f"{args.capture} is not a file")
    if args.against and set(args.only or ()) - set(earlier.GROUPS):
        parser.error(f"with --against, --only takes {', '.join(earlier.GROUPS)}")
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
        args.chart.write_text(chart(rows, args.against or "claude-agent-sdk"))
    if args.json:
        results = {"setup": setup, "rows": [dataclasses.asdict(row) for row in rows]}
        args.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
