"""Steps that only `FakeCLI` can play: the ways in which a CLI misbehaves."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._script import Step


@dataclass(frozen=True)
class Hang(Step):
    """Write nothing more and answer nothing, interrupts included. A signal still ends it."""


@dataclass(frozen=True)
class Crash(Step):
    """Write `stderr` and exit with `code`. `Crash(0)` is a CLI that quietly exits early."""

    code: int = 1
    stderr: str = ""


@dataclass(frozen=True)
class IgnoreSignals(Step):
    """From now on, ignore SIGINT, SIGTERM and the end of stdin."""


@dataclass(frozen=True)
class StopReading(Step):
    """From now on, leave stdin unread."""


@dataclass(frozen=True)
class Dribble(Step):
    """From now on, write `size` bytes at a time, `delay` seconds apart."""

    size: int = 1
    delay: float = 0.0


@dataclass(frozen=True)
class Emit(Step):
    """Write bytes to stdout exactly as given, such as garbage, or a dict as one line of JSON."""

    data: bytes | Mapping[str, Any]


@dataclass(frozen=True)
class Flood(Step):
    """Write `count` text deltas of `size` characters, as fast as they are read."""

    count: float = math.inf
    size: int = 1000


@dataclass(frozen=True)
class Daemon(Step):
    """Leave a process behind, in a session of its own, that ignores SIGTERM and holds stdout.

    In memory this does nothing.
    """


@dataclass(frozen=True)
class ControlReply:
    """How a `FakeCLI` answers one kind of control request: late, repeatedly, or not at all."""

    response: Mapping[str, Any] | None = None
    error: str | None = None
    delay: float = 0.0
    times: int = 1


@dataclass(frozen=True)
class RecordedTurn(Step):
    """One turn of a capture: the lines before its result, the result, and unprompted ones after."""

    before: list[bytes]
    result: Mapping[str, Any] | None
    after: list[bytes]
    session_id: str | None
