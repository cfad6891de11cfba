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


async def growth(cli: str, deltas: Path, rounds: int) -> list[Row]:
    lines = deltas.read_bytes().count(b"\n")  # noqa: ASYNC240
    tenth = -(-100_000 // lines)
    orders = {
        "5 MB": ("line 5000000", "0"),
        "50 MB": ("line 50000000", "0"),
        "100,000": (f"file {tenth} {deltas}", "0"),
        "1,000,000": (f"file {10 * tenth} {deltas}", "0"),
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
        ratio("CPU for a 50 MB line over 5 MB", cpu, of="50 MB", to="5 MB", at_most=13),
        ratio(
            "CPU for 1,000,000 messages over 100,000", cpu, of="1,000,000", to="100,000", at_most=13
        ),
        Row(
            "Peak memory, 1,000,000 messages less 100,000",
            round(peak["1,000,000"] - peak["100,000"], 1),
            "MB",
            at_most=2,
            note=f"the longer stream adds {peak['1,000,000']:.1f} MB to an idle session",
        ),
        Row(
            "Peak memory with a stalled consumer",
            peak["stalled"] / limit,
            at_most=4,
            note=f"{peak['stalled']:.0f} MB over max_buffered_bytes",
        ),
        Row("Peak memory for a 50 MB line", peak["50 MB"] / 50, at_most=4, note="over the line"),
    ]


def _decode(data: bytes) -> None:
    decoder = tc.Decoder()
    while True:
        try:
            decoder.feed(data)
            return
        except tc.JSONDecodeError:
            data = b""


async def damage(rounds: int) -> list[Row]:
    """Input that needs mending, beside the same amount that does not."""
    line = b'{"type":"user","message":{"content":"%b"}}\n'
    escapes, broken = b"\\u00e9\\\\\\ud83d\\ude00" * 600_000, b'{"type":"user","message":\n'
    inputs = {
        "clean": line % escapes,
        "lone": line % (escapes + b"\\ud83d"),
        "5,000": broken * 5000,
        "50,000": broken * 50_000,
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
    name = "a 12 MB line of escapes with a lone surrogate"
    return [
        ratio(f"CPU for {name}, over none", cpu, of="lone", to="clean", at_most=10),
        Row(f"Peak memory for {name}", peak, at_most=6, note="over the line"),
        ratio("CPU for 50,000 broken lines over 5,000", cpu, of="50,000", to="5,000", at_most=13),
    ]


if __name__ == "__main__":
    trio.run(_sample, sys.argv[1], sys.argv[2], sys.argv[3])
