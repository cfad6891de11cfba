"""The seam for whatever watches a session: the core calls observers, and knows none of them."""

from __future__ import annotations

from .._protocol.frames import Frame
from .._protocol.state import Prompt
from .._protocol.system import InitMessage


class Observer:
    """Sees a session's frames and the edges of its prompts. Each method does nothing by default.

    A `ClaudeError` from `saw` or `turn_began` ends the session, and loses no frame.
    """

    def saw(self, data: bytes, frames: list[Frame]) -> None:
        """`data` was read from the CLI, and completed `frames`. They have not been routed yet."""

    def prompt_sent(self, prompt: Prompt) -> None:
        """Called in the task that sends it."""

    def turn_began(self, init: InitMessage) -> None:
        """The CLI has begun a turn, for a prompt of ours or of its own."""

    def prompt_ended(self, prompt: Prompt) -> None:
        """Called exactly once for each prompt that was sent."""
