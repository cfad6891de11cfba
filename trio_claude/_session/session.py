"""`Session`: a conversation with one running CLI."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import TracebackType
from typing import Any, NamedTuple

import trio

from .._errors import OptionsError, SessionClosedError
from .._options.options import Options
from .._protocol.control.prompts import PromptInput
from .._protocol.control.replies import ServerInfo
from .._protocol.control.requests import INTERRUPT, Request
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import Message
from .._protocol.messages.result import ResultMessage
from .._protocol.state import CLOSED, End, Prompt, State
from .controls import Controls
from .ending import Ending
from .routing.requests import Requests
from .turns.active import ActiveTurn
from .turns.prompter import Prompter
from .turns.shared import History, SharedTurn
from .turns.turn import Turn


class About(NamedTuple):
    """What does not change while a session is open."""

    options: Options
    pid: Callable[[], int]
    server_info: ServerInfo
    own_servers: Sequence[str]


class Session(Controls, trio.abc.AsyncResource):
    """A conversation with one running CLI, from `open_session`, `connect` or a `Pool`.

    Any number of tasks may share it.
    """

    def __init__(
        self, about: About, state: State, ending: Ending, requests: Requests, prompter: Prompter
    ) -> None:
        self._about = about
        self._options, self._own_servers = about.options, about.own_servers
        self._state = state
        self._ending = ending
        self._requests = requests
        self._prompter = prompter
        self._unclaimed = prompter.unclaimed()
        self._handed_over = False

    @property
    def pid(self) -> int:
        """The CLI's process id. Continuing a deferred turn starts another CLI."""
        return self._about.pid()

    @property
    def session_id(self) -> str | None:
        """The latest id seen, for `Options.resume`. There is none before the first prompt."""
        return self._state.session_id

    @property
    def total_cost_usd(self) -> float:
        """The conversation's cost as of the latest result, or 0 before the first."""
        return self._state.total_cost_usd or 0.0

    @property
    def server_info(self) -> ServerInfo:
        """The CLI's version, commands, models and account."""
        return self._about.server_info

    @property
    def deferred(self) -> ToolUseBlock | None:
        """The call that waits for `continue_turn`, from this session or the one that it resumes."""
        return self._prompter.deferred

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def turn(
        self, prompt: PromptInput, *, expand: bool = False, rewind_on_failure: bool = False
    ) -> AsyncIterator[Turn]:
        """Send a prompt, once earlier ones have ended, and yield the `Turn` that answers it.

        Leaving the block before the result, by cancellation or otherwise, interrupts the agent
        and waits at most `Options.interrupt_timeout` for it to stop. `/commands` and `@path`
        in the prompt act only with `expand`.

        With `rewind_on_failure`, what the file tools changed is restored if the turn fails or is
        interrupted, or the block raises; what Bash changed is not. That takes at most 20 s, or
        raises `RewindError`. It needs `Options.enable_file_checkpointing`.
        """
        self._prompter.refuse_deadlock("start a turn")
        new = Prompt.new(prompt, expand=expand, rewind_on_failure=rewind_on_failure)
        async with self._turn(new) as active:
            yield Turn(active)

    async def start_turn(
        self, nursery: trio.Nursery, prompt: PromptInput, *, expand: bool = False
    ) -> SharedTurn:
        """Send a prompt, once earlier ones have ended, and run its turn as a task of `nursery`.

        Cancelling that nursery interrupts the turn. Its failure goes to its readers, never to the
        nursery. If this call is cancelled, no turn is left running.
        """
        self._prompter.refuse_deadlock("start a turn")
        return await self._share(nursery, Prompt.new(prompt, expand=expand))

    async def start_continued_turn(self, nursery: trio.Nursery) -> SharedTurn:
        """Run the rest of a turn whose tool call was deferred, as a task of `nursery`.

        It is to `continue_turn` as `start_turn` is to `turn`.
        """
        self._prompter.refuse_deadlock("continue a turn")
        return await self._share(nursery, Prompt.continuation())

    async def _share(self, nursery: trio.Nursery, prompt: Prompt) -> SharedTurn:
        @trio.lowlevel.enable_ki_protection
        async def run(task_status: trio.TaskStatus[SharedTurn]) -> None:
            async with self._turn(prompt) as active:
                history = History(active)
                task_status.started(SharedTurn(history))
                await history.record()

        turn: SharedTurn = await nursery.start(run, name="trio_claude shared turn")
        return turn

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def continue_turn(self, *, rewind_on_failure: bool = False) -> AsyncIterator[Turn]:
        """Yield the rest of a turn whose tool call was deferred, here or in the session resumed.

        The hook is asked again once this is entered; cancelled before that, the call stays
        deferred. It must come before any prompt, and raises `RuntimeError` if nothing is deferred.
        Leaving early and `rewind_on_failure` are as in `turn`, but edits that an earlier session
        made stay.
        """
        self._prompter.refuse_deadlock("continue a turn")
        async with self._turn(Prompt.continuation(rewind_on_failure=rewind_on_failure)) as active:
            yield Turn(active)

    def _turn(self, prompt: Prompt) -> AbstractAsyncContextManager[ActiveTurn]:
        if prompt.rewind_on_failure and not self._options.enable_file_checkpointing:
            raise OptionsError("rewind_on_failure needs Options(enable_file_checkpointing=True).")
        self._check_not_handed_over()
        return self._prompter.turn(prompt)

    async def ask(
        self, prompt: PromptInput, *, expand: bool = False, rewind_on_failure: bool = False
    ) -> ResultMessage:
        """Run one turn and return its result, or raise `TurnFailedError`.

        Cancelling this interrupts the agent, and leaves the session ready for the next turn.
        """
        async with self.turn(prompt, expand=expand, rewind_on_failure=rewind_on_failure) as turn:
            return await turn.wait()

    async def send(
        self, prompt: PromptInput | AsyncIterable[PromptInput], *, expand: bool = False
    ) -> str | None:
        """Write a prompt, or each that an async iterable yields, without waiting for an answer.

        The output goes to `messages`. During a turn, the prompt joins that turn after its next
        tool call. If this is cancelled the prompt may still be delivered, but never half of it.
        Returns the id of the prompt, or of the last one, for `withdraw`.
        """
        if not isinstance(prompt, AsyncIterable):
            return await self._send(Prompt.new(prompt, expand=expand))
        prompt_id = None
        async for each in prompt:
            prompt_id = await self.send(each, expand=expand)
        return prompt_id

    async def add_context(self, content: PromptInput) -> None:
        """Add to the conversation without starting a turn. The model sees it with the next one.

        It waits in the CLI's queue like a prompt, so an interrupt can drop it from there.
        """
        await self._send(Prompt.new(content, quiet=True))

    async def _send(self, prompt: Prompt) -> str:
        self._check_not_handed_over()
        await self._prompter.send(prompt)
        return prompt.id

    def messages(self) -> AsyncIterator[Message]:
        """Iterate over every message that belongs to no turn, until the session is closed.

        A crash is raised after the messages before it. A cancelled read loses nothing, and
        another call carries on where the last left off.
        """
        return self._unclaimed.start()

    async def interrupt(self) -> None:
        """End the running turn and every prompt already written. Harmless when idle.

        Returns when the CLI has acknowledged it. A cancelled call may still take effect.
        """
        await self._prompter.settle()
        await self._request(INTERRUPT)

    async def wait_idle(self) -> None:
        """Wait until every prompt has ended, and background subagents and their follow-up too.

        Background Bash commands are not waited for. Cancelling this stops only the waiting.
        """
        self._prompter.refuse_deadlock("wait until the agent is idle")
        await trio.lowlevel.checkpoint()
        self._check_not_handed_over()
        await self._prompter.wait_idle()

    async def aclose(self) -> None:
        """End the CLI and everything it started, and raise a crash that no call has reported.

        This waits, at most 4 s, even if it is cancelled. Calling it again does nothing.
        """
        await self._close()
        await trio.lowlevel.checkpoint()
        if crash := self._state.unreported():
            self._ending.report(crash)

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Neither an unreported crash nor a Cancelled may replace the block's own exception.
        await (self.aclose() if exc_value is None else self._close())

    @trio.lowlevel.enable_ki_protection
    async def _close(self) -> None:
        if self._handed_over:
            return
        self._ending.stop(End.CLOSED)
        if not self._prompter.in_callback():  # which would wait for itself
            with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
                await self._ending.finished.wait()

    async def _request(self, request: Request) -> dict[str, Any]:
        self._check_not_handed_over()
        limit = self._options.control_timeout
        return await self._requests.ask(request, limit, "Options.control_timeout")

    def _check_not_handed_over(self) -> None:
        if self._handed_over:
            raise SessionClosedError(CLOSED)

    def _hand_over(self) -> Session:
        state, self._state, self._handed_over = self._state, self._state.snapshot(), True
        self._unclaimed.close()
        return Session(self._about, state, self._ending, self._requests, self._prompter)


def hand_over(session: Session) -> Session:
    """Close this `Session`, which must be at rest, and return a new one for the same CLI."""
    return session._hand_over()  # noqa: SLF001 (its own module)
