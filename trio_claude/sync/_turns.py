"""The blocking `Turn` and `SharedTurn`."""

from __future__ import annotations

from collections.abc import Iterator

from .._options import checks
from .._portal.proxies import shared
from .._protocol.messages.conversation import Message
from .._protocol.messages.result import ResultMessage
from .._session.turns import turn
from ..events import Event, Response
from ..events._activity import Activity
from ._scope import Scope


class Turn:
    """One prompt and its answer, from `Session.turn` or `query`.

    Read it once, in one thread at a time: iterate over it for every `Message`, ending with the
    `ResultMessage`, or use `text_stream`, `events`, `response` or `wait`. It is always safe to
    `break`, and a read that times out loses nothing. `Session.start_turn` is for several readers.
    """

    def __init__(self, proxy: turn.Turn, scope: Scope) -> None:
        self._proxy = proxy
        self._scope = scope

    @property
    def prompt_id(self) -> str:
        """The prompt's uuid, which `Session.rewind_files` takes."""
        return self._proxy.prompt_id

    @property
    def result(self) -> ResultMessage | None:
        """The result, once it is in. After leaving early: the interrupted one, with its cost."""
        return self._proxy.result

    def __iter__(self) -> Iterator[Message]:
        return self._scope.items(aiter(self._proxy))

    def __next__(self) -> Message:
        return next(self._scope.items(self._proxy))

    def text_stream(self, *, timeout: float | None = None) -> Iterator[str]:
        """Iterate over the main agent's text as it is written. Raises as `wait` does.

        Text may repeat after an API retry; `result.text` and `events` are exact.
        """
        return self._scope.items(self._proxy.text_stream(), timeout)

    def events(self, *, timeout: float | None = None) -> Iterator[Event]:
        """Iterate over the turn as Open Responses events.

        The last event is always a terminal one. After `response.failed`, this raises as `wait`
        does.
        """
        return self._scope.items(self._proxy.events(), timeout)

    def activity(self, *, timeout: float | None = None) -> Iterator[Activity]:
        """Iterate over `ToolStarted` and `ToolFinished` items. Raises as `wait` does."""
        return self._scope.items(self._proxy.activity(), timeout)

    def response(self, *, timeout: float | None = None) -> Response:
        """Wait for the response object that `events` ends with. Raises as `wait` does."""
        return self._scope.call(self._proxy.response(), timeout)

    def wait(self, *, timeout: float | None = None) -> ResultMessage:
        """Skip the unread messages and return the result.

        Raises `TurnFailedError` if the turn failed; an interrupt that the program asked for is
        no failure. A timeout leaves the turn running until its block is left.
        """
        return self._scope.call(self._proxy.wait(), timeout)


class SharedTurn:
    """A turn from `Session.start_turn`. Each reader starts at the beginning, however late it is.

    Readers, in any threads, never slow or stop the turn, and one's timeout affects no other.
    """

    def __init__(self, proxy: shared.SharedTurn, scope: Scope) -> None:
        self._proxy = proxy
        self._scope = scope

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SharedTurn) and other._proxy == self._proxy

    def __hash__(self) -> int:
        return hash(self._proxy)

    @property
    def prompt_id(self) -> str:
        """The prompt's uuid, which `Session.rewind_files` takes."""
        return self._proxy.prompt_id

    @property
    def result(self) -> ResultMessage | None:
        """The result, once it is in."""
        return self._proxy.result

    def messages(self, *, timeout: float | None = None) -> Iterator[Message]:
        """Iterate over every message, ending with the result, as over a `Turn`."""
        return self._scope.items(self._proxy.messages(), timeout)

    def text_stream(self, *, timeout: float | None = None) -> Iterator[str]:
        """Iterate over the main agent's text, as `Turn.text_stream` does."""
        return self._scope.items(self._proxy.text_stream(), timeout)

    def activity(self, *, timeout: float | None = None) -> Iterator[Activity]:
        """Iterate over the tool calls, as `Turn.activity` does."""
        return self._scope.items(self._proxy.activity(), timeout)

    def events(self, after: int | None = None, *, timeout: float | None = None) -> Iterator[Event]:
        """Iterate as `Turn.events` does, over the events with a `sequence_number` above `after`."""
        return self._scope.items(self._proxy.events(after), timeout)

    def wait(self, *, timeout: float | None = None) -> ResultMessage:
        """Return the result, or raise as `Turn.wait` does. A timeout stops only the wait."""
        return self._scope.call(self._proxy.wait(), timeout)

    def cancel(self, *, timeout: float | None = None) -> None:
        """Interrupt the turn, without waiting. Readers get the rest, and the interrupted result."""
        checks.optional(checks.seconds)("timeout", timeout)  # which it cannot pass
        self._proxy.cancel()
