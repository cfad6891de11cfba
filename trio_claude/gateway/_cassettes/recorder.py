"""Records one session's replies, and adds them to the cassette only if it ends well."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from ..._errors import ClaudeError, log
from ..._groups import is_cancellation
from ..._options.options import Options
from ..._process.launch import Launch
from ..._protocol.decoding.lines import Frame
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import Prompt
from .._http import Exchange
from .deck import Deck, Forward
from .file import Json, Take
from .marks import with_each_text
from .replies import assembled
from .shelf import Shelf


class CassetteRecorder(Deck):
    def __init__(self, shelf: Shelf, options: Options, secrets: Sequence[str]) -> None:
        super().__init__(shelf, options, secrets)
        self._takes: list[Take] = []
        self._spoilt_by: str | None = None
        self._left_by: str | None = None  # which counts only if no other turn follows

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Launch]:
        yield launch
        await self._keep()

    async def reopen(self, launch: Launch, session_id: str) -> Launch:
        return launch

    async def before_turn(self, prompt: Prompt) -> ClaudeError | None:
        if prompt.is_own_command:  # the pool clears this CLI for another session
            await self._keep()
        self._left_by = None
        return await super().before_turn(prompt)

    async def answer(self, exchange: Exchange, request: Json, forward: Forward) -> None:
        asked, pieces, status = self._read(exchange, request), [], 200
        if self._shelf.record == "once" and (take := self._next_take(asked, exactly=True)):
            return await self._play(exchange, request, take, asked.marks)  # an earlier session's

        def see(its_status: int, data: bytes) -> None:
            nonlocal status
            status = its_status
            pieces.append(data)

        is_interrupted = False
        try:
            await forward(see)
        except (trio.Cancelled, trio.BrokenResourceError):  # the CLI has hung up
            is_interrupted = True
            raise
        finally:
            try:
                found = assembled(b"".join(pieces)) if status == 200 else None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                found, self._spoilt_by = None, f"a reply could not be read ({error!r})"
            # What broke off by itself is tried again, and only that try is played.
            if found and (found[1] or is_interrupted):
                reply = with_each_text(found[0], asked.marks.put_in)
                self._takes.append(Take(asked.trail, asked.details, reply, not found[1]))

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        super().on_output(data, frames)
        for frame in frames:
            if type(frame) is ResultMessage and frame.terminal_reason == "api_error":
                self._spoilt_by = "the API failed"

    def on_turn_end(self, prompt: Prompt) -> None:
        if self.session.stopping.is_set() and not prompt.is_own_command:
            self._spoilt_by = "the session ended in mid-turn"

    async def after_block(self, prompt: Prompt, raised: BaseException | None) -> None:
        is_cut_short = not prompt.result or prompt.result.interrupted
        is_planned = raised is None or is_cancellation(raised) or isinstance(raised, ClaudeError)
        if is_cut_short and not is_planned:
            self._left_by = f"its last turn was left by {type(raised).__name__}"

    async def _keep(self) -> None:
        takes, why = self._takes, self._spoilt_by or self._left_by
        self._takes, self._spoilt_by = [], None
        if why:
            log.warning("This session is not recorded in %s, as %s.", self._shelf.path, why)
        elif takes:
            await trio.to_thread.run_sync(self._shelf.add, takes)
