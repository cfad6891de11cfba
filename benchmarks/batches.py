"""Small tasks for each CPU-second, spares for any folder, and a batch on more workers."""

from __future__ import annotations

import asyncio
import resource
import time
from functools import partial
from typing import Any

import claude_agent_sdk as sdk
import trio
from distributed import Client

import trio_claude as tc
from docs.examples import dask_batch
from trio_claude.testing import Delay, open_scripted_model

from .clients import delta_text, sdk_options
from .measure import Row, interleave, ratio


def all_cpu() -> float:
    """This process's, and that of the children that it has waited for, and of theirs."""
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(each.ru_utime + each.ru_stime for each in map(resource.getrusage, whose))


async def reusing(rounds: int, tasks: int) -> list[Row]:
    """The slower ways run a share of the `tasks`, so that each sample takes about as long."""

    async def pooled(reuse: bool, count: int) -> float:
        began = all_cpu()
        async with tc.open_pool(options, size=1, reuse=reuse) as pool:
            await pool.map(["Go."] * count)
        return (all_cpu() - began) / count

    async def query() -> None:
        async for _ in sdk.query(prompt="Go.", options=sdk_options(options)):
            pass

    async def official(count: int) -> float:
        began = all_cpu()
        for _ in range(count):
            await trio.to_thread.run_sync(asyncio.run, query())
        return (all_cpu() - began) / count

    async with open_scripted_model(then="Fine.") as model:
        options = model.options()
        sides = {
            "ours": partial(pooled, True, tasks),
            "fresh": partial(pooled, False, max(1, tasks // 4)),
        }
        samples = await interleave({**sides, "sdk": partial(official, max(1, tasks // 8))}, rounds)
    name = "Small tasks a CPU-second with reuse, over"
    return [
        ratio(f"{name} fresh sessions", samples, of="fresh", at_least=3),
        ratio(f"{name} the SDK's query", samples, at_least=3),
    ]


async def any_folder(rounds: int) -> Row:
    async def first_token(opening: Any) -> float:
        await trio.sleep(0.7)  # a spare has usually been waiting
        (cwd := model.cwd / str(len(model.requests))).mkdir()
        began = time.perf_counter()
        async with opening(cwd=cwd) as session, session.turn("Go.") as turn:
            async for message in turn:
                if delta_text(message):
                    break
            return time.perf_counter() - began

    async with (
        open_scripted_model(then="Fine.") as model,
        tc.open_pool(model.options(), size=1) as pool,
    ):
        await first_token(pool.session)
        cold = partial(first_token, lambda cwd: tc.open_session(model.options(cwd=cwd)))
        samples = await interleave(
            {"ours": partial(first_token, pool.session), "cold": cold}, rounds
        )
    return ratio("First token in a new folder from a pool, sooner than cold", samples, of="cold")


async def on_dask(clusters: int, delay: float) -> list[Row]:
    """The first cluster has one worker, and each of the others twice as many as the last."""

    def rate(workers: int) -> float:
        local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=workers, **local) as client:
            client.register_plugin(dask_batch.AgentPool(options))
            began = time.perf_counter()
            outcomes = dask_batch.run_batch(client, [tc.Job("Go.")] * 4 * workers)
            assert all(outcome.result for outcome in outcomes)
            return 60 * len(outcomes) / (time.perf_counter() - began)

    async with open_scripted_model(then=[Delay(delay), "Fine."]) as model:
        options = model.options()
        rates = {2**n: await trio.to_thread.run_sync(rate, 2**n) for n in range(clusters)}
    return [
        Row(
            f"Dask, {count} worker{'s' * (count > 1)}",
            value,
            "jobs a minute",
            note=f"{value / rates[1]:.2f}x one",
        )
        for count, value in rates.items()
    ]
