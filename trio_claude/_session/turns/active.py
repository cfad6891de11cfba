"""One turn from the inside: how it is stopped, and what it comes to."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Mapping

import trio

from ..._callbacks.tools import read_only_tools
from ..._errors import ClaudeError, SessionClosedError
from ..._options.options import Options
from ..._protocol.control.requests import INTERRUPT
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ABORTED, ResultMessage
from ..._protocol.state import End, State
from ..._waiting import set_within
from ...events import Event, Translator
from ...events._activity import ToolTracker
from ..ending import Ending
from ..routing.mailbox import TurnMailbox
from ..routing.requests import Requests
from ..seam.runner import ExtensionRunner

# A CLI that an outside signal interrupted exits within its own timeouts, of up to 2 s.
_EXIT_AFTER_SIGNAL = 3.0
# The CLI takes a prompt in before it looks at the interrupt behind it: 30 MB took it 4 s.
_SECONDS_PER_PROMPT_BYTE = 0.5e-6
_SMALL_PROMPT = 1_000_000
_LAST_HOLD = 0.4  # how long a turn that nobody reads waits for the extensions, such as a store


class ActiveTurn:
    """`free` lets the next turn start. `sent` is the size of the prompt's line."""

    def __init__(
        self,
        mailbox: TurnMailbox,
        options: Options,
        state: State,
        ending: Ending,
        requests: Requests,
        extensions: ExtensionRunner,
        *,
        guard_times: Mapping[str, float],
        free: Callable[[], None] | None,
        sent: int,
    ) -> None:
        self.prompt, self.mailbox, self.ended = mailbox.prompt, mailbox, mailbox.ended
        self.outcome: ResultMessage | ClaudeError | None = None
        self._options = options
        self._ending = ending
        self._requests = requests
        self._extensions = extensions
        self._guard_times = guard_times
        self._free = free
        self._id = str(uuid.uuid4()) if self.prompt.is_continuation else self.prompt.id
        self._model = state.model or options.model or "claude"
        self._allowance = max(sent - _SMALL_PROMPT, 0) * _SECONDS_PER_PROMPT_BYTE
        self._withheld: ClaudeError | None = None  # an extension's, in place of the result

    async def stop(self) -> None:
        """Interrupt the turn and wait for its end. A CLI that does not comply is ended."""
        if self.ended.is_set():
            return
        # The CLI reads its input in order, so no later prompt needs to wait for the reply.
        self._requests.tell(INTERRUPT)
        limit = self._options.interrupt_timeout + self._allowance
        if not await set_within(self.ended, limit):
            error = SessionClosedError(
                f"The session was closed because the CLI ignored an interrupt for {limit:g} s "
                "(Options.interrupt_timeout). Open another; Options.resume continues it."
            )
            self._ending.stop(End.UNRESPONSIVE, error)

    @trio.lowlevel.enable_ki_protection
    async def abandon(self) -> None:
        self.mailbox.take_all()
        if self.outcome is None:
            # Shielded, so that the next turn cannot start while this one is still running.
            with trio.CancelScope(shield=True):
                await self.stop()
                with trio.move_on_after(_LAST_HOLD):
                    await self._released()

    async def _released(self) -> None:
        if self.prompt.result and not self._withheld:
            self._withheld = await self._extensions.released(self.prompt.result) or self._withheld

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
        ending, result = self._ending, self.prompt.result
        unexplained = (
            result and result.terminal_reason in ABORTED and not self.prompt.stopped_on_purpose
        )
        if unexplained:  # by a signal, so the CLI is about to exit
            await set_within(ending.stopping, _EXIT_AFTER_SIGNAL)
        if ending.fault():
            return await ending.error()
        if failure := self.prompt.error_for_result():
            return failure
        if result is None or (unexplained and ending.stopping.is_set()):
            return await ending.error()
        await self._released()
        return self._withheld or result

    @property
    def known_result(self) -> ResultMessage | None:
        """An answer counts as known only once the extensions let it go."""
        result = self.prompt.result
        is_held = result and (self._withheld or self._extensions.is_holding(result))
        return None if result and is_held and not result.interrupted else result

    async def result(self) -> ResultMessage:
        """The result, even one that is an error."""
        outcome = await self.conclude()
        return self._ending.report(outcome) if isinstance(outcome, ClaudeError) else outcome

    async def answer(self) -> ResultMessage:
        """The result, unless it is a failure."""
        result = await self.result()
        if failure := self.prompt.failure():
            raise failure
        return result

    def tracker(self) -> ToolTracker:
        return ToolTracker(read_only_tools(self._options.python_tools), self._guard_times)

    def translator(self) -> Translator:
        return Translator(
            id=f"resp_{self._id.replace('-', '')}",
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
