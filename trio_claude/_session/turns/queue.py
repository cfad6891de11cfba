"""Turns from several tasks run one at a time, in order."""

from __future__ import annotations

from collections.abc import Callable

import trio

from ..._callbacks.caller import caller_of


class TurnQueue:
    def __init__(self) -> None:
        self.holder: object = None
        # Not a Lock: whichever task reads a turn's result frees the session.
        self._vacancy = trio.Semaphore(1)

    async def enter(self) -> Callable[[], None]:
        """Wait for this task's turn. Returns the function that ends it, which is idempotent."""
        await self._vacancy.acquire()
        self.holder = caller_of().identity
        left = False

        def leave() -> None:
            nonlocal left
            if not left:
                left, self.holder = True, None
                self._vacancy.release()

        return leave
