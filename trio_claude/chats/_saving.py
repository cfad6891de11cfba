"""Saves a chat's session to its store, under a lease that lasts for one turn."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from .._options.options import Options
from .._options.store import Record, Store
from .._process.launch import Launch
from .._protocol.errors import StoreError
from .._protocol.state import Prompt
from ..conversations._branching import line_of
from ..conversations._files import Files
from ..conversations._opening import Opening, resuming
from ..conversations._saver import Saver
from ..conversations._sql import LastLease, SQLStore, forget, stay_connected
from ..conversations._writer import Writer


class TurnWriter(Writer):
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
            else:
                self.renew()

    def renew(self) -> None:
        with self._lock:  # or it might bring back a lease that has just run out
            if self.lease:
                self._store.renew(self.lease)

    def save_and_give_back(self) -> None:
        """With one commit, where the store can. Otherwise `give_back` has the rest to do."""
        with self._lock:
            if (lease := self.lease) and self.behind and isinstance(self._store, SQLStore):
                self.lease = LastLease(*msgspec.structs.astuple(lease))
                self.save()
                forget(self._store, lease)
                self.is_in_turn, self.expected = False, None
                self.lease, self.has_given_back = None, True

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


class ChatSaver(Saver):
    """Even a new chat is resumed from a private copy, so no host keeps a plain one."""

    def __init__(self, store: Store, options: Options, writer: TurnWriter, files: Files) -> None:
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
