"""What a gateway costs, beside the same session with none."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from functools import partial

import trio_claude as tc
from trio_claude.gateway import Gateway
from trio_claude.testing import open_scripted_model

from .batches import all_cpu
from .measure import Row, Samples, interleave, middle_half, ratio


async def through_a_gateway(rounds: int) -> list[Row]:
    async def task(side: str, options: tc.Options) -> float:
        cpu, began = all_cpu(), time.perf_counter()
        async with tc.open_session(options) as session:
            asked = time.perf_counter()
            async with session.turn("Go.") as turn:
                await anext(turn.text_stream())
                waits["its prompt"][side].append(time.perf_counter() - asked)
                waits["opening"][side].append(time.perf_counter() - began)
                await turn.wait()
        return all_cpu() - cpu

    waits: dict[str, Samples] = {since: defaultdict(list) for since in ("its prompt", "opening")}
    async with open_scripted_model(then="Hello there") as model:
        ways = {"none": None, "gateway": Gateway()}
        sides = {
            side: partial(task, side, model.options(gateway=way)) for side, way in ways.items()
        }
        await interleave(sides, 1)  # which imports, and makes HOME
        cpu = await interleave(sides, rounds)
    rows = []
    for since, samples in waits.items():
        extra = [1000 * (a - b) for a, b in zip(samples["gateway"], samples["none"], strict=True)]
        del extra[0]  # of the round that warmed up
        name = f"A gateway, time added to the first token, from {since}"
        rows.append(Row(name, statistics.median(extra), "ms", middle_half(extra), at_most=5))
    name = "A gateway, CPU of a small task over none"
    return [*rows, ratio(name, cpu, of="gateway", to="none", at_most=1.1)]
