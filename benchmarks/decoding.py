"""Bytes in memory to typed messages, in the 64 KiB chunks that a pipe gives."""

from __future__ import annotations

import codecs
import io
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from claude_agent_sdk._internal.message_parser import parse_message
from claude_agent_sdk._internal.transport.subprocess_cli import _LineFramer, _parse_stdout_line

import trio_claude
from trio_claude._protocol.decoding.lines import UNREADABLE, decode_known

from .clients import require_same
from .measure import Row, cpu_time, interleave, ratio

CHUNK = 64 * 1024

_SAMPLE_BYTES = 4_000_000
_NEWLINE = ord("\n")


def ours(chunks: Iterable[bytes], package: Any = trio_claude) -> Iterator[list[Any]]:
    decoder = package.Decoder()
    yield from map(decoder.feed, chunks)
    yield decoder.close()


def _official(chunks: Iterable[bytes]) -> Iterator[list[Any]]:
    """The SDK's own steps between its pipe and its messages, without its I/O."""
    to_text, framer = codecs.getincrementaldecoder("utf-8")().decode, _LineFramer()
    for chunk in chunks:
        frames = filter(None, map(_parse_stdout_line, framer.push(to_text(chunk))))
        yield list(filter(None, map(parse_message, frames)))


def only_msgspec(chunks: Iterable[bytes]) -> Iterator[list[Any]]:
    """The limit: bare line splitting and msgspec's typed pass. It skips the lines that fail."""
    pieces: list[bytes] = []  # of a line that spans chunks, so that each is copied once
    for chunk in chunks:
        if _NEWLINE not in chunk:
            pieces.append(chunk)
            continue
        lines = io.BytesIO(chunk).readlines()  # quicker than bytes.split or splitlines
        lines[0] = b"".join([*pieces, lines[0]])
        pieces = [] if chunk[-1] == _NEWLINE else [lines.pop()]
        frames: list[Any] = []
        unread = map(decode_known, lines)
        while True:
            try:
                frames.extend(unread)
                break
            except UNREADABLE:
                continue
        yield frames


def chunks_of(path: Path) -> list[bytes]:
    data = path.read_bytes().rstrip() + b"\n"
    return [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]


def sampler(
    decode: Callable[[], Iterable[object]], chunks: list[bytes]
) -> Callable[[], Awaitable[float]]:
    times = max(1, _SAMPLE_BYTES // sum(map(len, chunks)))

    async def sample() -> float:
        with cpu_time() as watch:
            for _ in range(times):
                for _ in decode():
                    pass
        return watch.seconds / times

    return sample


async def decoding(name: str, path: Path, rounds: int) -> Row:
    chunks = chunks_of(path)
    messages, theirs = ([m for batch in side(chunks) for m in batch] for side in (ours, _official))
    require_same(messages, theirs)
    count = len(messages)
    del messages, theirs
    sides: dict[str, Callable[[], Iterable[object]]] = {
        "ours": lambda: ours(chunks),
        "sdk": lambda: _official(chunks),
        "limit": lambda: only_msgspec(chunks),
    }
    samples = await interleave({s: sampler(f, chunks) for s, f in sides.items()}, rounds)
    per = (1e6 / count, "µs a message") if sum(map(len, chunks)) < 100_000 * count else (1000, "ms")
    return ratio(f"Decode, {name}", samples, share=0.85, per=per)
