"""Sessions, turns and pools as a caller outside trio holds them. `aio` hands these out."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from inspect import isawaitable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from .. import _open as opening
from .._callbacks.caller import await_users
from .._errors import ClaudeError
from .._options.options import Options
from .._pool import pool
from .._pool.batch import Jobs
from .._pool.jobs import Outcome
from .._protocol.control.prompts import PromptInput
from .._protocol.control.replies import ServerInfo
from .._protocol.messages.conversation import Message
from .._protocol.messages.result import ResultMessage
from .._session import session
from .._session.turns import shared
from .._session.turns.active import ActiveTurn
from .._session.turns.turn import Turn, active_turn_of
from ..events import Event
from ..events._activity import Activity
from .block import Block
from .bridge import Bridge, TurnBridge
from .faces import Face
from .thread import hold, let_go

P = ParamSpec("P")
T = TypeVar("T")


class Proxy:
    def __init__(self, face: Face, real: Any) -> None:
        self._face = face
        self._real = real


def call_in_portal(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def forward(self: Proxy, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._face.call(lambda: method(self._real, *args, **kwargs))

    return forward


def _passed_on(real: Any) -> Any:
    """A property that only reads, which any thread may do."""
    return property(lambda self: real.fget(self._real), doc=real.__doc__)


def _weigh(item: Any) -> int:
    return len(getattr(item, "_line", b"")) or 1024


class _ActiveTurnProxy:
    """What `Turn` uses of an `ActiveTurn`, with the waiting done in the portal."""

    def __init__(self, face: Face, real: ActiveTurn) -> None:
        self._face = face
        self._real = real
        self.outcome: ResultMessage | ClaudeError | None = None  # once the caller has had it
        at_hand = real.mailbox.rest_of_batch
        self.mailbox = TurnBridge(face, lambda: _messages_of(real), _weigh, at_hand)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    async def _settled(self, wait: Callable[[], Awaitable[T]]) -> T:
        value = await self._face.call(wait)
        self.outcome = self._real.outcome
        return value

    async def conclude(self) -> ResultMessage | ClaudeError:
        return await self._settled(self._real.conclude)

    async def result(self) -> ResultMessage:
        return await self._settled(self._real.result)

    async def answer(self) -> ResultMessage:
        return await self._settled(self._real.answer)


def _messages_of(real: ActiveTurn) -> AsyncIterator[Message]:
    async def stop() -> Message:
        raise StopAsyncIteration

    real.mailbox.at_end = stop  # the result crosses when it is asked for, and not before
    return real.mailbox


def _turn_block(face: Face, opening: Callable[[], Any]) -> Block[Turn]:
    def present(real: Turn) -> Turn:
        active = _ActiveTurnProxy(face, active_turn_of(real))
        block.left.listen(active.mailbox.discard)
        return Turn(cast(ActiveTurn, active))

    block = Block(face, opening, present)
    return block


class SharedTurn(Proxy):
    """As `trio_claude.SharedTurn`."""

    prompt_id: str = _passed_on(shared.SharedTurn.prompt_id)
    result: ResultMessage | None = _passed_on(shared.SharedTurn.result)
    wait = call_in_portal(shared.SharedTurn.wait)

    def __init__(self, face: Face, real: Any, soon: Callable[..., None]) -> None:
        super().__init__(face, real)
        self._soon = soon

    def messages(self) -> AsyncIterator[Message]:
        return Bridge(self._face, self._real.messages, _weigh)

    def text_stream(self) -> AsyncIterator[str]:
        return Bridge(self._face, self._real.text_stream, _weigh)

    def activity(self) -> AsyncIterator[Activity]:
        return Bridge(self._face, self._real.activity, _weigh)

    def events(self, after: int | None = None) -> AsyncIterator[Event]:
        events = self._real.events(after)
        return Bridge(self._face, lambda: events, _weigh)

    def cancel(self) -> None:
        self._soon(self._real.cancel)


class Session(Proxy):
    """As `trio_claude.Session`."""

    pid: int = _passed_on(session.Session.pid)
    session_id: str | None = _passed_on(session.Session.session_id)
    total_cost_usd: float = _passed_on(session.Session.total_cost_usd)
    server_info: ServerInfo = _passed_on(session.Session.server_info)
    ask = call_in_portal(session.Session.ask)
    add_context = call_in_portal(session.Session.add_context)
    interrupt = call_in_portal(session.Session.interrupt)
    wait_idle = call_in_portal(session.Session.wait_idle)
    aclose = call_in_portal(session.Session.aclose)
    set_model = call_in_portal(session.Session.set_model)
    set_permission_mode = call_in_portal(session.Session.set_permission_mode)
    set_max_thinking_tokens = call_in_portal(session.Session.set_max_thinking_tokens)
    update_settings = call_in_portal(session.Session.update_settings)
    rename = call_in_portal(session.Session.rename)
    withdraw = call_in_portal(session.Session.withdraw)
    set_mcp_servers = call_in_portal(session.Session.set_mcp_servers)
    mcp_status = call_in_portal(session.Session.mcp_status)
    reconnect_mcp_server = call_in_portal(session.Session.reconnect_mcp_server)
    toggle_mcp_server = call_in_portal(session.Session.toggle_mcp_server)
    usage = call_in_portal(session.Session.usage)
    context_usage = call_in_portal(session.Session.context_usage)
    rewind_files = call_in_portal(session.Session.rewind_files)
    stop_task = call_in_portal(session.Session.stop_task)
    control = call_in_portal(session.Session.control)

    def __init__(self, face: Face, real: Any) -> None:
        super().__init__(face, real)
        portal = hold()  # which the session's block is holding too
        self._soon = portal.soon
        let_go(portal)
        self._messages: Bridge[Message] | None = None

    def turn(
        self, prompt: PromptInput, *, expand: bool = False, rewind_on_failure: bool = False
    ) -> Block[Turn]:
        return _turn_block(
            self._face,
            lambda: self._real.turn(prompt, expand=expand, rewind_on_failure=rewind_on_failure),
        )

    def continue_turn(self) -> Block[Turn]:
        return _turn_block(self._face, self._real.continue_turn)

    async def start_turn(
        self, nursery: Any, prompt: PromptInput | None = None, *, expand: bool = False
    ) -> SharedTurn:
        """`start_turn(prompt)` runs until it or the session ends.

        `start_turn(task_group, prompt)` also holds that `asyncio.TaskGroup` open, and is
        interrupted when the group is cancelled.
        """
        group, prompt = (None, nursery) if prompt is None else (nursery, prompt)
        portal = self._face.hold()
        try:
            start = functools.partial(self._real.start_turn, portal.nursery, prompt, expand=expand)
            real = await self._face.call(start, undo=shared.SharedTurn.cancel)
        finally:
            await self._face.let_go(portal)
        turn = SharedTurn(self._face, real, portal.soon)
        if group is not None:
            task = group.create_task(self._face.call(lambda: shared.wait_or_interrupt(real)))
            task.add_done_callback(lambda _: turn.cancel())  # if it was cancelled before it began
        return turn

    async def send(
        self, prompt: PromptInput | AsyncIterable[PromptInput], *, expand: bool = False
    ) -> str | None:
        if not isinstance(prompt, AsyncIterable):
            return cast(str, await self._face.call(lambda: self._real.send(prompt, expand=expand)))
        prompt_id = None
        async for each in prompt:
            prompt_id = await self.send(each, expand=expand)
        return prompt_id

    def messages(self) -> AsyncIterator[Message]:
        if self._messages is None:
            self._messages = Bridge(self._face, self._real.messages, _weigh)
            self._soon(self._real.messages)  # from now on, none may be dropped unnoticed
        return self._messages


class Pool(Proxy):
    """As `trio_claude.Pool`."""

    def session(self, **changes: Any) -> Block[Session]:
        start = functools.partial(self._real.session, **changes)
        return Block(self._face, start, functools.partial(Session, self._face))

    def run(
        self,
        jobs: Jobs,
        retries: int = 0,
        budget_usd: float | None = None,
        timeout: float | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> Block[AsyncIterator[Outcome]]:
        def present(outcomes: AsyncIterator[Outcome]) -> AsyncIterator[Outcome]:
            return Bridge(self._face, lambda: outcomes, lambda _: sys.maxsize)  # none is run ahead

        start = functools.partial(self._real.run, jobs, retries, budget_usd, timeout, journal)
        return Block(self._face, start, present)

    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: Callable[[int, int], object] | None = None,
        collect_errors: bool = False,
    ) -> list[Any]:
        async def report(done: int, total: int) -> None:
            if on_progress and isawaitable(reported := on_progress(done, total)):
                await reported

        def on_callers_side(done: int, total: int) -> Awaitable[None]:
            return await_users(lambda: report(done, total))

        how = {"timeout": timeout, "on_progress": on_progress and on_callers_side}
        run = functools.partial(self._real.map, prompts, collect_errors=collect_errors, **how)
        return cast(list[Any], await self._face.call(run))


class Openers:
    """The functions of a face's module."""

    def __init__(self, face: Face) -> None:
        self._face = face

    def open_session(
        self, options: Options | None = None, *, prompt: PromptInput | None = None
    ) -> Block[Session]:
        """As `trio_claude.open_session`."""
        start = functools.partial(opening.open_session, options, prompt=prompt)
        return Block(self._face, start, functools.partial(Session, self._face))

    def query(
        self,
        prompt: PromptInput,
        options: Options | None = None,
        *,
        expand: bool = False,
        rewind_on_failure: bool = False,
    ) -> Block[Turn]:
        """As `trio_claude.query`."""
        return _turn_block(
            self._face,
            lambda: opening.query(
                prompt, options, expand=expand, rewind_on_failure=rewind_on_failure
            ),
        )

    async def ask(
        self,
        prompt: PromptInput,
        options: Options | None = None,
        *,
        expand: bool = False,
        rewind_on_failure: bool = False,
    ) -> ResultMessage:
        """As `trio_claude.ask`."""
        return await self._face.call(
            lambda: opening.ask(prompt, options, expand=expand, rewind_on_failure=rewind_on_failure)
        )

    def open_pool(
        self, options: Options | None = None, *, size: int, reuse: bool = False
    ) -> Block[Pool]:
        """As `trio_claude.open_pool`."""
        start = functools.partial(pool.open_pool, options, size=size, reuse=reuse)
        return Block(self._face, start, functools.partial(Pool, self._face))
