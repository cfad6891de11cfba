"""`ChatTurn`: a prompt or a decision, from the caller's request until its chat is free again."""

from __future__ import annotations

from contextlib import suppress

import trio

from .._errors import ClaudeError
from .._protocol.callbacks.permissions import Allow, Deny
from .._protocol.control.prompts import PromptInput
from .._session.turns.shared import SharedTurn
from ._line import Ticket

_TAKING_IN = 1.0


class ChatTurn(Ticket):
    """It has either a `prompt`, perhaps with an `id`, or a `verdict` on the call with that `id`."""

    def __init__(
        self,
        conversation: str,
        id: str | None,
        *,
        prompt: PromptInput = "",
        verdict: Allow | Deny | None = None,
    ) -> None:
        super().__init__(conversation)
        self.id = id
        self.prompt = prompt
        self.verdict = verdict
        self.asked_by: str | None = None  # the chat whose callback waits for it to have a place
        self.length: int | None = None  # of the transcript that a verdict goes on from
        self.starting = trio.CancelScope()
        self.started = trio.Event()  # or it has failed to
        self.shared: SharedTurn | None = None
        self.error: Exception | None = None  # of starting, or out of a callback
        self.stop_wanted = trio.Event()
        self.done = trio.Event()

    def withdraw(self, error: Exception | None = None) -> None:
        """Keep it from starting."""
        if not self.started.is_set():
            self.error, self.is_over = self.error or error, True
            self.starting.cancel()

    def abandon(self) -> None:
        """Its caller has left. A prompt that has its place still enters the history."""
        if self.verdict or not self.called.is_set():
            self.withdraw()
        self.stop_wanted.set()

    @property
    def is_ending(self) -> bool:
        return self.is_over or (self.stop_wanted.is_set() and self.started.is_set())

    async def stop_when_wanted(self, shared: SharedTurn) -> None:
        await self.stop_wanted.wait()
        if self.verdict is None:
            # The CLI forgets a prompt that it has not begun, and the user has sent this one.
            with trio.move_on_after(_TAKING_IN), suppress(ClaudeError):
                await anext(shared.messages())
        shared.cancel()
