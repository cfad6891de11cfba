"""Listing and reading stored conversations beside the SDK, and what a store adds to a turn."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import claude_agent_sdk as sdk
import trio

import trio_claude as tc
from tests.servers import postgres
from tests.support import find_program
from trio_claude.conversations import Conversations, PostgresStore, SQLiteStore, Store
from trio_claude.testing import ToolCall, open_scripted_model

from .growth import memory
from .measure import Row, Samples, interleave, ratio


async def _real_transcript() -> tuple[str, bytes]:
    async with open_scripted_model() as model:
        (model.cwd / "notes.txt").write_text("a line of the file that is read\n" * 100)
        model.add(ToolCall("Read", {"file_path": f"{model.cwd}/notes.txt"}), "It says little.")
        id = str((await tc.ask("Read the notes.", model.options())).session_id)
        return id, next(model.cwd.parent.rglob(f"{id}.jsonl")).read_bytes()


def _lay_out(root: Path, id: str, data: bytes, copies: int, megabytes: int) -> str:
    """Copies of a real transcript, and elsewhere its messages chained up to `megabytes`."""
    for number in range(copies):
        new = str(uuid.uuid4())
        path = root / "many" / "projects" / f"-project-{number % 20}" / f"{new}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.replace(id.encode(), new.encode()))
    entries = [e for e in map(json.loads, data.splitlines()) if e["type"] in ("user", "assistant")]
    path = root / "long" / "projects" / "-project" / f"{id}.jsonl"
    path.parent.mkdir(parents=True)
    parent = None
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            for entry in entries:
                entry["parentUuid"], entry["uuid"] = parent, (parent := str(uuid.uuid4()))
                entry["message"] |= {"id": parent} if entry["type"] == "assistant" else {}
                file.write(json.dumps(entry, separators=(",", ":")) + "\n")
    return id


async def _timed(call: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await call()
    return time.perf_counter() - began


async def _read(side: str, id: str) -> None:
    before, began = memory("VmRSS"), time.perf_counter()
    messages = await Conversations().read(id) if side == "ours" else sdk.get_session_messages(id)
    print(json.dumps([time.perf_counter() - began, memory("VmHWM") - before, len(messages)]))


async def reading(rounds: int, copies: int, megabytes: int) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as root:
        id = _lay_out(Path(root), *await _real_transcript(), copies, megabytes)
        os.environ["CLAUDE_CONFIG_DIR"] = f"{root}/many"
        listings = ((f"{copies:,} conversations", None, 3), ("the newest 20", 20, 20))
        for name, limit, target in listings:
            ours = partial(Conversations().list, limit=limit)
            theirs = partial(trio.to_thread.run_sync, partial(sdk.list_sessions, limit=limit))
            assert len(await ours()) == len(await theirs()) == (limit or copies)
            sides = {"ours": partial(_timed, ours), "sdk": partial(_timed, theirs)}
            rows.append(ratio(f"List {name}", await interleave(sides, rounds), at_least=target))
        del os.environ["CLAUDE_CONFIG_DIR"]
        peaks: Samples = {"ours": [], "sdk": []}
        counts = set()

        async def read(side: str) -> float:
            command, env = (
                [sys.executable, "-m", __name__, side, id],
                {"CLAUDE_CONFIG_DIR": f"{root}/long"},
            )
            done = await trio.run_process(command, capture_stdout=True, env=env)
            seconds, peak, count = json.loads(done.stdout)
            peaks[side].append(peak)
            counts.add(count)
            return float(seconds)

        times = await interleave({side: partial(read, side) for side in peaks}, min(rounds, 3))
        assert len(counts) == 1
    name = f"Read a {megabytes} MB transcript"
    return [
        *rows,
        ratio(name, times, at_least=3),
        ratio(f"{name}, peak memory", peaks, at_least=3, per=(1e-6, "MB")),
    ]


async def saving(rounds: int) -> list[Row]:
    async with open_scripted_model(then="Fine.") as model, AsyncExitStack() as stack:
        stores: dict[str, Store | None] = {"none": None, "SQLite": SQLiteStore(model.cwd / "db")}
        if find_program("initdb"):
            stores["PostgreSQL"] = PostgresStore(stack.enter_context(postgres()).url)
        sides = {}
        for name, store in stores.items():
            session = await stack.enter_async_context(tc.open_session(model.options(store=store)))
            await session.ask("Warm up.")
            sides[name] = partial(_timed, partial(session.ask, "Go."))
        samples = await interleave(sides, rounds)
    return [
        ratio(f"A small turn with {name}, over none", samples, of=name, to="none", at_most=1.1)
        for name in [*stores][1:]
    ]


if __name__ == "__main__":
    trio.run(_read, sys.argv[1], sys.argv[2])
