"""`Session`: a conversation with one running CLI."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from types import TracebackType
from typing import NoReturn, Self

import trio

from .._errors import SessionClosedError
from .._protocol.control import PromptInput, prompt_line
from .._protocol.messages import Message
from .._protocol.replies import ServerInfo
from .._protocol.requests import INTERRUPT
from .._protocol.result import ResultMessage
from .connection import Connection
from .controls import Controls
from .ending import closed
from .router import Exchange
from .turn import Turn


class Session(Controls, trio.abc.AsyncResource):
    """A conversation with one running CLI, from `open_session`, `connect` or a `Pool`.

    Any number of tasks may share it.
    """

    def __init__(self, connection: Connection, server_info: ServerInfo) -> None:
        self._connection = connection
        self._router = connection.router
        self._server_info = server_info
        # Not a Lock: whichever task reads a turn's result frees the session.
        self._floor = trio.Semaphore(1)
        self._speaker: tuple[trio.lowlevel.Task, str] | None = None

    @property
    def pid(self) -> int:
        """The CLI's process id."""
        return self._connection.child.pid or 0

    @property
    def session_id(self) -> str | None:
        """The latest id seen, for `Options.resume`. There is none before the first prompt."""
        return self._router.session_id

    @property
    def total_cost_usd(self) -> float:
        """The conversation's cost as of the latest result, or 0 before the first."""
        return self._router.total_cost_usd or 0.0

    @property
    def server_info(self) -> ServerInfo:
        """The CLI's version, commands, models and account."""
        return self._server_info

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def turn(self, prompt: PromptInput, *, expand: bool = False) -> AsyncIterator[Turn]:
        """Send a prompt, once earlier ones have ended, and yield the `Turn` that answers it.

        Leaving the block before the result, by cancellation or otherwise, interrupts the agent
        and waits at most `Options.interrupt_timeout` for it to stop. `/commands` and `@path`
        in the prompt act only with `expand`.
        """
        prompt_id = str(uuid.uuid4())
        line = prompt_line(prompt_id, prompt, expand=expand)
        self._refuse_deadlock("start a turn")
        await self._floor.acquire()
        self._speaker = trio.lowlevel.current_task(), prompt_id
        try:
            await self._router.wait_until_free()
            await self._connection.check_open()
            exchange = self._router.open_turn(prompt_id)
            self._connection.write(line)
            try:
                yield Turn(self._connection, exchange, lambda: self._free(prompt_id))
            finally:
                await self._abandon(exchange)
        finally:
            self._free(prompt_id)

    async def ask(self, prompt: PromptInput, *, expand: bool = False) -> ResultMessage:
        """Run one turn and return its result, or raise `TurnFailedError`.

        Cancelling this interrupts the agent, and leaves the session ready for the next turn.
        """
        async with self.turn(prompt, expand=expand) as turn:
            return await turn.wait()

    async def send(
        self, prompt: PromptInput | AsyncIterable[PromptInput], *, expand: bool = False
    ) -> None:
        """Write a prompt, or each that an async iterable yields, without waiting for an answer.

        The output goes to `messages`. During a turn, the prompt joins that turn after its next
        tool call. If this is cancelled the prompt may still be delivered, but never half of it.
        """
        if isinstance(prompt, AsyncIterable):
            async for each in prompt:
                await self.send(each, expand=expand)
            return
        prompt_id = str(uuid.uuid4())
        line = prompt_line(prompt_id, prompt, expand=expand)
        await self._connection.check_open()
        self._router.note_sent(prompt_id)
        outgoing = self._connection.write(line)
        await outgoing.settled.wait()
        if not outgoing.written:
            await self._connection.ending.raise_error()

    def messages(self) -> AsyncIterator[Message]:
        """Iterate over every message that belongs to no turn, until the session is closed.

        A crash is raised after the messages before it. A cancelled read loses nothing, and
        another call carries on where the last left off.
        """
        self._router.duplex = True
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
        await self._router.wait_until_free(of_background_work=True)
        await self._connection.check_open()

    async def aclose(self) -> None:
        """End the CLI and everything it started, and raise a crash that no call has reported.

        This waits, at most 4 s, even if it is cancelled. Calling it again does nothing.
        """
        await self._close()
        await trio.lowlevel.checkpoint()
        if crash := self._connection.ending.take_unreported():
            raise crash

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
        self._connection.stop(closed())
        if not self._connection.dispatcher.in_callback():  # which would wait for itself
            with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
                await self._connection.finished.wait()

    async def _abandon(self, exchange: Exchange) -> None:
        exchange.mailbox.discard()
        if exchange.ended.is_set():
            return
        # The CLI reads its input in order, so no later prompt needs to wait for the reply.
        self._connection.request_nowait(INTERRUPT)
        limit = self._connection.options.interrupt_timeout
        # Shielded, so that the next turn cannot start while this one is still running.
        with trio.move_on_after(limit, shield=True):
            await exchange.ended.wait()
        if not exchange.ended.is_set():
            self._connection.stop(
                SessionClosedError(
                    f"The session was closed because the CLI ignored an interrupt for {limit:g} s "
                    "(Options.interrupt_timeout). Open another; Options.resume continues it."
                )
            )

    def _free(self, prompt_id: str) -> None:
        if self._speaker and self._speaker[1] == prompt_id:
            self._speaker = None
            self._floor.release()

    def _refuse_deadlock(self, action: str) -> None:
        if self._connection.dispatcher.in_callback():
            raise RuntimeError(
                f"A callback cannot {action}: the CLI is waiting for the callback. "
                "Use send(), or open another session."
            )
        if self._speaker and self._speaker[0] is trio.lowlevel.current_task():
            raise RuntimeError(
                f"This task cannot {action} while its own turn is unfinished. "
                "Read that turn to its result or leave its block first; send() steers it."
            )


class _Unclaimed:
    def __init__(self, connection: Connection) -> None:
        self._mailbox = connection.router.unclaimed
        self._ending = connection.ending

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Message]:
        return self._mailbox.receive(self._at_end)

    async def _at_end(self) -> NoReturn:
        if self._ending.is_fault or self._ending.callback_error:
            await self._ending.raise_error()
        raise StopAsyncIteration
