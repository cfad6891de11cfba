"""What a store holds, and the protocol that it implements."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

import msgspec


class ConversationInfo(msgspec.Struct, frozen=True):
    """A conversation in a list. Without a title of its own, `title` is its first prompt."""

    id: str
    title: str
    cwd: str | None
    updated_at: datetime
    tag: str | None = None
    first_prompt: str = ""


class Record(msgspec.Struct, frozen=True):
    """A piece of one of a conversation's files. A store keeps both fields exactly."""

    name: str
    data: bytes


class Lease(msgspec.Struct, frozen=True):
    """The right to write one conversation, which had `length` records when it was granted."""

    id: str
    epoch: int
    length: int = 0
    info: ConversationInfo | None = None


@runtime_checkable
class Store(Protocol):
    """Keeps each conversation as a list of records. The methods block, and are called in threads.

    `renew`, `append` and `delete` raise `ConversationBusyError` once the lease has been released
    or granted to another. Any other exception counts as an outage.
    """

    lease_seconds: float

    def acquire(self, id: str) -> Lease:
        """Grant a lease with a higher epoch than any before, or raise `ConversationBusyError`."""

    def renew(self, lease: Lease) -> None:
        """Make the lease last `lease_seconds` from now."""

    def release(self, lease: Lease) -> None:
        """End the lease. One that was lost is left alone."""

    def append(
        self, lease: Lease, start: int, records: Sequence[Record], info: ConversationInfo
    ) -> None:
        """Commit `info`, and `records` from position `start` on. Skip those already there."""

    def load(self, id: str) -> Sequence[Record]:
        """Return the records in order; none for an unknown id."""

    def list(self, cwd: str | None, limit: int | None) -> Sequence[ConversationInfo]:
        """Return the conversations that have records, newest first."""

    def delete(self, lease: Lease) -> None:
        """Remove the records, but not the memory of the epoch."""
