"""A chat in the CLI's own transcript. Only this host writes it, so there is no lease."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio

from .._errors import log
from .._options.options import Options
from .._protocol.errors import ConversationNotFoundError, StoreError
from ..conversations._branching import line_of
from ..conversations._in_directory import InDirectory
from ..conversations._plain_copies import Place
from ._past import Change
from ._storage import ChatStorage
from ._undo import change_file, read_whole, recover, settle

T = TypeVar("T")

_LOOK_AGAIN = 0.05


class ChatInFile(ChatStorage):
    def __init__(self, id: str, options: Options, place: Place) -> None:
        super().__init__(id, options)
        self._place = place
        self._path: Path | None = None
        self._unwritten = b""  # a new chat has no file until the CLI has made it
        self._undo: Change | None = None
        self._expected: str | None = None
        self._is_confirmed = False
        self._size: int | None = None  # after our last turn

    async def read(self) -> bytes:
        return await self._in_thread(lambda: read_whole(path) if (path := self._find()) else b"")

    async def take(self) -> bool:
        def is_unchanged() -> bool:
            if path := self._find():
                recover(path)
            return self._current_size() == self._size

        return await self._in_thread(is_unchanged)

    async def keep_up(self) -> None:
        while True:
            await trio.sleep(_LOOK_AGAIN)
            with suppress(StoreError):  # `give_back` tries again
                await self.flush()

    async def prepare(self, change: Change) -> tuple[Options, None]:
        if (path := self._path) is None:
            return self.options.replace(session_id=self.id), None
        self._undo = await self._in_thread(lambda: change_file(path, change))
        return self.options.replace(resume=self.id), None

    def add(self, entry: bytes) -> None:
        self._unwritten += entry

    async def flush(self) -> None:
        lines, self._unwritten = self._unwritten, b""
        try:
            if lines:
                lines = await self._in_thread(lambda: self._append(lines))
        finally:
            self._unwritten += lines

    def expect(self, prompt_uuid: str) -> None:
        self._expected = prompt_uuid

    def confirm(self) -> None:
        self._is_confirmed = True

    async def give_back(self) -> bool:
        try:
            await self.flush()
            if self._undo and self._is_confirmed:
                await self._in_thread(self._settle)
            self._size = await self._in_thread(self._current_size)
        except StoreError:
            return False
        return self._undo is None

    async def delete(self) -> None:
        await self._in_thread(lambda: self._place.erase(self.id))

    async def close(self) -> None:
        with trio.CancelScope(shield=True):  # bounded by one write to a local file
            try:
                await self.flush()
                if self._undo:
                    await self._in_thread(self._settle)
            except StoreError as error:
                log.warning("%s", error)

    def _find(self) -> Path | None:
        with suppress(ConversationNotFoundError):
            self._path = self._path or InDirectory(Path(self._place.config)).path(self.id)
        return self._path

    def _current_size(self) -> int | None:
        with suppress(FileNotFoundError):
            return os.path.getsize(path) if (path := self._find()) else None
        self._path = None
        return None

    def _settle(self) -> None:
        undo, self._undo = self._undo, None
        if path := self._path:
            has_prompt = self._expected and line_of(path.read_bytes(), self._expected)
            settle(path, None if self._is_confirmed or has_prompt else undo)

    def _append(self, lines: bytes) -> bytes:
        """Returns what is still unwritten."""
        if path := self._find():
            with open(path, "ab") as file:
                file.write(lines)
        return b"" if path else lines

    async def _in_thread(self, function: Callable[[], T]) -> T:
        try:
            return await trio.to_thread.run_sync(function)
        except OSError as error:
            raise StoreError(f"Cannot use the transcript of {self.id}: {error}") from error
