"""A chat in a store. Its lease is held only while a turn runs, so any host can take the next."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec
import trio

from .._errors import log
from .._options.options import Options
from .._options.store import Record, Store
from .._process.launch import Launch
from .._protocol.errors import StoreError
from .._protocol.state import Prompt
from ..conversations._branching import line_of
from ..conversations._files import TRANSCRIPT, Files, cut_record, files_of
from ..conversations._in_store import erase
from ..conversations._opening import Opening, resuming
from ..conversations._saver import CLOSE_LIMIT, Saver
from ..conversations._sql import LastLease, SQLStore, forget, is_leased, stay_connected
from ..conversations._writer import Writer, call_store
from ._past import Change
from ._storage import ChatStorage


class _TurnWriter(Writer):
    """What is added outside a turn, such as by a CLI that exits, waits for the next or is lost."""

    is_in_turn = False
    is_finished = False
    has_given_back = False
    expected: str | None = None  # the prompt with which the turn begins

    def add(self, record: Record) -> None:
        super().add(record)
        if self.expected and line_of(record.data, self.expected):
            self.is_in_turn, self.expected = True, None

    @property
    def behind(self) -> bool:
        return self.is_in_turn and super().behind

    def take(self) -> bool:
        with self._lock:
            if self.is_finished:  # the call was abandoned before its thread began
                return False
            stay_connected(self._store, self, True)
            self.has_given_back = False
            before = self._length, self._info
            self.take_over()
            return before == (self._length, self._info)

    def save(self) -> None:
        with self._lock:
            if self.is_in_turn:
                super().save()
            elif self.lease:
                self._store.renew(self.lease)

    def save_and_give_back(self) -> None:
        """With one commit, where the store can. Otherwise `give_back` has the rest to do."""
        with self._lock:
            if (lease := self.lease) and self.behind and isinstance(self._store, SQLStore):
                self.lease = LastLease(*msgspec.structs.astuple(lease))
                self.save()
                forget(self._store, lease)
                self.lease, self.is_in_turn, self.has_given_back = None, False, True

    def let_go(self) -> None:
        """The lease is the chat's, and not the session's."""

    def give_back(self) -> bool:
        with self._lock:
            if self.behind:
                self.save()
            has_begun, self.is_in_turn, self.expected = self.is_in_turn, False, None
            super().let_go()
            return has_begun

    def finish(self) -> None:
        with self._lock:
            self.is_in_turn = False
            try:
                super().let_go()
            finally:
                stay_connected(self._store, self, False)


class _ChatSaver(Saver):
    """Even a new chat is resumed from a private copy, so no host keeps a plain one."""

    def __init__(self, store: Store, options: Options, writer: _TurnWriter, files: Files) -> None:
        super().__init__(store, options)
        self._writers[writer.id] = self._chat = writer
        self._prompt: Prompt | None = None
        self._last: int | None = None  # the number of the result that ends the turn
        self._first: list[tuple[str, Files]] = [(writer.id, files)]

    async def before_turn(self, prompt: Prompt) -> StoreError | None:
        self._prompt, self._last = prompt, None
        return await super().before_turn(prompt)

    def on_turn_end(self, prompt: Prompt) -> None:
        if prompt is self._prompt and prompt.result and not prompt.result.deferred:
            self._last = self._results

    def _save(self, writers: list[Writer], count: int) -> None:
        if count == self._last:
            self._chat.save_and_give_back()
        super()._save(writers, count)

    async def _opening(self, launch: Launch) -> Opening:
        id, files = self._first.pop()
        args = [arg for arg in launch.args if not arg.startswith("--session-id=")]
        return Opening(resuming(replace(launch, args=args), id, files), id)


class ChatInStore(ChatStorage):
    def __init__(self, id: str, options: Options, store: Store) -> None:
        super().__init__(id, options)
        self._store = store
        self._writer = _TurnWriter(store, id)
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
            if lease := self._writer.lease:
                with suppress(StoreError):  # which the turn's commit will meet again
                    await call_store(partial(self._store.renew, lease))

    async def prepare(self, change: Change) -> tuple[Options, Saver]:
        files, self._files = self._files, {}
        data = files.get(TRANSCRIPT, b"")
        if change.keep < len(data):
            self._writer.add(cut_record(change.keep))
        self.add(change.more)
        options = self.options.replace(**{"resume" if data else "session_id": self.id})  # type: ignore[arg-type]
        files = {**files, TRANSCRIPT: change.applied_to(data)}
        return options, _ChatSaver(self._store, options, self._writer, files)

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
