"""For `make soak`: the example bot killed with a thousand chats, and two hosts killed at random."""

from __future__ import annotations

import itertools
import pickle
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from typing import Any

import msgspec
import trio

import trio_claude as tc
from tests.chats.agent import agent
from tests.servers import postgres
from tests.support import ROOT, environment_for, python
from trio_claude.chats import open_chats
from trio_claude.conversations import PostgresStore, Store
from trio_claude.testing import ModelRequest, open_scripted_model

from .measure import Row

_LEASE = 2.0
_AT_ONCE = 4  # turns on each host


async def _lines(host: Any) -> AsyncIterator[str]:
    rest = b""
    async for data in host.stdout:
        *whole, rest = (rest + data).split(b"\n")
        for line in whole:
            yield line.decode()


async def _talk(bot: Any, texts: dict[str, str]) -> dict[str, str]:
    await bot.stdin.send_all("".join(f"{key} {text}\n" for key, text in texts.items()).encode())
    replies = dict[str, str]()
    async for line in _lines(bot):
        key, _, replies[key] = line.partition(" ")
        if len(replies) == len(texts):
            break
    return replies


async def restarted_bot(count: int) -> Row:
    """Every tenth chat waits for an approval as the bot is killed."""

    def reply(request: ModelRequest) -> Any:
        model.requests.clear()
        return agent(request)

    began, keys = time.perf_counter(), [f"chat-{number}" for number in range(count)]
    waiting = keys[::10]
    first = {key: f"run echo {key} | tee -a log" if key in waiting else key for key in keys}
    async with open_scripted_model(then=reply) as model:
        program = str(ROOT / "docs/examples/chat_bot.py"), str(model.cwd.parent / "db")
        how = {"env": environment_for(model), "cwd": model.cwd, "stderr": None}
        async with python(*program, **how) as bot:
            await _talk(bot, first)
        async with python(*program, **how) as bot:
            replies = await _talk(bot, dict.fromkeys(keys, "yes"))
        ran = Counter((model.cwd / "log").read_text().split())
    assert ran == dict.fromkeys(waiting, 1), ran
    right = sum(replies[k] == (f"Told: {k}" if k in waiting else f"{k}|yes") for k in keys)
    note = f"{len(waiting):,} approvals each ran once; {time.perf_counter() - began:.0f} s"
    return Row("Chats that go on after the bot is killed", right, "", at_least=count, note=note)


async def _host(options: tc.Options, fresh: list[str], shared: list[str], seed: int) -> None:
    """Takes random turns, half of them in chats that have had no answer yet."""

    async def take_turns() -> None:
        while True:
            key = chance.choice(chance.choice([fresh or shared, shared]))
            fresh[:] = [each for each in fresh if each != key]
            try:
                result = await chats.ask(key, f"p{chance.getrandbits(48)}")
            except tc.ConversationBusyError:  # this host stalled past its lease
                continue
            print(key, result.text, flush=True)

    chance = random.Random(seed)
    async with open_chats(options, size=_AT_ONCE) as chats, trio.open_nursery() as nursery:
        for _ in range(_AT_ONCE):
            nursery.start_soon(take_turns)


def _forks(store: Store, id: str) -> list[str]:
    """The entries that more than one other follows."""
    lines = b"".join(each.data for each in store.load(id) if not each.name).splitlines()
    entries = (entry for entry in map(msgspec.json.decode, lines) if "uuid" in entry)
    parents = Counter(entry["parentUuid"] for entry in entries)
    return [parent for parent, children in parents.items() if children > 1]


async def two_hosts(count: int, seed: int) -> Row:
    """Each answer lists the prompts that the model was sent, so it must begin the final list."""

    async def keep_killing() -> None:
        while len(answers) < count:
            async with python("-m", __name__, stderr=None) as host:
                fresh = [key for key in map(str, range(count)) if key not in answers]
                shared = [*map(str, range(min(count, 4))), *[*answers][-16:]]
                task = options, fresh, shared, chance.getrandbits(32)
                await host.stdin.send_all(pickle.dumps(task))
                left = chance.randint(1, max(count // 5, 2))
                async for line in _lines(host):
                    key, answer = line.split()
                    answers[key].append(answer.split("|"))
                    if (left := left - 1) == 0:
                        await trio.sleep(chance.uniform(0, 0.3))
                        host.kill()
                assert left <= 0, "A host has failed."
                next(kills)

    def reply(request: ModelRequest) -> Any:
        model.requests.clear()
        return agent(request)

    chance, kills, began = random.Random(seed), itertools.count(), time.perf_counter()
    answers: dict[str, list[list[str]]] = defaultdict(list)
    with postgres() as server:
        async with open_scripted_model(then=reply) as model:
            options = model.options(store=(store := PostgresStore(server.url, _LEASE)))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep_killing)
                nursery.start_soon(keep_killing)
            async with open_chats(options, size=1) as chats:
                for key, given in answers.items():
                    history = await chats.history(key)
                    asked = [each.text for each in history if isinstance(each, tc.UserMessage)]
                    for answer in given:
                        assert answer == asked[: len(answer)], (key, answer, asked)
                        assert "|".join(answer) in [each.text for each in history], (key, answer)
                    assert not _forks(store, chats.conversation_id(key)), key
    note = (
        f"{sum(map(len, answers.values())):,} answers, none lost and no fork; "
        f"{next(kills)} kills; {time.perf_counter() - began:.0f} s"
    )
    return Row("Chats that two hosts share", len(answers), "", at_least=count, note=note)


async def soak_chats(bot_chats: int, shared_chats: int, seed: int) -> list[Row]:
    return [await restarted_bot(bot_chats), await two_hosts(shared_chats, seed)]


if __name__ == "__main__":
    trio.run(_host, *pickle.load(sys.stdin.buffer))
