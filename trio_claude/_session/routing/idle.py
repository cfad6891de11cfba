"""`Options.idle_timeout`: stops a turn in which the CLI has been silent for too long."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable

import trio

from ..._callbacks.dispatcher import Dispatcher
from ..._protocol.control.frames import ControlResponse, KeepAlive
from ..._protocol.decoding.lines import Frame
from ..._protocol.state import State
from ..._waiting import set_within
from .mailbox import TurnMailbox


class IdleTimer:
    def __init__(
        self, seconds: float | None, nursery: trio.Nursery, state: State, dispatcher: Dispatcher
    ) -> None:
        self.seconds = seconds or 0.0
        self._nursery = nursery
        self._state = state
        self._dispatcher = dispatcher
        self._heard_at = -math.inf

    def hear(self, frames: list[Frame]) -> None:
        # These two say nothing of the turn's progress.
        if not all(isinstance(frame, KeepAlive | ControlResponse) for frame in frames):
            self._heard_at = trio.current_time()

    def watch(self, turn: TurnMailbox, stop: Callable[[], Awaitable[None]]) -> None:
        if self.seconds:
            self._nursery.start_soon(self._watch, turn, stop)

    async def _watch(self, turn: TurnMailbox, stop: Callable[[], Awaitable[None]]) -> None:
        began = trio.current_time()
        while not turn.ended.is_set():
            now = trio.current_time()
            # While this program holds the CLI up, the silence is not the CLI's.
            is_ours = self._dispatcher.busy or turn.room <= 0
            ours = now if is_ours else self._dispatcher.last_ended_at
            if (left := max(began, self._heard_at, ours) + self.seconds - now) <= 0:
                self._state.time_out(self.seconds)
                return await stop()
            await set_within(turn.ended, left)
