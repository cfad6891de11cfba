"""One turn from the inside: how it is stopped, and what it comes to."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from ..._callbacks.tools import read_only_tools
from ..._errors import ClaudeError, SessionClosedError
from ..._protocol.control.requests import INTERRUPT
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ABORTED, ResultMessage
from ..._protocol.state import End
from ..._waiting import set_within
from ...events import Event, Translator
from ...events._activity import ToolTracker
from ..connection import Connection
from ..routing.idle import Silence
from ..routing.router import OpenTurn

# A CLI that an outside signal interrupted exits within its own timeouts, of up to 2 s.
_EXIT_AFTER_SIGNAL = 3.0
# The CLI takes a prompt in before it looks at the interrupt behind it: 30 MB took it 4 s.
_SECONDS_PER_PROMPT_BYTE = 0.5e-6
_SMALL_PROMPT = 1_000_000
_LAST_SAVE = 0.4


class ActiveTurn:
    """`free` lets the next turn start. `sent` is the size of the prompt's line."""

    def __init__(
        self, connection: Connection, turn: OpenTurn, free: Callable[[], None] | None, sent: int
    ) -> None:
        self.prompt, self.mailbox, self.ended = turn.prompt, turn.mailbox, turn.ended
        self.outcome: ResultMessage | ClaudeError | None = None
        self._connection = connection
        self._free = free
        self._held = connection.dispatcher.held = dict[str, float]()
        self._model = connection.state.model or connection.options.model or "claude"
        self._allowance = max(sent - _SMALL_PROMPT, 0) * _SECONDS_PER_PROMPT_BYTE
        if connection.silence and (seconds := connection.options.idle_timeout):
            connection.nursery.start_soon(self._stop_when_idle, connection.silence, seconds)

    async def stop(self) -> None:
        """Interrupt the turn and wait for its end. A CLI that does not comply is ended."""
        if self.ended.is_set():
            return
        # The CLI reads its input in order, so no later prompt needs to wait for the reply.
        self._connection.requests.tell(INTERRUPT)
        limit = self._connection.options.interrupt_timeout + self._allowance
        if not await set_within(self.ended, limit):
            error = SessionClosedError(
                f"The session was closed because the CLI ignored an interrupt for {limit:g} s "
                "(Options.interrupt_timeout). Open another; Options.resume continues it."
            )
            self._connection.ending.begin(End.UNRESPONSIVE, error)

    @trio.lowlevel.enable_ki_protection
    async def abandon(self) -> None:
        self.mailbox.take_all()
        # Shielded, so that the next turn cannot start while this one is still running.
        with trio.CancelScope(shield=True):
            await self.stop()
            if self.prompt.result and self.outcome is None:
                with trio.move_on_after(_LAST_SAVE), suppress(ClaudeError):
                    await self._connection.release(self.prompt.result)

    async def _stop_when_idle(self, silence: Silence, seconds: float) -> None:
        dispatcher = self._connection.dispatcher

        def held_up() -> float:
            ours = dispatcher.busy or self.mailbox.room <= 0
            return trio.current_time() if ours else dispatcher.last_ended_at

        if await silence.lasts(seconds, self.ended, held_up):
            self._connection.state.time_out(seconds)
            await self.stop()

    async def conclude(self) -> ResultMessage | ClaudeError:
        """Wait for the result, or for the error that takes its place, and free the session."""
        # Always a checkpoint, so that a callback requested in the same read gets to fail first.
        await self.ended.wait()
        if self.outcome is None:
            self.outcome = await self._outcome()
            if self._free:
                self._free()
        return self.outcome

    async def _outcome(self) -> ResultMessage | ClaudeError:
        ending, result = self._connection.ending, self.prompt.result
        unexplained = (
            result and result.terminal_reason in ABORTED and not self.prompt.stopped_on_purpose
        )
        if unexplained:  # by a signal, so the CLI is about to exit
            await set_within(ending.begun, _EXIT_AFTER_SIGNAL)
        if self._connection.state.end is End.CALLBACK_FAILED:
            return await ending.error()
        if failure := self.prompt.error_for_result():
            return failure
        if result is None or (unexplained and ending.begun.is_set()):
            return await ending.error()
        try:
            await self._connection.release(result)
        except ClaudeError as error:
            return error
        return result

    @property
    def known_result(self) -> ResultMessage | None:
        """An answer counts as known only once the observers let it go."""
        result = self.prompt.result
        if result and not result.interrupted:
            held = any(observer.holds_back(result) for observer in self._connection.observers)
            return None if held else result
        return result

    async def result(self) -> ResultMessage:
        """The result, even one that is an error."""
        outcome = await self.conclude()
        return self._raise(outcome) if isinstance(outcome, ClaudeError) else outcome

    async def answer(self) -> ResultMessage:
        """The result, unless it is a failure."""
        result = await self.result()
        if failure := self.prompt.failure():
            raise failure
        return result

    def _raise(self, error: ClaudeError) -> NoReturn:
        self._connection.ending.report(error)

    def tracker(self) -> ToolTracker:
        return ToolTracker(read_only_tools(self._connection.options.python_tools), self._held)

    def translator(self) -> Translator:
        return Translator(
            id=f"resp_{self.prompt.id.replace('-', '')}",
            model=self._model,
            created_at=int(time.time()),
        )

    def translate(self, translator: Translator, item: Message | ClaudeError) -> list[Event]:
        """The events for a message, or for the outcome."""
        if isinstance(item, ClaudeError):
            return translator.fail(item)
        if type(item) is ResultMessage and (failure := self.prompt.failure()):
            return translator.fail(failure)
        return translator.feed(item)
