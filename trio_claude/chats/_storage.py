"""Where one chat is kept, for the life of one CLI. It is written only while a turn runs."""

from __future__ import annotations

from .._options.options import Options
from ..conversations._saver import Saver
from ._past import Change


class ChatStorage:
    """This one keeps nothing, as a fake with no store does."""

    def __init__(self, id: str, options: Options) -> None:
        self.id = id
        self.options = options

    async def read(self) -> bytes:
        """The transcript, which is empty for a new chat."""
        return b""

    async def is_taken(self) -> bool:
        """Whether a host is known to be in mid-turn."""
        return False

    async def take(self) -> bool:
        """Become the one writer, and return whether nobody else has written since `give_back`.

        Raises `ConversationBusyError` while another host is the writer.
        """
        return True

    async def keep_up(self) -> None:
        """Runs beside a CLI's first turn."""

    async def prepare(self, change: Change) -> tuple[Options, Saver | None]:
        """After `read`: how to start a CLI on the changed transcript."""
        return self.options.replace(resume=self.id), None

    def add(self, entry: bytes) -> None:
        """Add a line to the transcript, by the end of the turn."""

    async def flush(self) -> None:
        """Where a kill could lose them, write the lines now."""

    def expect(self, prompt_uuid: str) -> None:
        """The change holds once the transcript has this prompt. Otherwise `close` undoes it."""

    def confirm(self) -> None:
        """The change holds in any case."""

    async def give_back(self) -> bool:
        """Save the turn and stop being the writer. Returns whether the CLI may serve another."""
        return True

    async def delete(self) -> None:
        """After `take`."""

    async def close(self) -> None:
        """The CLI is gone, or was never started. This is bounded, and cannot be cancelled."""
