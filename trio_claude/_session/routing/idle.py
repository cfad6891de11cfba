"""`Options.idle_timeout`: an observer that knows how long the CLI has been silent."""

from __future__ import annotations

import math
from collections.abc import Callable

import trio

from ..._protocol.control.frames import ControlResponse, KeepAlive
from ..._protocol.decoding.lines import Frame
from ..._waiting import set_within
from ..seam.extension import Observer


class Silence(Observer):
    def __init__(self) -> None:
        self._heard_at = -math.inf

    def saw(self, data: bytes, frames: list[Frame]) -> None:
        # These two say nothing of the turn's progress.
        if not all(isinstance(frame, KeepAlive | ControlResponse) for frame in frames):
            self._heard_at = trio.current_time()

    async def lasts(self, seconds: float, ended: trio.Event, ours: Callable[[], float]) -> bool:
        """Wait for `seconds` of silence, or return false once the turn has `ended`.

        `ours` gives the latest time at which it was this program that held the CLI up.
        """
        began = trio.current_time()
        while (left := max(began, self._heard_at, ours()) + seconds - trio.current_time()) > 0:
            if await set_within(ended, left):
                return False
        return not ended.is_set()
