"""The library for scripts with no event loop: the same names and methods, without `await`.

Each blocking call takes `timeout=`. Past it the call is cancelled, and raises an error that is both
a `TimeoutError` and a `TurnTimeoutError`. For a `with` block it covers every call inside, and for
an iterator each item. The `timeout` of a pool's `map` and `run` is for each prompt, as in trio.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ._portal import library, proxies
from ._portal.blocking import BlockingIterator, BlockingProxy, blocking
from ._portal.faces import Blocking
from ._protocol.control.prompts import PromptInput
from ._protocol.messages.conversation import Message
from ._session.turns import turn
from .conversations._conversations import Location

__all__ = [
    "Conversations",
    "Pool",
    "Session",
    "SharedTurn",
    "Turn",
    "ask",
    "open_pool",
    "open_session",
    "query",
]

_FACE = Blocking()
_openers = proxies.Openers(_FACE)
open_session, query = blocking(_openers.open_session), blocking(_openers.query)
ask, open_pool = blocking(_openers.ask), blocking(_openers.open_pool)
_send = blocking(proxies.Session.send)


class Session(BlockingProxy, of=proxies.Session):
    """As `trio_claude.Session`. `close` is another name for `aclose`."""

    close = blocking(proxies.Session.aclose)

    def send(
        self,
        prompt: PromptInput | Iterator[PromptInput],
        *,
        expand: bool = False,
        timeout: float | None = None,
    ) -> str | None:
        """Write a prompt, or each that an iterator yields."""
        prompts: Iterable[PromptInput] = prompt if isinstance(prompt, Iterator) else [prompt]
        return [None, *(_send(self, each, expand=expand, timeout=timeout) for each in prompts)][-1]


class Turn(BlockingProxy, of=turn.Turn):
    """As `trio_claude.Turn`."""

    def __iter__(self) -> Iterator[Message]:
        return BlockingIterator(aiter(self._held))

    def __next__(self) -> Message:
        message: Message = next(BlockingIterator(self._held))
        return message


class SharedTurn(BlockingProxy, of=proxies.SharedTurn):
    """As `trio_claude.SharedTurn`."""


class Pool(BlockingProxy, of=proxies.Pool):
    """As `trio_claude.Pool`."""


class Conversations(BlockingProxy, of=library.Conversations):
    """As `trio_claude.conversations.Conversations`."""

    def __init__(self, source: Location | None = None) -> None:
        super().__init__(library.Conversations(_FACE, source))
