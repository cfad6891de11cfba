"""The seam for whatever watches a session: the core calls observers, and knows none of them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ..._errors import ClaudeError
from ..._process.launch import Launch
from ..._protocol.control.frames import ControlRequest
from ..._protocol.control.requests import Request
from ..._protocol.decoding.lines import Frame
from ..._protocol.messages.result import ResultMessage
from ..._protocol.messages.system import InitMessage
from ..._protocol.state import End, Prompt


class Handle(NamedTuple):
    """What an observer may do to its session."""

    read_file: Callable[[str], Awaitable[bytes | None]]  # where the CLI runs
    tell: Callable[[Request], object]
    end: Callable[[End, ClaudeError], None]


class Observer:
    """Sees a session's frames and the edges of its prompts. Each method does nothing by default.

    A `ClaudeError` from `saw` or `turn_began` ends the session, and loses no frame.
    """

    session: Handle  # from the handshake on

    def adapt(self, launch: Launch) -> Launch:
        """Change what is about to be started."""
        return launch

    async def run(self) -> None:
        """A task of the session, from after the handshake until it ends."""

    def saw(self, data: bytes, frames: list[Frame]) -> None:
        """`data` was read from the CLI, and completed `frames`. Take out any that are yours."""

    def admit(self) -> None:
        """Raise a `ClaudeError` to keep the next prompt from being sent."""

    def prompt_sent(self, prompt: Prompt, line: bytes) -> None:
        """Called in the task that sends it, before `line` is written."""

    def callback_starts(self, request: ControlRequest) -> None:
        """Called in the context that the callback will run in."""

    def turn_began(self, init: InitMessage) -> None:
        """The CLI has begun a turn, for a prompt of ours or of its own."""

    def result_came(self, result: ResultMessage) -> None:
        """Called for each result from the CLI, prompted or not, before its prompts end."""

    def prompt_ended(self, prompt: Prompt) -> None:
        """Called exactly once for each prompt that was sent."""

    def holds_back(self, result: ResultMessage) -> bool:
        """Whether `release` must be awaited before the program is given this result."""
        return False

    async def release(self, result: ResultMessage) -> None:
        """A `ClaudeError` from here takes the result's place."""
