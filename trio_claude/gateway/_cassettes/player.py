"""Plays a cassette to one session. A request that it has no reply to fails the turn."""

from __future__ import annotations

from ..._errors import CassetteError
from ..._protocol.messages.result import ResultMessage
from .._http import Exchange, Refusal
from .deck import Deck, Forward
from .file import Json
from .trail import difference


class Player(Deck):
    _problem: str | None = None  # of the running turn

    async def answer(self, exchange: Exchange, request: Json, forward: Forward) -> None:
        if not self._problem:
            if take := self._next_take(asked := self._read(exchange, request)):
                await self._play(exchange, request, take, asked.marks)
                if not take.unfinished:
                    return
            takes = self._shelf.takes
            differs = "It has an interrupt here." if take else difference(asked.trail, takes)
            self._problem = (
                f"The cassette {self._shelf.path} has no reply to this. {differs} If that is as "
                'it should be, record it again with record="always".'
            )
        raise Refusal(403, f"The Gateway has stopped. {self._problem}")

    async def before_result(self, result: ResultMessage) -> CassetteError | None:
        problem, self._problem = self._problem, None
        return CassetteError(problem) if problem else None
