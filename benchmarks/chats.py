"""What chats cost, beside a bare session with the same store."""

from __future__ import annotations

import gc
import time
from collections.abc import Awaitable, Callable
from functools import partial

import trio

import trio_claude as tc
from tests.servers import postgres
from trio_claude.chats import Chats, open_chats
from trio_claude.conversations import PostgresStore, SQLiteStore, Store
from trio_claude.testing import FakeCLI, open_scripted_model

from .growth import memory
from .measure import Row, interleave, ratio


async def _seconds(work: Callable[[], Awaitable[object]]) -> float:
    await trio.sleep(0.05)  # in which the other side's CLI finishes what follows a result
    began = time.perf_counter()
    await work()
    return time.perf_counter() - began


async def _warm(name: str, options: tc.Options, rounds: int) -> Row:
    async with open_chats(options, size=1) as chats, tc.open_session(options) as session:
        sides = {
            "bare": partial(_seconds, partial(session.ask, "Go.")),
            "chat": partial(_seconds, partial(chats.ask, "warm", "Go.")),
        }
        await interleave(sides, 2)
        samples = await interleave(sides, rounds)
    name = f"A chat's warm turn with {name}, over a bare session's"
    return ratio(name, samples, of="chat", to="bare", at_most=1.1)


async def _cold(name: str, options: tc.Options, rounds: int) -> Row:
    """Each side is timed up to its result. Its CLI is closed afterwards."""

    async def bare() -> float:
        began = time.perf_counter()
        async with tc.open_session(resumed) as session:
            await session.ask("Go.")
            return time.perf_counter() - began

    async def chat() -> float:
        began = time.perf_counter()
        async with open_chats(options, size=1) as chats:
            await chats.ask("cold", "Go.")
            return time.perf_counter() - began

    resumed = options.replace(resume=(await tc.ask("Go.", options)).session_id)
    await chat()
    samples = await interleave({"bare": bare, "chat": chat}, rounds)
    name = f"A chat's cold turn with {name}, over a bare resume"
    return ratio(name, samples, of="chat", to="bare", at_most=1.1)


async def turns(warm_rounds: int, cold_rounds: int) -> list[Row]:
    rows = []
    with postgres() as server:
        async with open_scripted_model(then="Hello there") as model:
            stores: dict[str, Store] = {
                "SQLite": SQLiteStore(model.cwd.parent / "db"),
                "PostgreSQL": PostgresStore(server.url),
            }
            for name, store in stores.items():
                rows.append(await _warm(name, model.options(store=store), warm_rounds))
                rows.append(await _cold(name, model.options(store=store), cold_rounds))
    return rows


async def many_keys(count: int) -> Row:
    async def serve(chats: Chats, keys: range) -> int:
        for key in map(str, keys):
            assert (await chats.ask(key, key)).text == key
        gc.collect()
        return memory("VmRSS")

    # A fake for each key, or the fake's own records would be the growth.
    async with open_chats(lambda key: FakeCLI().options(), size=8) as chats:
        few = await serve(chats, range(first := max(count // 100, 1)))
        grown = round((await serve(chats, range(first, count)) - few) / 1e6, 1)
    return Row(f"Memory after {count:,} chats, less that after {first:,}", grown, "MB", at_most=5)
