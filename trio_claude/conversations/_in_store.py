"""Conversations in a store, with the methods of `InDirectory`. Everything here blocks."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from .._options.store import ConversationInfo, Lease, Record, Store
from .._protocol.errors import ConversationNotFoundError
from ._files import TRANSCRIPT, Files, files_of
from ._plain_copies import places_in
from ._summary import blank, summarised


class InStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def list(self, cwd: str | None, limit: int | None) -> Sequence[ConversationInfo]:
        return self._store.list(cwd, limit)

    def lines(self, id: str) -> Iterator[bytes]:
        return io.BytesIO(self.files(id)[TRANSCRIPT])

    def files(self, id: str) -> Files:
        files = files_of(self._store.load(id))
        if TRANSCRIPT not in files:
            raise not_found(id)
        return files

    def create(self, id: str, files: Files, beside: str | None = None) -> None:
        with self._leased(id) as lease:
            if lease.length:
                raise FileExistsError(f"The store already has {id}. Delete it first, or fork.")
            ended = files[TRANSCRIPT].removesuffix(b"\n") + b"\n"  # more will be appended
            self._write(lease, [Record(*each) for each in {**files, TRANSCRIPT: ended}.items()])

    def append(self, id: str, line: bytes) -> None:
        with self._leased(id) as lease:
            if not lease.length:
                raise not_found(id)
            self._write(lease, [Record(TRANSCRIPT, line)])

    def delete(self, id: str) -> None:
        with self._leased(id) as lease:
            if not lease.length:
                raise not_found(id)
            erase(self._store, lease)

    def _write(self, lease: Lease, records: Sequence[Record]) -> None:
        self._store.append(lease, lease.length, records, info_after(lease.id, lease.info, records))

    @contextmanager
    def _leased(self, id: str) -> Iterator[Lease]:
        lease = self._store.acquire(id)
        try:
            yield lease
        finally:
            self._store.release(lease)


def erase(store: Store, lease: Lease) -> None:
    for place in places_in(store.load(lease.id)):  # first, or a failure would be for good
        place.erase(lease.id)
    store.delete(lease)


def info_after(
    id: str, info: ConversationInfo | None, records: Sequence[Record]
) -> ConversationInfo:
    now = datetime.now(UTC)
    lines = b"".join(record.data for record in records if record.name == TRANSCRIPT)
    return summarised(info or blank(id, now), lines, now)


def not_found(id: str) -> ConversationNotFoundError:
    return ConversationNotFoundError(f"The store has no conversation {id}. Check the id.")
