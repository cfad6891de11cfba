"""One session's use of a cassette."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import trio

from ..._errors import ClaudeError
from ..._options.declaring import absolute
from ..._options.launching import is_far
from ..._options.options import Options
from ..._process.settings import variables_of
from ..._protocol.control.frames import Reply
from ..._protocol.control.requests import CLAIM, Request
from ..._protocol.decoding.lines import Frame
from ..._protocol.messages.system import InitMessage
from ..._protocol.state import Prompt
from ..._session.seam.extension import Extension
from .._http import Exchange
from .file import Json, Take, Trail
from .marks import Marks, with_each_text
from .replies import streamed
from .shelf import Shelf
from .trail import all_told, details_of, trail_of

# Sends the request to the API, and shows its status and each piece of its body to a function.
Forward = Callable[[Callable[[int, bytes], None]], Awaitable[None]]

_INTERRUPT_WAIT = 60.0


class Asked(NamedTuple):
    trail: Trail
    details: str
    marks: Marks


class Deck(Extension, ABC):
    """What playing and recording share: a request's trail, and paths that hold in any folder."""

    def __init__(self, shelf: Shelf, options: Options, secrets: Sequence[str]) -> None:
        self._shelf = shelf
        self._secrets = secrets
        self._is_far = is_far(options.launcher)
        system = filter(None, (options.system_prompt, options.append_system_prompt))
        self._system = [f"system prompt: {text}" for text in system]
        self._system += [f"agent {name}: {each.prompt}" for name, each in options.agents.items()]
        self._home = (options.env if self._is_far else variables_of(options)).get("HOME") or ""
        self._move_to(str(options.cwd or "."))
        self._played = Counter[Trail]()

    @abstractmethod
    async def answer(self, exchange: Exchange, request: Json, forward: Forward) -> None: ...

    def _move_to(self, cwd: str) -> None:
        """The first spelling is the CLI's own."""
        self._cwds = [cwd] if self._is_far else [os.path.realpath(absolute(cwd)), absolute(cwd)]

    def on_input(self, sent: Request | Reply) -> None:
        if isinstance(sent, Request) and sent.subtype == CLAIM:  # the CLI gets its folder late
            self._move_to(sent.fields["cwd"])

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in () if os.path.isabs(self._cwds[0]) else frames:
            if type(frame) is InitMessage and frame.cwd:
                self._cwds = [frame.cwd]

    async def before_turn(self, prompt: Prompt) -> ClaudeError | None:
        if prompt.is_own_command:  # the pool clears this CLI for another session
            self._played.clear()
        return None

    def _read(self, exchange: Exchange, request: Json) -> Asked:
        session = exchange.header(b"x-claude-code-session-id").decode("latin-1")
        marks = Marks(self._cwds, self._home, session, self._secrets, all_told(request))
        trail = (*map(marks.put_in, self._system), *trail_of(request, marks.put_in))
        return Asked(trail, details_of(request, marks.put_in), marks)

    def _next_take(self, asked: Asked, *, exactly: bool = False) -> Take | None:
        """Replies to the same request come in their order, and then the last one again."""
        near = [take for take in self._shelf.takes if take.trail == asked.trail]
        fitting = [take for take in near if take.details == asked.details]
        fitting = fitting or ([] if exactly else near)
        self._played[asked.trail] += 1
        return fitting[min(self._played[asked.trail], len(fitting)) - 1] if fitting else None

    async def _play(self, exchange: Exchange, request: Json, take: Take, marks: Marks) -> None:
        reply = with_each_text(take.reply, marks.take_out)
        if request.get("stream"):
            await exchange.begin(200, [(b"content-type", b"text/event-stream")])
            await exchange.write(b"".join(streamed(reply, unfinished=take.unfinished)))
        if take.unfinished:
            await trio.sleep(_INTERRUPT_WAIT)
        elif request.get("stream"):
            await exchange.end()
        else:
            await exchange.respond(200, reply)
