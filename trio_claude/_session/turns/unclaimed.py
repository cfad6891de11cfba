"""`Session.messages()`: what belongs to no turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NoReturn, Self

import trio

from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import State
from ..ending import Ending
from ..routing.router import Router
from ..seam.runner import ExtensionRunner


class Unclaimed:
    def __init__(
        self,
        state: State,
        ending: Ending,
        extensions: ExtensionRunner,
        router: Router,
        pass_over_continued: Callable[[], Awaitable[None]],
    ) -> None:
        self._mailbox = router.unclaimed
        self._state = state
        self._ending = ending
        self._extensions = extensions
        self._router = router
        self._pass_over_continued = pass_over_continued

    def start(self) -> Self:
        """From now on, none may be dropped unnoticed."""
        self._mailbox.in_use = True
        return self

    def close(self) -> None:
        """Its readers get nothing that comes from now on."""
        self._router.renew_unclaimed()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if not self._state.end:
            await self._pass_over_continued()
        message = await self._mailbox.receive(self._at_end)
        if type(message) is ResultMessage:
            try:
                error = await self._extensions.released(message)
            except trio.Cancelled:
                self._mailbox.put_back(message)
                raise
            if error:
                self._ending.report(error)
        return message

    async def _at_end(self) -> NoReturn:
        if self._state.failed and self._mailbox is self._router.unclaimed:
            await self._ending.raise_error()
        raise StopAsyncIteration
