"""`Chats` and `open_chats`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal, TypeAlias

import trio

from .._errors import SessionClosedError
from .._groups import lone_error
from .._options import checks
from .._pool.slots import Slots
from .._protocol.callbacks.permissions import Allow, Deny
from .._protocol.control.prompts import PromptInput, check_prompt
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.result import ResultMessage
from .._protocol.values.surrogates import mend_text
from .._session.turns.shared import SharedTurn, wait_or_interrupt
from ._approvals import check_verdict
from ._clis import CLIs
from ._host import CLOSED, Host
from ._keys import Key, conversation_id
from ._line import Line
from ._past import not_pending
from ._setup import ChatOptions, ChatSetup, Tools
from ._turn import ChatTurn
from ._view import View, view_of

IfBusy: TypeAlias = Literal["wait", "interrupt", "refuse"]

_LAST_SAVE = 0.4  # how long a cancelled call waits for its turn to be saved
_check_if_busy = checks.one_of("wait", "interrupt", "refuse")


class Chats:
    """Conversations by key, from `open_chats`. A key is a `str`, or a tuple of them."""

    def __init__(self, setup: ChatSetup, host: Host) -> None:
        self._setup = setup
        self._host = host

    def conversation_id(self, key: Key) -> str:
        """The chat's id for `Conversations`. It follows from the key alone."""
        return conversation_id(key)

    async def start_turn(
        self, key: Key, prompt: PromptInput, *, id: str | None = None, if_busy: IfBusy = "wait"
    ) -> SharedTurn:
        """Send a prompt, once the chat's earlier ones have ended, and run its turn, read or not.

        `id` is your own name for the prompt. Using one again replaces that prompt and all after
        it. `if_busy` may instead `"interrupt"` the earlier ones, or `"refuse"` this one with
        `ConversationBusyError`. If this call is cancelled, no turn is left running.
        """
        return await _started(await self._submit(key, prompt, id, if_busy))

    async def ask(
        self, key: Key, prompt: PromptInput, *, id: str | None = None, if_busy: IfBusy = "wait"
    ) -> ResultMessage:
        """Run one turn as `start_turn` does, and return its result, or raise `TurnFailedError`.

        Cancelling this interrupts the turn. The exception of a callback comes out here.
        """
        shared = await _started(turn := await self._submit(key, prompt, id, if_busy))
        try:
            await turn.done.wait()
        except BaseException:
            await _stop(turn)
            raise
        try:
            return await shared.wait()
        except SessionClosedError:
            if turn.error is None:
                raise
        raise turn.error

    def running(self, key: Key) -> SharedTurn | None:
        """The turn that this host is running in the chat, if there is one."""
        turn = self._current(conversation_id(key))
        return turn.shared if turn else None

    async def interrupt(self, key: Key) -> None:
        """Stop the turn that this host is running or starting in the chat, and wait for its end.

        Harmless when there is none. A cancelled call still takes effect.
        """
        if turn := self._current(conversation_id(key)):
            turn.stop_wanted.set()
            if turn.called.is_set():
                await turn.done.wait()
        await trio.lowlevel.checkpoint()

    async def pending(self, key: Key) -> Sequence[ToolUseBlock]:
        """Return the calls that wait for `decide`."""
        return (await self._view(key)).pending

    async def decide(self, key: Key, call_id: str, decision: Allow | Deny) -> SharedTurn:
        """Allow or deny a pending call, and run the rest of its turn, read or not.

        Raises `LookupError` if the call is not pending. Cancelled before the turn has gone on, it
        leaves the call pending.
        """
        if turn := await self._submit_decision(key, call_id, check_verdict(decision)):
            return await _started(turn)
        raise not_pending(call_id)

    async def history(self, key: Key) -> Sequence[UserMessage | AssistantMessage]:
        """Return the messages to show: all of the chat, without the CLI's own notices.

        While this host runs a turn in it, they end where the messages of `running` begin.
        """
        return (await self._view(key)).messages

    async def delete(self, key: Key) -> None:
        """Interrupt the chat's turns, and remove it. Its key then begins a new one.

        A cancelled call may still take effect.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._host.delete(key, conversation_id(key))

    async def _submit(self, key: Key, prompt: PromptInput, id: object, if_busy: str) -> ChatTurn:
        if not isinstance(id, str | None):
            raise TypeError(f"A prompt's id is a str, not {id!r}. Use str().")
        turn = ChatTurn(conversation_id(key), mend_text(id), prompt=check_prompt(prompt))
        await trio.lowlevel.checkpoint_if_cancelled()
        self._host.submit(key, turn, _check_if_busy("if_busy", if_busy))
        return turn

    async def _submit_decision(self, key: Key, call: str, verdict: Allow | Deny) -> ChatTurn | None:
        """`None`: it is not pending."""
        turn = ChatTurn(conversation_id(key), call, verdict=verdict)
        self._host.check(turn.conversation, "decide in")
        while (other := self._current(turn.conversation)) and other.verdict and not other.shared:
            await other.started.wait()  # which may yet be cancelled
        if call not in [each.id for each in await self.pending(key)]:
            return None
        if self._current(turn.conversation):  # somebody was quicker
            return await self._submit_decision(key, call, verdict)
        self._host.submit(key, turn, "wait")
        return turn

    def _current(self, conversation: str) -> ChatTurn | None:
        return next((each for each in self._host.turns_of(conversation) if not each.is_over), None)

    async def _view(self, key: Key, turn: ChatTurn | None = None) -> View:
        """Up to the output of `turn`, which by default is the current one."""
        id, storage = conversation_id(key), await self._setup.storage_for(key)
        while not turn and (turns := self._host.turns_of(id)) and turns[0].is_ending:
            if self._host.is_calling(id):  # which that turn may be waiting for
                break
            await turns[0].done.wait()
        is_taken = not (turn or self._current(id)) and await storage.is_taken()
        turn = turn or self._current(id)
        build = partial(view_of, id, data := await storage.read(), turn, is_taken)
        if not data:
            await trio.lowlevel.checkpoint()
            return build()
        return await trio.to_thread.run_sync(build, abandon_on_cancel=True)


async def _started(turn: ChatTurn) -> SharedTurn:
    try:
        await turn.started.wait()
    except BaseException:
        await _stop(turn)
        raise
    if turn.shared is None:
        raise turn.error or SessionClosedError(CLOSED)
    return turn.shared


async def _stop(turn: ChatTurn) -> None:
    turn.withdraw()
    if turn.shared:
        turn.shared.cancel()
        with trio.CancelScope(shield=True):  # bounded by interrupt_timeout
            await wait_or_interrupt(turn.shared)
    with trio.move_on_after(_LAST_SAVE, shield=True):
        await turn.done.wait()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_chats(
    options: ChatOptions,
    *,
    size: int,
    idle_timeout: float = 300,
    needs_approval: Tools = (),
    max_waiting: int = 1000,
    drain_timeout: float = 0,
) -> AsyncIterator[Chats]:
    """Yield `Chats` that run on at most `size` CLIs, each closed after `idle_timeout` seconds idle.

    `options` may be a function from the key to an `Options`. A call of a tool in `needs_approval`
    ends its turn and waits for `Chats.decide`. Past `max_waiting`, a turn is refused. Leaving the
    block gives running turns `drain_timeout` seconds, and then every CLI is gone. An exception or
    a cancellation does not wait.
    """
    setup = ChatSetup(options, needs_approval)
    checks.count("size", size)
    checks.seconds("idle_timeout", idle_timeout)
    if max_waiting != 0:
        checks.count("max_waiting, unless it is 0,", max_waiting)
    if drain_timeout != 0:
        checks.seconds("drain_timeout, unless it is 0,", drain_timeout)
    with lone_error():
        async with trio.open_nursery() as nursery:
            with lone_error():
                async with trio.open_nursery() as for_slots:
                    slots = Slots(size, for_slots, CLOSED)
                    clis = CLIs(slots, nursery, idle_timeout)
                    host = Host(setup, Line(size), clis, nursery, max_waiting)
                    try:
                        yield Chats(setup, host)
                        await host.drain(drain_timeout)
                    finally:
                        host.close()
                        await slots.aclose()
