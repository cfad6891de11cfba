"""For `make soak`: a long batch's memory, and the command killed halfway."""

from __future__ import annotations

import gc
import json
import subprocess
import sys
import time
from collections import Counter
from typing import Any

import trio

import trio_claude as tc
from trio_claude.testing import Echo, FakeCLI, open_scripted_model

from .growth import memory
from .measure import Row, scaled


async def _flat(count: int) -> Row:
    fake, done, warm, began = FakeCLI(), 0, 0, time.perf_counter()
    jobs = (tc.Job(f"job {number}", number) for number in range(count))
    async with tc.open_pool(fake.options(), size=8) as pool, pool.run(jobs) as outcomes:
        async for outcome in outcomes:
            assert outcome.result and outcome.result.text == outcome.job.prompt
            fake._entries.clear()  # or the fake's own records would be the growth
            fake._scenario.bookmarks._kept.clear()
            if (done := done + 1) == count // 5:
                gc.collect()
                warm = memory("VmRSS")
        gc.collect()
        grown = round((memory("VmRSS") - warm) / 1e6, 1)
    name = f"Memory growth after the first fifth of {done:,} jobs"
    return Row(name, grown, "MB", at_most=2, note=f"{time.perf_counter() - began:.0f} s")


async def _killed(count: int) -> Row:
    began = time.perf_counter()
    async with open_scripted_model(then=Echo()) as model:
        options, prompts = model.options(), [f"job {number}" for number in range(count)]
        (model.cwd / "jobs").write_text("\n".join(prompts))
        env: dict[str, Any] = {**options.env, "TRIO_CLAUDE_CLI_PATH": str(options.cli_path)}
        command = [sys.executable, "-m", "trio_claude", "batch", "jobs", "--journal", "done"]
        command += ["--size", "2", "--reuse"]
        first = await trio.lowlevel.open_process(
            command, cwd=model.cwd, env=env, stdout=subprocess.DEVNULL
        )
        while len(model.requests) < count // 2:  # noqa: ASYNC110
            await trio.sleep(0.01)
        first.kill()
        await first.wait()
        again = await trio.run_process(command, cwd=model.cwd, env=env, capture_stdout=True)
    assert sorted(json.loads(line)["text"] for line in again.stdout.splitlines()) == sorted(prompts)
    repeated = sum(times > 1 for times in Counter(r.prompt for r in model.requests).values())
    note = f"all answered; 2 ran at once; {time.perf_counter() - began:.0f} s"
    return Row(f"Jobs repeated, of {count:,} killed halfway", repeated, "", at_most=2, note=note)


async def soak_batches(scale: float) -> list[Row]:
    return [await _flat(scaled(100_000, scale)), await _killed(scaled(1000, scale))]
