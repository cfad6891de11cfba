"""The three moments of a session's end, for tasks to wait on. `State` knows how it ended."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from .._callbacks.caller import caller_of
from .._errors import ClaudeError
from .._protocol.state import End, State


class Ending:
    def __init__(self, state: State, nursery: trio.Nursery, finished: trio.Event) -> None:
        self.stopping = trio.Event()
        self.reaped = trio.Event()  # and so every prompt has ended
        self.finished = finished  # no task is left
        self.on_stop: list[Callable[[], None]] = []
        self._state = state
        self._nursery = nursery

    def stop(self, how: End, cause: BaseException | None = None) -> None:
        """Start ending the session, without waiting."""
        self._state.stop(how, cause)
        if not self.stopping.is_set():
            self.stopping.set()
            while self.on_stop:  # emptied, so that the parts are freed without the collector
                self.on_stop.pop(0)()

    def fail(self, error: BaseException) -> None:
        """A callback or an extension has raised. That comes out of the session's nursery."""
        self.stop(End.CALLBACK_FAILED, error)
        with suppress(RuntimeError):  # the nursery has closed, so only our caller is left to tell
            return self._nursery.start_soon(_raise, error)
        raise error

    def fault(self) -> ClaudeError | None:
        """What outranks every result, after `fail`."""
        return self._state.error() if self._state.end is End.CALLBACK_FAILED else None

    async def check_open(self) -> None:
        """Raise if cancelled, or if the session is over. Otherwise this does not yield."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.stopping.is_set():
            await self.raise_error()

    async def error(self) -> ClaudeError:
        """The error for a call that the end has cut short, once the CLI is reaped."""
        await self.reaped.wait()
        # A callback's error must first cancel the caller's block, or it would come out in a
        # group with this one.
        if self._state.end is End.CALLBACK_FAILED:
            await self.finished.wait()
        await trio.lowlevel.checkpoint_if_cancelled()  # Cancelled wins over what it caused
        return self._state.error()

    async def raise_error(self) -> NoReturn:
        self.report(await self.error())

    def report(self, error: ClaudeError) -> NoReturn:
        """Raise a copy, since several tasks may be told."""
        caller_of().once_told(partial(self._state.report, error))
        raise copy.copy(error) from error.__cause__


async def _raise(error: BaseException) -> NoReturn:
    raise error
