"""A chat's turn as the bytes of a response. This runs in trio, wherever the server runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Self

import trio

from .._errors import log
from .._session.turns.shared import Batches, SharedTurn
from ..chats._turn import ChatTurn
from ..chats._view import View
from ._answer import Answer, Encoder, answers_in
from ._request import NOT_PENDING

KEEP_ALIVE = 10.0


class LastFrames(bytes):
    """Those with the terminal event."""


class TurnFrames:
    """`before` reads what came before the turn's output. `rejoins`: the client has none of it."""

    def __init__(
        self, turn: ChatTurn, before: Callable[[], Awaitable[View]], encoder: Encoder, rejoins: bool
    ) -> None:
        self._turn = turn
        self._before = before
        self._encoder = encoder
        self._rejoins = rejoins
        self._reading: tuple[Answer, Batches] | None = None
        self._has_ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        deadline = trio.current_time() + KEEP_ALIVE
        while not self._encoder.frames:
            if self._has_ended:
                raise StopAsyncIteration
            if trio.current_time() >= deadline:
                return b": keep-alive\n\n"
            try:
                await self._go_on(deadline)
            except Exception as error:
                self._fail(error)
        return LastFrames(self._encoder.take()) if self._has_ended else self._encoder.take()

    async def _go_on(self, deadline: float) -> None:
        turn = self._turn
        if turn.shared is None:
            with trio.move_on_at(deadline):
                await turn.started.wait()
            if turn.started.is_set() and turn.shared is None:
                if turn.error:
                    raise turn.error
                self._has_ended = True
                self._encoder.finish(None)
        elif self._reading is None:
            self._reading = await self._start(), Batches(turn.shared)
        else:
            with trio.move_on_at(deadline):
                await self._read(turn.shared, *self._reading)

    async def _start(self) -> Answer:
        answers = answers_in(await self._before(), self._encoder if self._rejoins else None)
        if not self._rejoins:
            answers[-1].encoder = self._encoder
            self._encoder.start(answers)
        return answers[-1]

    async def _read(self, shared: SharedTurn, answer: Answer, batches: Batches) -> None:
        for message in (batch := await batches.take()):
            answer.reader.feed(message)
        if not batch:
            result = await shared.wait()
            answer.finish([result.deferred.id] if result.deferred else [])
            self._has_ended = True
            self._encoder.finish(result)

    def _fail(self, error: Exception) -> None:
        """An error's own text may hold stderr, a path or a key, so only the log gets that."""
        self._has_ended, code = True, type(error).__name__
        if self._turn.verdict and type(error) is LookupError:  # another host was quicker
            return self._encoder.fail(NOT_PENDING, code)
        log.error("A turn of the chat %s has failed.", self._turn.conversation, exc_info=error)
        if self._reading:
            self._reading[0].finish([])
        self._encoder.fail(f"The agent could not finish its answer ({code}).", code)
