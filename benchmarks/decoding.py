"""Bytes in memory to typed messages, in the 64 KiB chunks that a pipe gives."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from claude_agent_sdk._internal.message_parser import parse_message
from claude_agent_sdk._internal.transport.subprocess_cli import _LineFramer, _parse_stdout_line

from trio_claude import Decoder

from .clients import require_same
from .measure import Row, cpu_time, interleave, ratio

CHUNK = 64 * 1024
TARGETS = {"deltas": 6, "agent": 4.5, "large": 3.5}

_SAMPLE_BYTES = 4_000_000
_scan = msgspec.json.Decoder(msgspec.Raw).decode_lines


def ours(chunks: Iterable[bytes]) -> Iterator[list[Any]]:
    decoder = Decoder()
    yield from map(decoder.feed, chunks)
    yield decoder.close()


def _official(chunks: Iterable[bytes]) -> Iterator[list[Any]]:
    """The SDK's own steps between its pipe and its messages, without its I/O."""
    to_text, framer = codecs.getincrementaldecoder("utf-8")().decode, _LineFramer()
    for chunk in chunks:
        frames = filter(None, map(_parse_stdout_line, framer.push(to_text(chunk))))
        yield list(filter(None, map(parse_message, frames)))


async def _timed(decode: Callable[[], Iterable[object]], times: int) -> float:
    with cpu_time() as watch:
        for _ in range(times):
            for _ in decode():
                pass
    return watch.seconds / times


async def decoding(name: str, path: Path, rounds: int) -> Row:
    data = path.read_bytes().rstrip() + b"\n"  # noqa: ASYNC240
    chunks = [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]
    messages, theirs = ([m for batch in side(chunks) for m in batch] for side in (ours, _official))
    require_same(messages, theirs)
    count = len(messages)
    del messages, theirs
    only_json = b"\n".join(line for line in data.split(b"\n") if line.startswith(b"{"))
    sides: dict[str, Callable[[], Iterable[object]]] = {
        "ours": lambda: ours(chunks),
        "sdk": lambda: _official(chunks),
        "limit": lambda: [_scan(only_json)],  # checks the syntax, and builds nothing
    }
    times = max(1, _SAMPLE_BYTES // len(data))
    samples = await interleave({s: partial(_timed, f, times) for s, f in sides.items()}, rounds)
    per = (1e6 / count, "µs a message") if len(data) < 100_000 * count else (1000, "ms")
    return ratio(f"Decode, {name}", samples, at_least=TARGETS.get(name), per=per)
