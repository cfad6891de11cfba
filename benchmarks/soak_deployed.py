"""For `make soak`: a batch behind PgBouncer, through kills, a rate limit and a store's outage."""

from __future__ import annotations

import json
import pickle
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

import trio_claude as tc
from tests.servers import Postgres, pgbouncer, postgres
from tests.support import descendants, running, until
from trio_claude.conversations import Conversations, PostgresStore
from trio_claude.testing import Echo, HttpError, ModelRequest, Step, open_scripted_model

from .measure import Row

_TROUBLE = 2  # seconds, of the rate limit and of the outage


async def _host(options: tc.Options, journal: Path, prompts: list[str]) -> None:
    async with tc.open_pool(options, size=2, reuse=True) as pool:
        async with pool.run(prompts, retries=4, journal=journal) as outcomes:
            async for outcome in outcomes:
                result = outcome.result
                end = [result.text, result.session_id] if result else [str(outcome.error), None]
                print(json.dumps([outcome.job.prompt, *end]), flush=True)


class _Api:
    def __init__(self, count: int) -> None:
        self.answered = Counter[str]()
        self.refused = 0
        self.journalled: set[str] = set()
        self._limit_at = count // 3
        self._limited_until: float | None = None

    async def __call__(self, request: ModelRequest) -> Step:
        assert request.prompt not in self.journalled, f"{request.prompt} was run again."
        if len(self.answered) >= self._limit_at:
            self._limited_until = self._limited_until or time.monotonic() + _TROUBLE
            if time.monotonic() < self._limited_until:
                self.refused += 1
                return HttpError(429, headers={"retry-after": str(_TROUBLE)})
        self.answered[request.prompt] += 1
        return Echo()


async def _outage(server: Postgres, api: _Api, at: int) -> None:
    while len(api.answered) < at:  # noqa: ASYNC110
        await trio.sleep(0.01)
    await trio.to_thread.run_sync(lambda: server.stop(crash=True))
    await trio.sleep(_TROUBLE)
    await trio.to_thread.run_sync(server.start)


async def _run_host(arguments: bytes, lifetime: float) -> tuple[int, list[Any]]:
    """Returns its exit code, and the outcomes that it reported."""
    pipes: Any = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    host, output = await trio.lowlevel.open_process([sys.executable, "-m", __name__], **pipes), b""
    assert host.stdin and host.stdout
    async with host.stdin, host.stdout:
        await host.stdin.send_all(arguments)
        with trio.move_on_after(lifetime):
            async for data in host.stdout:
                output += data
            await host.wait()
        below = descendants(host.pid)
        host.kill()
        code = await host.wait()
    await until(lambda: not any(map(running, below)))
    return code, [json.loads(line) for line in output.split(b"\n")[:-1]]


def _done_in(journal: Path) -> set[str]:
    done = set()
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError):  # torn
            done.add(json.loads(line)["text"])
    return done - {None}


async def soak_deployed(count: int, seed: int) -> list[Row]:
    chance, api, began = random.Random(seed), _Api(count), time.perf_counter()
    prompts, codes = [f"job {number}" for number in range(count)], Counter[int]()
    with postgres() as server, pgbouncer(server, connections=2) as url:
        async with open_scripted_model(then=api) as model:
            store, journal = PostgresStore(url), model.cwd.parent / "journal"
            journal.touch()
            arguments = pickle.dumps((model.options(store=store), journal, prompts))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_outage, server, api, count * 2 // 3)
                code, ends = -1, list[Any]()
                while code or not all(id for _, _, id in ends):
                    assert codes.total() < 20 + count, f"The batch does not end: {codes}"
                    code, ends = await _run_host(arguments, chance.uniform(0.5, 8))
                    codes[code] += 1
                    api.journalled = _done_in(journal)
                    model.requests.clear()
        assert sorted(end[:2] for end in ends) == sorted([each, each] for each in prompts)
        for prompt, _, id in ends:
            said: Any = await Conversations(store).read(id)
            assert [each.text for each in said if not each.is_synthetic] == [prompt, prompt]
        assert api.refused and all(info.title for info in await Conversations(store).list())
    note = (
        f"each stored, and none that was journalled ran again; {codes[-9]} kills, "
        f"{api.refused} requests refused, {api.answered.total() - count} jobs repeated; "
        f"{time.perf_counter() - began:.0f} s"
    )
    return [
        Row(
            "Jobs with their own answer, behind PgBouncer", len(ends), "", at_least=count, note=note
        )
    ]


if __name__ == "__main__":
    trio.run(_host, *pickle.load(sys.stdin.buffer))
