"""`Session`: a conversation with one running CLI."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from types import TracebackType
from typing import NoReturn, Self

import trio

from .._callbacks.caller import caller_of
from .._extensions.undo import Undo
from .._protocol.control.prompts import PromptInput, new_prompt
from .._protocol.control.replies import ServerInfo
from .._protocol.control.requests import INTERRUPT
from .._protocol.messages.conversation import Message
from .._protocol.messages.result import ResultMessage
from .._protocol.state import End
from .connection import Connection
from .controls import Controls
from .turns.active import ActiveTurn
from .turns.queue import TurnQueue
from .turns.shared import History, SharedTurn
from .turns.turn import Turn


class Session(Controls, trio.abc.AsyncResource):
    """A conversation with one running CLI, from `open_session`, `connect` or a `Pool`.

    Any number of tasks may share it.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._state = connection.state
        self._router = connection.router
        self._ending = connection.ending
        self._queue = TurnQueue()

    @property
    def pid(self) -> int:
        """The CLI's process id."""
        return self._connection.child.pid or 0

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
        return self._connection.server_info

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
        self._refuse_deadlock("start a turn")
        undo = Undo(self._connection) if rewind_on_failure else None
        async with self._active(*new_prompt(prompt, expand=expand), undo) as active:
            yield Turn(active)

    async def start_turn(
        self, nursery: trio.Nursery, prompt: PromptInput, *, expand: bool = False
    ) -> SharedTurn:
        """Send a prompt, once earlier ones have ended, and run its turn as a task of `nursery`.

        Cancelling that nursery interrupts the turn. Its failure goes to its readers, never to the
        nursery. If this call is cancelled, no turn is left running.
        """

        @trio.lowlevel.enable_ki_protection
        async def run(task_status: trio.TaskStatus[SharedTurn]) -> None:
            async with self._active(*new_prompt(prompt, expand=expand)) as active:
                history = History(active)
                task_status.started(SharedTurn(history))
                await history.record()

        self._refuse_deadlock("start a turn")
        turn: SharedTurn = await nursery.start(run, name="trio_claude shared turn")
        return turn

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def continue_turn(self) -> AsyncIterator[Turn]:
        """Yield the rest of a turn whose tool call was deferred, in a session that resumes it.

        The hook is asked again once this is entered. It must come before any prompt, and raises
        `RuntimeError` if nothing is deferred. Leaving early interrupts it, as with `turn`.
        """
        self._refuse_deadlock("continue a turn")
        async with self._active("", b"") as active:
            yield Turn(active)

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def _active(
        self, prompt_id: str, line: bytes, undo: Undo | None = None
    ) -> AsyncIterator[ActiveTurn]:
        """A turn for that line, or with none, the one that the CLI is continuing."""
        leave_queue = await self._queue.enter()
        try:
            if line:
                self._router.pass_over_continued()
                await self._router.wait_until_free()
            await self._ending.check_open()
            turn = (
                self._router.open_turn(prompt_id, line) if line else self._router.take_continued()
            )
            if turn is None:
                raise RuntimeError(
                    "There is no deferred turn to continue. Open a session with resume set to the "
                    "session_id of a result that has `deferred`, and call this before any prompt."
                )
            if line:
                self._connection.actor.outbox.write(line)
            # The next turn may not start while this one's edits may still be undone.
            active = ActiveTurn(self._connection, turn, None if undo else leave_queue, len(line))
            with self._router.watched_by(undo):
                raised = None
                try:
                    yield active
                except BaseException as error:
                    raised = error
                    raise
                finally:
                    await active.abandon()
                    if undo:
                        await undo.unless_answered(turn.prompt, raised)
        finally:
            leave_queue()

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
            return await self._write(prompt, expand=expand, quiet=False)
        prompt_id = None
        async for each in prompt:
            prompt_id = await self.send(each, expand=expand)
        return prompt_id

    async def add_context(self, content: PromptInput) -> None:
        """Add to the conversation without starting a turn. The model sees it with the next one.

        It waits in the CLI's queue like a prompt, so an interrupt can drop it from there.
        """
        await self._write(content, expand=False, quiet=True)

    async def _write(self, prompt: PromptInput, *, expand: bool, quiet: bool) -> str:
        prompt_id, line = new_prompt(prompt, expand=expand, quiet=quiet)
        await self._ending.check_open()
        if not quiet:
            self._router.pass_over_continued()
        self._router.send(prompt_id, line, quiet=quiet)
        outgoing = self._connection.actor.outbox.write(line)
        await outgoing.settled.wait()
        if not outgoing.written:
            await self._ending.raise_error()
        return prompt_id

    def messages(self) -> AsyncIterator[Message]:
        """Iterate over every message that belongs to no turn, until the session is closed.

        A crash is raised after the messages before it. A cancelled read loses nothing, and
        another call carries on where the last left off.
        """
        self._router.duplex = True
        self._router.pass_over_continued()
        return _Unclaimed(self._connection)

    async def interrupt(self) -> None:
        """End the running turn and every prompt already written. Harmless when idle.

        Returns when the CLI has acknowledged it. A cancelled call may still take effect.
        """
        await self._request(INTERRUPT)

    async def wait_idle(self) -> None:
        """Wait until every prompt has ended, and background subagents and their follow-up too.

        Background Bash commands are not waited for. Cancelling this stops only the waiting.
        """
        self._refuse_deadlock("wait until the agent is idle")
        await trio.lowlevel.checkpoint()
        self._router.pass_over_continued()
        await self._router.wait_idle()
        await self._ending.check_open()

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
        self._ending.begin(End.CLOSED)
        if not self._connection.dispatcher.in_callback():  # which would wait for itself
            with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
                await self._ending.finished.wait()

    def _refuse_deadlock(self, action: str) -> None:
        if self._connection.dispatcher.in_callback():
            raise RuntimeError(
                f"A callback cannot {action}: the CLI is waiting for the callback. "
                "Use send(), or open another session."
            )
        if self._queue.holder is caller_of().identity:
            raise RuntimeError(
                f"This task cannot {action} while its own turn is unfinished. "
                "Read that turn to its result or leave its block first; send() steers it."
            )


def cut_off(session: Session, connection: Connection) -> None:
    """Close this handle, but not the CLI behind it."""
    Session.__init__(session, connection.closed_copy())
    connection.router.start_afresh()


class _Unclaimed:
    def __init__(self, connection: Connection) -> None:
        self._mailbox = connection.router.unclaimed
        self._release = connection.release
        self._state = connection.state
        self._ending = connection.ending

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        message = await self._mailbox.receive(self._at_end)
        if type(message) is ResultMessage:
            try:
                await self._release(message)
            except trio.Cancelled:
                self._mailbox.put_back(message)
                raise
        return message

    async def _at_end(self) -> NoReturn:
        if self._state.failed:
            await self._ending.raise_error()
        raise StopAsyncIteration
