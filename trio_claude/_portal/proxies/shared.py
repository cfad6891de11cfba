"""`SharedTurn`, held outside trio."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TypeVar

from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ResultMessage
from ..._session.turns import shared
from ...events import Event
from ...events._activity import Activity
from ..bridge import Bridge, feed_from
from ..faces import Face

T = TypeVar("T")

# The turn holds these in any case, so a reader's share needs no weighing.
_SHARE_ITEMS = 512


class SharedTurn:
    """A turn from `Session.start_turn`. Each reader starts at the beginning, however late it is.

    Readers never slow or stop the turn, and cancelling one affects no other.
    """

    def __init__(self, face: Face, real: shared.SharedTurn) -> None:
        self._face = face
        self._real = real

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SharedTurn) and other._real is self._real

    def __hash__(self) -> int:
        return hash(self._real)

    @property
    def prompt_id(self) -> str:
        """The prompt's uuid, which `Session.rewind_files` takes."""
        return self._real.prompt_id

    @property
    def result(self) -> ResultMessage | None:
        """The result, once it is in."""
        return self._real.result

    def messages(self) -> AsyncIterator[Message]:
        """Iterate over every message, ending with the result, as over a `Turn`."""
        return self._bridge(self._real.messages())

    def text_stream(self) -> AsyncIterator[str]:
        """Iterate over the main agent's text, as `Turn.text_stream` does."""
        return self._bridge(self._real.text_stream())

    def activity(self) -> AsyncIterator[Activity]:
        """Iterate over the tool calls, as `Turn.activity` does."""
        return self._bridge(self._real.activity())

    def events(self, after: int | None = None) -> AsyncIterator[Event]:
        """Iterate as `Turn.events` does, over the events with a `sequence_number` above `after`."""
        return self._bridge(self._real.events(after))

    async def wait(self) -> ResultMessage:
        """Return the result, or raise as `Turn.wait` does. Cancelling this stops only the wait."""
        return await self._face.call(self._real.wait)

    def cancel(self) -> None:
        """Interrupt the turn, without waiting. Readers get the rest, and the interrupted result."""
        self._face.check_process()
        self._face.portal.tell(self._real.cancel)

    def _bridge(self, items: AsyncIterator[T]) -> Bridge[T]:
        return Bridge(self._face, feed_from(lambda: items, _SHARE_ITEMS))
