"""How time and memory grow. Each sample is a process of its own, so that peaks do not mix."""

from __future__ import annotations

import json
import re
import statistics
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import trio

import trio_claude as tc

from .measure import Row, Samples, cpu_time, interleave, ratio


def memory(field: str, pid: int | str = "self", file: str = "status") -> int:
    """A figure in bytes from Linux's account of a process, such as its peak, VmHWM."""
    text = Path(f"/proc/{pid}/{file}").read_text()
    return 1024 * sum(map(int, re.findall(rf"^{field}:\s*(\d+) kB", text, re.MULTILINE)))


async def _sample(cli: str, order: str, stall: str) -> None:
    async with tc.open_session(tc.Options(cli_path=cli, inherit_env=False)) as session:
        before, began = memory("VmRSS"), time.process_time()
        async with session.turn(order) as turn:
            await trio.sleep(float(stall))
            async for _ in turn:
                pass
        print(json.dumps([time.process_time() - began, memory("VmHWM") - before]))


async def growth(cli: str, deltas: Path, rounds: int, megabytes: int, messages: int) -> list[Row]:
    """A line of `megabytes` and a stream of `messages`, each beside a tenth of it."""
    lines = deltas.read_bytes().count(b"\n")  # noqa: ASYNC240
    tenth = -(-messages // 10 // lines)
    short, long = f"{megabytes / 10:g} MB", f"{megabytes} MB"
    few, many = f"{messages // 10:,}", f"{messages:,}"
    orders = {
        short: (f"line {megabytes * 100_000}", "0"),
        long: (f"line {megabytes * 1_000_000}", "0"),
        few: (f"file {tenth} {deltas}", "0"),
        many: (f"file {10 * tenth} {deltas}", "0"),
        "stalled": (f"file {10 * tenth} {deltas}", "1"),
    }
    cpu: Samples = {name: [] for name in orders}
    peaks: Samples = {name: [] for name in orders}
    for _ in range(rounds):
        for name, order in orders.items():
            command = [sys.executable, "-m", __name__, cli, *order]
            done = await trio.run_process(command, capture_stdout=True)
            seconds, peak = json.loads(done.stdout)
            cpu[name].append(seconds)
            peaks[name].append(peak)
    peak = {name: statistics.median(values) / 1e6 for name, values in peaks.items()}
    limit = tc.Options().max_buffered_bytes / 1e6
    return [
        ratio(f"CPU for a {long} line over {short}", cpu, of=long, to=short, at_most=13),
        ratio(f"CPU for {many} messages over {few}", cpu, of=many, to=few, at_most=13),
        Row(
            f"Peak memory, {many} messages less {few}",
            round(peak[many] - peak[few], 1),
            "MB",
            at_most=2,
            note=f"the longer stream adds {peak[many]:.1f} MB to an idle session",
        ),
        Row(
            "Peak memory with a stalled consumer",
            peak["stalled"] / limit,
            at_most=4,
            note=f"{peak['stalled']:.0f} MB over max_buffered_bytes",
        ),
        Row(
            f"Peak memory for a {long} line",
            peak[long] / megabytes,
            at_most=4,
            note="over the line",
        ),
    ]


def _decode(data: bytes) -> None:
    decoder = tc.Decoder()
    while True:
        try:
            decoder.feed(data)
            return
        except tc.JSONDecodeError:
            data = b""


async def damage(rounds: int, megabytes: int, lines: int) -> list[Row]:
    """Input that needs mending, beside the same amount that does not."""
    line = b'{"type":"user","message":{"content":"%b"}}\n'
    escapes = b"\\u00e9\\\\\\ud83d\\ude00" * 50_000 * megabytes
    broken, few, many = b'{"type":"user","message":\n', f"{lines // 10:,}", f"{lines:,}"
    inputs = {
        "clean": line % escapes,
        "lone": line % (escapes + b"\\ud83d"),
        few: broken * (lines // 10),
        many: broken * lines,
    }

    async def measure(data: bytes) -> float:
        with cpu_time() as watch:
            _decode(data)
        return watch.seconds

    cpu = await interleave({name: partial(measure, data) for name, data in inputs.items()}, rounds)
    tracemalloc.start()
    _decode(inputs["lone"])
    peak = tracemalloc.get_traced_memory()[1] / len(inputs["lone"])
    tracemalloc.stop()
    name = f"a {megabytes} MB line of escapes with a lone surrogate"
    return [
        ratio(f"CPU for {name}, over none", cpu, of="lone", to="clean", at_most=10),
        Row(f"Peak memory for {name}", peak, at_most=6, note="over the line"),
        ratio(f"CPU for {many} broken lines over {few}", cpu, of=many, to=few, at_most=13),
    ]


if __name__ == "__main__":
    trio.run(_sample, sys.argv[1], sys.argv[2], sys.argv[3])
