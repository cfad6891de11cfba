"""`Options.store`: saves the CLI's mirror of its transcript.

A turn's entries come before its result, so the result waits for one commit of all that has come.
"""

from __future__ import annotations

import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec
import trio

from .._errors import ClaudeError, log
from .._options.options import Options
from .._options.store import Record, Store
from .._process.launch import Launch
from .._protocol.decoding.lines import Frame
from .._protocol.errors import ConversationBusyError, StoreError
from .._protocol.messages.conversation import UnknownMessage
from .._protocol.messages.result import ResultMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension
from ._files import ID, SAVED_OUTPUT, SIDE_FILE, TRANSCRIPT, entry_line
from ._opening import Opening, opening, resuming, stored_files
from ._plain_copies import place_for
from ._writer import CALL_LIMIT, Writer, call_store

_RETRY_FOR = 5.0
_RETRY_DELAY = 0.25
_LONGEST_WAIT = 3 * CALL_LIMIT
CLOSE_LIMIT = 1.0
_PATH = re.compile(rf".*/({ID.pattern})(?:\.jsonl|/({SIDE_FILE.pattern}))", re.DOTALL)


class _Entries(msgspec.Struct, rename="camel"):
    file_path: str
    entries: list[msgspec.Raw]


class Saver(Extension):
    def __init__(self, store: Store, options: Options) -> None:
        self._store = store
        self._options = options
        self._writers: dict[str, Writer] = {}
        self._left: list[Writer] = []  # conversations that the CLI has left, as by /clear
        self._outputs: dict[str, tuple[Writer, str]] = {}  # large ones to fetch, by path
        self._fetched: set[tuple[Writer, str]] = set()
        self._origin: str | None = None  # the conversation that was resumed, or forked
        self._current: str | None = None
        self._results = 0
        self._saved = 0  # how many of those are committed. Threads set it, even abandoned ones.
        # By a result's id: its number, or `None` if nothing of its turn was mirrored.
        self._numbers: dict[int, int | None] = {}
        self._has_entries = False  # since the last result
        self._unmirrored: tuple[Record, ...] = ()
        self._place = place_for(options)
        self._begun: set[Writer] = set()
        # A pool's /clear begins a conversation, which is not saved until somebody uses it.
        self._is_own_command = False
        self._unused: set[str] = set()
        self._error: StoreError | None = None  # of the last attempt to save
        self._given_up = False
        self._due = trio.Event()
        self._attempted = trio.lowlevel.ParkingLot()
        self._saving = trio.CancelScope()

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Launch]:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_saving)
            nursery.start_soon(self._close_when_reaped)
            launch, self._origin, self._unmirrored = await self._opening(launch)
            yield launch

    async def _opening(self, launch: Launch) -> Opening:
        return await opening(self._store, self._options, launch, self._writer)

    async def before_turn(self, prompt: Prompt) -> StoreError | None:
        self._is_own_command = prompt.is_own_command
        if not self._is_own_command:
            for id in self._unused - {self._current}:  # it was cleared again
                del self._writers[id]
            self._unused.clear()
        # Going on starts from the store's copy, which must not lack the end.
        return await self._catch_up() if prompt.call else None

    async def reopen(self, launch: Launch, session_id: str) -> Launch:
        """The lease is kept."""
        return resuming(launch, session_id, await stored_files(self._store, session_id))

    async def read(self, id: str) -> bytes:
        return (await stored_files(self._store, id))[TRANSCRIPT]

    async def append(self, id: str, entry: bytes) -> None:
        self._writer(id).add(Record(TRANSCRIPT, entry))
        if error := await self._catch_up():
            raise error

    async def _catch_up(self) -> StoreError | None:
        self._results += 1
        self._due.set()
        return await self._wait_until_saved(self._results, None)

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        others = []
        for frame in frames:
            if type(frame) is UnknownMessage and frame.type == "transcript_mirror":
                self._on_entries(frame)
                continue
            if type(frame) is ResultMessage:
                self._on_result(frame)
            others.append(frame)
        frames[:] = others

    def _on_entries(self, frame: UnknownMessage) -> None:
        try:
            mirrored = msgspec.json.decode(frame.raw, type=_Entries)
        except msgspec.DecodeError as error:
            return self._give_up(
                StoreError(f"Cannot save what this CLI mirrors ({error}). Upgrade.")
            )
        if not (path := _PATH.fullmatch(mirrored.file_path)):
            return None
        writer, name = self._writer(path[1]), path[2] or TRANSCRIPT
        if writer not in self._begun:
            self._begun.add(writer)
            for record in (*([self._place.record()] if self._place else ()), *self._unmirrored):
                writer.add(record)
            self._unmirrored = ()
        kept = []
        for entry in map(bytes, mirrored.entries):
            if entry.startswith(b'{"type":"agent_metadata"'):  # which the CLI keeps in a file apart
                writer.add(Record(name.removesuffix(".jsonl") + ".meta.json", entry))
            else:
                kept.append(entry + b"\n")
        if lines := b"".join(kept):
            writer.add(Record(name, lines))
            self._has_entries = True
        for found in SAVED_OUTPUT.finditer(lines):
            folder, output = msgspec.json.decode(b'"%b"' % found[1]), found[2].decode()
            # A tool can print any path, so only a conversation's own folder is read.
            if (
                folder[-37:-1] in (writer.id, self._origin)
                and (writer, output) not in self._fetched
            ):
                self._fetched.add((writer, output))
                self._outputs[folder + output] = writer, output
                self._due.set()

    def _on_result(self, result: ResultMessage) -> None:
        if result.session_id:
            self._current = result.session_id
            self._left = [each for each in self._writers.values() if each.id != result.session_id]
        writer = self._writers.get(result.session_id or "")
        self._numbers[id(result)] = self._results = self._results + 1
        if result.num_turns and not result.is_error and not (writer and self._has_entries):
            self._numbers[id(result)] = None
        elif writer and result.total_cost_usd:
            writer.add(Record(TRANSCRIPT, _cost_entry(writer.id, result)))
        self._has_entries = False
        self._due.set()

    def _writer(self, id: str) -> Writer:
        if self._is_own_command and id not in self._writers:
            self._unused.add(id)
        return self._writers.setdefault(id, Writer(self._store, id))

    def _writers_in_use(self) -> list[Writer]:
        return [each for each in self._writers.values() if each.id not in self._unused]

    async def before_result(self, result: ResultMessage) -> StoreError | None:
        if (number := self._numbers.pop(id(result), 0)) is None:
            return StoreError(
                "The CLI mirrored nothing of this turn, so it is not saved. Check that it can "
                "write to the projects folder in its config directory.",
                result,
            )
        return await self._wait_until_saved(number, result)

    async def _wait_until_saved(
        self, number: int, result: ResultMessage | None
    ) -> StoreError | None:
        retry_until = trio.current_time() + _RETRY_FOR
        with trio.move_on_after(_LONGEST_WAIT):
            while self._saved < number and not self._given_up:
                await self._attempted.park()
                if self._error and not self._given_up:
                    if trio.current_time() > retry_until:
                        break
                    await trio.sleep(_RETRY_DELAY)
                    self._due.set()
        if self._saved >= number:
            return None
        if self._error is None:
            return StoreError("The store had not yet taken this turn, so it may be lost.", result)
        error = type(self._error)(f"The turn is not saved. {self._error}", result)
        error.__cause__ = self._error
        return error

    async def _keep_saving(self) -> None:
        """The only task that saves, so an error is seen once. It keeps the leases too."""
        with self._saving:
            while True:
                with trio.move_on_after(self._store.lease_seconds / 4):
                    await self._due.wait()
                self._due, count = trio.Event(), self._results
                try:
                    await self._fetch_outputs()
                    await call_store(partial(self._save, self._writers_in_use(), count))
                except ConversationBusyError as error:
                    self._give_up(error)
                except StoreError as error:  # it goes to whoever waits for a result
                    self._error = error
                else:
                    self._error = None
                self._attempted.unpark_all()

    def _save(self, writers: list[Writer], count: int) -> None:
        for writer in writers:
            writer.save()
            if writer in self._left:
                writer.let_go()
        self._saved = max(self._saved, count)

    def _give_up(self, error: StoreError) -> None:
        self._error, self._given_up = error, True
        self._saving.cancel()
        self._attempted.unpark_all()
        self.session.end(error)

    async def _close_when_reaped(self) -> None:
        try:
            await self.session.reaped.wait()
        finally:
            self._saving.cancel()
            await self._close()

    async def _fetch_outputs(self) -> None:
        while self._outputs:
            path = next(iter(self._outputs))
            data = await self.session.read_file(path)
            writer, name = self._outputs.pop(path)
            if data is not None:
                writer.add(Record(name, data))

    async def _close(self) -> None:
        writers = self._writers_in_use()
        for writer in writers:
            writer.closed = True

        def save_and_let_go() -> None:
            for writer in writers:
                with suppress(Exception):  # the warning below says what is lost
                    try:
                        if writer.behind:
                            writer.save()
                    finally:
                        writer.let_go()

        # Shielded, so that a cancelled turn is saved too. The thread carries on past the limit.
        with trio.move_on_after(CLOSE_LIMIT, shield=True), suppress(ClaudeError):
            with trio.move_on_after(CLOSE_LIMIT / 2):
                await self._fetch_outputs()
            await call_store(save_and_let_go)
        if behind := [writer.id for writer in writers if writer.behind]:
            log.warning("The store has not taken the end of %s.", " and ".join(behind))
        elif not self._given_up:
            self._saved = self._results
        self._given_up = True
        self._attempted.unpark_all()


def _cost_entry(id: str, result: ResultMessage) -> bytes:
    """The CLI writes its own only as it exits, which a killed host never hears."""
    times = ("APIDuration", "APIDurationWithoutRetries", "ToolDuration", "Duration")
    return entry_line(
        "cost-state",
        id,
        totalCostUSD=result.total_cost_usd,
        modelUsage=result.data.get("modelUsage", {}),
        startTime=int(time.time() * 1000),
        hasUnknownModelCost=False,
        **{f"total{name}": 0 for name in (*times, "LinesAdded", "LinesRemoved")},
    )
