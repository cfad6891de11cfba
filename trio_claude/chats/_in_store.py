"""A chat in a store. Its lease is held only while a turn runs, so any host can take the next."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import trio

from .._errors import log
from .._options.options import Options
from .._options.store import Record, Store
from .._protocol.errors import StoreError
from ..conversations._files import TRANSCRIPT, Files, cut_record, files_of
from ..conversations._in_store import erase
from ..conversations._saver import CLOSE_LIMIT, Saver
from ..conversations._sql import is_leased
from ..conversations._writer import call_store
from ._past import Change
from ._saving import ChatSaver, TurnWriter
from ._storage import ChatStorage


class ChatInStore(ChatStorage):
    def __init__(self, id: str, options: Options, store: Store) -> None:
        super().__init__(id, options)
        self._store = store
        self._writer = TurnWriter(store, id)
        self._files: Files = {}

    async def read(self) -> bytes:
        self._files = await call_store(lambda: files_of(self._store.load(self.id)))
        return self._files.get(TRANSCRIPT, b"")

    async def is_taken(self) -> bool:
        return await call_store(partial(is_leased, self._store, self.id))

    async def take(self) -> bool:
        return await call_store(self._writer.take)

    async def keep_up(self) -> None:
        """The session renews the lease too, but may have to wait for a slot."""
        while True:
            await trio.sleep(self._store.lease_seconds / 4)
            with suppress(StoreError):  # which the turn's commit will meet again
                await call_store(self._writer.renew)

    async def prepare(self, change: Change) -> tuple[Options, Saver]:
        files, self._files = self._files, {}
        data = files.get(TRANSCRIPT, b"")
        if change.keep < len(data):
            self._writer.add(cut_record(change.keep))
        self.add(change.more)
        options = self.options.replace(**{"resume" if data else "session_id": self.id})  # type: ignore[arg-type]
        files = {**files, TRANSCRIPT: change.applied_to(data)}
        return options, ChatSaver(self._store, options, self._writer, files)

    def add(self, entry: bytes) -> None:
        if entry:
            self._writer.add(Record(TRANSCRIPT, entry))

    def expect(self, prompt_uuid: str) -> None:
        self._writer.expected = prompt_uuid

    def confirm(self) -> None:
        self._writer.is_in_turn = True

    async def give_back(self) -> bool:
        try:
            return self._writer.has_given_back or await call_store(self._writer.give_back)
        except StoreError:  # if the turn is not saved, its caller has been told
            return False

    async def delete(self) -> None:
        if (lease := self._writer.lease) and lease.length:
            await call_store(partial(erase, self._store, lease))

    async def close(self) -> None:
        if self._writer.is_finished:
            return
        self._writer.is_finished = True
        with trio.move_on_after(CLOSE_LIMIT, shield=True):  # the thread carries on past that
            try:
                await call_store(self._writer.finish)
            except StoreError as error:
                log.warning("The chat %s stays busy until its lease runs out. %s", self.id, error)
