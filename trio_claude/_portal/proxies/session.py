"""`Session`, held outside trio, and the ways to open one."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

import trio

from ... import _open
from ..._groups import lone_error
from ..._options.options import Options
from ..._protocol.control.prompts import PromptInput
from ..._protocol.control.replies import ServerInfo
from ..._protocol.messages.blocks import ToolUseBlock
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.envelope import size_of
from ..._protocol.messages.result import ResultMessage
from ..._session import session
from ..._session.turns import shared
from ..._session.turns.turn import Turn
from ..block import Block
from ..bridge import SHARE_BYTES, Bridge, feed_from
from ..faces import Face
from .controls import Controls
from .shared import SharedTurn
from .turn import turn_block

if TYPE_CHECKING:
    from asyncio import TaskGroup


class Session(Controls):
    """A conversation with one running CLI, from `open_session`, `connect` or a `Pool`.

    Any number of tasks may share it. `async with session` closes it at the end.
    """

    def __init__(self, face: Face, real: session.Session) -> None:
        self._face = face
        self._real = real
        self._messages = Bridge(face, feed_from(real.messages, SHARE_BYTES, size_of))
        self._owner: Block[Session] | None = None  # from `connect`, in place of a caller's block

    @property
    def pid(self) -> int:
        """The CLI's process id. Continuing a deferred turn starts another CLI."""
        return self._real.pid

    @property
    def session_id(self) -> str | None:
        """The latest id seen, for `Options.resume`. There is none before the first prompt."""
        return self._real.session_id

    @property
    def total_cost_usd(self) -> float:
        """The conversation's cost as of the latest result, or 0 before the first."""
        return self._real.total_cost_usd

    @property
    def server_info(self) -> ServerInfo:
        """The CLI's version, commands, models and account."""
        return self._real.server_info

    @property
    def deferred(self) -> ToolUseBlock | None:
        """The call that waits for `continue_turn`, from this session or the one that it resumes."""
        return self._real.deferred

    def turn(
        self, prompt: PromptInput, *, expand: bool = False, rewind_on_failure: bool = False
    ) -> AbstractAsyncContextManager[Turn, None]:
        """Send a prompt, once earlier ones have ended, and yield the `Turn` that answers it.

        Leaving the block before the result interrupts the agent, and waits for it to stop.
        `/commands` and `@path` act only with `expand`. With `rewind_on_failure`, what the file
        tools changed is restored if the turn fails or is interrupted, or the block raises.
        """
        start = partial(self._real.turn, prompt, expand=expand, rewind_on_failure=rewind_on_failure)
        return turn_block(self._face, start)

    @overload
    async def start_turn(self, prompt: PromptInput, *, expand: bool = False) -> SharedTurn: ...
    @overload
    async def start_turn(
        self, nursery: TaskGroup | None, prompt: PromptInput, *, expand: bool = False
    ) -> SharedTurn: ...
    async def start_turn(  # type: ignore[misc] # a lone prompt arrives as `nursery`
        self,
        nursery: TaskGroup | PromptInput | None = None,
        prompt: PromptInput | None = None,
        *,
        expand: bool = False,
    ) -> SharedTurn:
        """Send a prompt, once earlier ones have ended, and run its turn whether or not it is read.

        It runs until it or the session ends. `start_turn(task_group, prompt)` also holds that
        group open, and is interrupted when the group is cancelled. If this call is cancelled, no
        turn is left running.
        """
        group: Any = None if prompt is None else nursery
        content: Any = nursery if prompt is None else prompt
        return await self._share(
            lambda within: self._real.start_turn(within, content, expand=expand), group
        )

    async def start_continued_turn(self, nursery: TaskGroup | None = None) -> SharedTurn:
        """Run the rest of a turn whose tool call was deferred, whether or not it is read.

        It is to `continue_turn` as `start_turn` is to `turn`.
        """
        return await self._share(self._real.start_continued_turn, nursery)

    async def _share(
        self, start: Callable[[trio.Nursery], Awaitable[shared.SharedTurn]], group: TaskGroup | None
    ) -> SharedTurn:
        face = self._face
        real = await face.call(lambda: start(face.portal.nursery), undo=shared.SharedTurn.cancel)
        turn = SharedTurn(face, real)
        if group is not None:
            waiting = face.call(partial(shared.wait_or_interrupt, real))
            try:
                task = group.create_task(waiting)
            except BaseException:  # such as from a group that is shutting down
                waiting.close()
                turn.cancel()
                raise
            task.add_done_callback(lambda _: turn.cancel())  # if it was cancelled before it began
        return turn

    def continue_turn(
        self, *, rewind_on_failure: bool = False
    ) -> AbstractAsyncContextManager[Turn, None]:
        """Yield the rest of a turn whose tool call was deferred, here or in the session resumed.

        The hook is asked again once this is entered; cancelled before that, the call stays
        deferred. It must come before any prompt, and raises `RuntimeError` if nothing is deferred.
        Leaving early and `rewind_on_failure` are as in `turn`, but edits that an earlier session
        made stay.
        """
        start = partial(self._real.continue_turn, rewind_on_failure=rewind_on_failure)
        return turn_block(self._face, start)

    async def ask(
        self, prompt: PromptInput, *, expand: bool = False, rewind_on_failure: bool = False
    ) -> ResultMessage:
        """Run one turn and return its result, or raise `TurnFailedError`.

        Cancelling this interrupts the agent, and leaves the session ready for the next turn.
        """
        return await self._face.call(
            lambda: self._real.ask(prompt, expand=expand, rewind_on_failure=rewind_on_failure)
        )

    async def send(
        self, prompt: PromptInput | AsyncIterable[PromptInput], *, expand: bool = False
    ) -> str | None:
        """Write a prompt, or each that an async iterable yields, without waiting for an answer.

        The output goes to `messages`. During a turn, the prompt joins that turn after its next
        tool call. If this is cancelled the prompt may still be delivered, but never half of it.
        Returns the id of the prompt, or of the last one, for `withdraw`.
        """
        if not isinstance(prompt, AsyncIterable):
            return await self._face.call(lambda: self._real.send(prompt, expand=expand))
        prompt_id = None
        async for each in prompt:
            prompt_id = await self.send(each, expand=expand)
        return prompt_id

    async def add_context(self, content: PromptInput) -> None:
        """Add to the conversation without starting a turn. The model sees it with the next one.

        It waits in the CLI's queue like a prompt, so an interrupt can drop it from there.
        """
        await self._face.call(lambda: self._real.add_context(content))

    def messages(self) -> AsyncIterator[Message]:
        """Iterate over every message that belongs to no turn, until the session is closed.

        A crash is raised after the messages before it. A cancelled read loses nothing, and
        another call carries on where the last left off.
        """
        self._face.portal.tell(self._real.messages)  # from now on, none is dropped unnoticed
        return self._messages

    async def interrupt(self) -> None:
        """End the running turn and every prompt already written. Harmless when idle.

        Returns when the CLI has acknowledged it. A cancelled call may still take effect.
        """
        await self._face.call(self._real.interrupt)

    async def wait_idle(self) -> None:
        """Wait until every prompt has ended, and background subagents and their follow-up too.

        Background Bash commands are not waited for. Cancelling this stops only the waiting.
        """
        await self._face.call(self._real.wait_idle)

    async def aclose(self) -> None:
        """End the CLI and everything it started, and raise a crash that no call has reported.

        For a session from `connect`, a callback's exception comes out here. This waits, at most
        4 s, even if it is cancelled. Calling it again does nothing.
        """
        if not sys.is_finalizing():  # when the keeper ends it
            await self._close(self._real.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exc_value is None:
            await self.aclose()
        elif self._face.can_wait():
            await self._close(partial(self._real.__aexit__, exc_type, exc_value, traceback))
        elif self._owner:
            self._owner.cancel()

    async def _close(self, close: Callable[[], Awaitable[None]]) -> None:
        try:
            await self._face.call(close)
        finally:
            if self._owner:
                self._owner.cancel()
                if self._face.visitor().callback is None:  # which would wait for itself
                    await self._owner.finish()


def session_block(
    face: Face, opening: Callable[[], AbstractAsyncContextManager[session.Session]]
) -> Block[Session]:
    return Block(face, opening, partial(Session, face))


def owner_block(face: Face, options: Options | None) -> Block[Session]:
    """For `connect`: a block that, once it may end, still waits until its session is closed."""

    @asynccontextmanager
    async def until_closed() -> AsyncIterator[session.Session]:
        with lone_error():
            async with trio.open_nursery() as nursery:
                yield await _open.connect(nursery, options)

    return session_block(face, until_closed)


async def connect(owner: Block[Session]) -> Session:
    connected = await owner.open()
    connected._owner = owner
    owner.let_end()
    return connected
