"""Runs each turn as a task: it waits in line, takes the chat, gets a CLI, and gives all back."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import suppress

import trio

from .._errors import ClaudeError, ProcessError, SessionClosedError
from .._groups import lone_error
from .._protocol.errors import ConversationBusyError, TooManyWaitingError
from .._session.turns.shared import SharedTurn
from ._approvals import with_approvals
from ._clis import ChatCLI, CLIs
from ._keys import Key
from ._line import Line, Ticket
from ._past import Change
from ._setup import ChatSetup, past_in
from ._turn import ChatTurn

CLOSED = "These chats are closed. Use them inside their block."


class Host:
    def __init__(
        self, setup: ChatSetup, line: Line, clis: CLIs, nursery: trio.Nursery, max_waiting: int
    ) -> None:
        self._setup = setup
        self._line = line
        self._clis = clis
        self._nursery = nursery
        self._max_waiting = max_waiting
        self._is_closed = False
        self.is_calling = clis.is_calling

    def turns_of(self, conversation: str) -> list[ChatTurn]:
        return [each for each in self._line.of(conversation) if isinstance(each, ChatTurn)]

    def check(self, conversation: str, action: str) -> None:
        if self._is_closed:
            raise SessionClosedError(CLOSED)
        if self.is_calling(conversation):
            raise RuntimeError(
                f"A callback cannot {action} its own chat: the CLI is waiting for the callback. "
                "Do that in another task."
            )

    def submit(self, key: Key, turn: ChatTurn, if_busy: str) -> None:
        """This is no checkpoint, so turns keep the order in which they were asked for."""
        self.check(turn.conversation, "start a turn in")
        earlier = self.turns_of(turn.conversation)
        if if_busy == "refuse" and not all(each.is_over for each in earlier):
            raise _busy(turn)
        self._line.join(turn)
        replaces = if_busy == "interrupt" and len(earlier) == 1 and earlier[0].called.is_set()
        if self._line.is_longer_than(self._max_waiting + replaces):
            self._line.leave(turn)
            raise TooManyWaitingError(
                f"{self._max_waiting:,} turns are already waiting (max_waiting). Try again later, "
                "or raise size."
            )
        if self._would_wait_for_ever(turn):
            self._line.leave(turn)
            raise TooManyWaitingError(
                "Every CLI is in a callback that waits for another chat, so none can run. Raise "
                "size, or give those chats an open_chats of their own."
            )
        for each in earlier if if_busy == "interrupt" else ():
            each.stop_wanted.set()
        self._nursery.start_soon(self._run, key, turn, if_busy != "refuse", name="trio_claude chat")

    def _would_wait_for_ever(self, turn: ChatTurn) -> bool:
        if turn.called.is_set() or not (caller := self._clis.caller()):
            return False
        turn.asked_by = caller
        waiting = [each for each in self._line.everyone() if not each.called.is_set()]
        stuck = {each.asked_by for each in waiting if isinstance(each, ChatTurn)}
        return all(each.conversation in stuck for each in self._line.placed())

    async def delete(self, key: Key, conversation: str) -> None:
        self.check(conversation, "delete")
        for each in self.turns_of(conversation):
            each.stop_wanted.set()
        self._line.join(ticket := Ticket(conversation, needs_place=False))
        try:
            await ticket.called.wait()
            await self._clis.close(conversation)  # first, as it writes while it exits
            storage = await self._setup.storage_for(key)
            try:
                for pause in _pauses():
                    with suppress(ConversationBusyError):
                        await storage.take()
                        break
                    await trio.sleep(pause)
                await storage.delete()
            finally:
                await storage.close()
        finally:
            self._line.leave(ticket)

    async def drain(self, seconds: float) -> None:
        """Refuse what has no place yet, and give the rest so long."""
        self._is_closed = True
        turns = [each for each in self._line.everyone() if isinstance(each, ChatTurn)]
        for each in turns:
            if not each.called.is_set():
                each.withdraw(SessionClosedError(CLOSED))
        with trio.move_on_after(seconds):
            for each in turns:
                await each.done.wait()

    def close(self) -> None:
        self._is_closed = True
        for each in self._line.everyone():
            if isinstance(each, ChatTurn):
                each.withdraw(SessionClosedError(CLOSED))

    @trio.lowlevel.enable_ki_protection
    async def _run(self, key: Key, turn: ChatTurn, may_wait: bool) -> None:
        cli = None
        try:
            with lone_error():
                async with trio.open_nursery() as helpers:
                    with turn.starting:
                        cli, turn.shared = await self._start(key, turn, may_wait, helpers)
                    if shared := turn.shared:
                        if turn.starting.cancel_called:  # too late
                            shared.cancel()
                        turn.started.set()
                        helpers.start_soon(turn.stop_when_wanted, shared)
                        with suppress(ClaudeError):  # which its readers are told
                            await shared.wait()
                    helpers.cancel_scope.cancel()
        except Exception as error:
            turn.error = turn.error or error
        finally:
            turn.is_over = True
            if cli and cli.is_at_rest and not cli.is_leaving:
                self._clis.rest(cli)
            elif cli:
                await cli.aclose()
                turn.error = cli.error
            self._line.leave(turn)
            turn.started.set()
            turn.done.set()

    async def _start(
        self, key: Key, turn: ChatTurn, may_wait: bool, helpers: trio.Nursery
    ) -> tuple[ChatCLI, SharedTurn]:
        pauses = _pauses()
        while True:
            await turn.called.wait()
            try:
                if cli := await self._warm(turn):
                    with suppress(ProcessError, SessionClosedError):  # it ended while it was idle
                        return cli, await _begin(cli, turn, self._nursery)
                cli = await self._cold(key, turn, helpers)
            except ConversationBusyError:  # another host is running a turn
                if not may_wait:
                    raise _busy(turn) from None
                self._line.step_back(turn)
                await trio.sleep(next(pauses))
                self._line.step_up(turn)
            else:
                return cli, await _begin(cli, turn, self._nursery)

    async def _warm(self, turn: ChatTurn) -> ChatCLI | None:
        """The chat's idle CLI, if this turn can simply follow its last."""
        if turn.verdict or not (cli := self._clis.wake(turn)) or turn.id in cli.ids:
            return None
        try:
            return cli if await cli.storage.take() else None
        except ConversationBusyError:
            self._clis.rest(cli)
            raise
        except BaseException:
            await cli.aclose()
            raise

    async def _cold(self, key: Key, turn: ChatTurn, helpers: trio.Nursery) -> ChatCLI:
        await self._clis.close(turn.conversation)
        storage = await self._setup.storage_for(key)
        try:
            await storage.take()
            helpers.start_soon(storage.keep_up)
            past, decided = await past_in(storage), None
            if turn.verdict:
                decided, turn.length = (past.call(str(turn.id)), turn.verdict), len(past.data)
            storage.options = with_approvals(storage.options, self._setup.needs_approval, decided)
            change = Change(len(past.data)) if decided else past.before_prompt(turn.id)
            options, saver = await storage.prepare(change)
            if decided:  # going on reads back what the first CLI has written
                storage.confirm()
        except BaseException:
            await storage.close()
            raise
        await self._clis.start(cli := ChatCLI(storage, {*past.prompts}, turn), options, saver)
        return cli


async def _begin(cli: ChatCLI, turn: ChatTurn, nursery: trio.Nursery) -> SharedTurn:
    try:
        if turn.verdict:
            return await cli.program.start_continued_turn(nursery)
        return await cli.program.start_turn(nursery, turn.prompt)
    except BaseException:
        await cli.aclose()
        raise


def _pauses() -> Iterator[float]:
    """Between two tries for a lease. They vary, so that no host is always just too late."""
    longest = 0.02
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(longest * 1.5, 0.5)


def _busy(turn: ChatTurn) -> ConversationBusyError:
    return ConversationBusyError(
        f"The chat {turn.conversation} is in mid-turn. Try again, or let if_busy wait for it."
    )
