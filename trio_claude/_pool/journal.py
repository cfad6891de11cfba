"""A batch's journal: one line of JSON for each job that has ended."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from .._errors import JournalError
from .._files import open_alone, write_all
from .._protocol.decoding.lines import UNREADABLE
from .._protocol.messages.envelope import Findings
from .._protocol.messages.result import ResultMessage
from .._protocol.values.encoding import to_json
from .._protocol.values.salvage import salvage
from .identity import Identities, fingerprint
from .jobs import Job, Outcome, shortfall

VERSION = 1
LONGEST_LINE = 256 * 1024 * 1024  # it holds an answer twice
BEGUN = "It has begun."  # the error of a job with a `session_id`, until it ends

_OPENING = b'{"version":'
_BOM = b"\xef\xbb\xbf"
_FIRST_READ = 64 * 1024


class _Version(msgspec.Struct):
    version: int


class _Line(_Version):
    id: str | int
    job: str  # its fingerprint
    attempts: int
    cost_usd: float
    error: str | None = None
    text: str | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")


class Key(NamedTuple):
    id: str | int
    fingerprint: str


class _Done(NamedTuple):
    fingerprint: str
    offset: int
    length: int


class Journal:
    """It holds each job's key in memory, and reads a stored outcome back when that is wanted."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.cost_usd = 0.0  # of every earlier run
        self._file = file
        self._name = name
        self._done: dict[str | int, _Done] = {}
        self._begun: set[str | int] = set()
        self._seen = Counter[str | int]()
        self._identities = Identities()

    def load(self) -> None:
        try:
            self._load()
        except OSError as error:
            raise JournalError(f"Cannot read {self._name}: {error}. Choose another.") from error

    def _load(self) -> None:
        offset, last = self._file.seek(0), b"\n"
        for number in itertools.count(1):
            if not (data := self._read_line(number)):
                break
            try:
                self._take(data, offset)
            except UNREADABLE as error:
                if not self._is_torn_end(data, is_first=not offset):
                    raise self._bad_line(number, error) from None
                self._file.truncate(offset)
                break
            offset, last = offset + len(data), data[-1:]
        if last != b"\n":
            self._write(b"\n")

    def _read_line(self, number: int) -> bytes:
        data = self._file.readline(_FIRST_READ)
        if len(data) < _FIRST_READ or data.endswith(b"\n"):
            return data
        if not _bare(data).startswith(b"{"):
            raise self._bad_line(number, "it is no JSON object")
        if len(data := data + self._file.readline(LONGEST_LINE)) > LONGEST_LINE:
            raise self._bad_line(number, f"it is over {LONGEST_LINE:,} bytes long")
        return data

    def _is_torn_end(self, data: bytes, *, is_first: bool) -> bool:
        """As a kill leaves it, or a power cut with its NULs. An editor may have added newlines."""
        data, rest = _bare(data if is_first else data.rstrip(b"\0")), self._file.read(_FIRST_READ)
        is_last = not rest.strip() and len(rest) < _FIRST_READ
        return is_last and _OPENING.startswith(data[: len(_OPENING)]) and _is_cut_off(data)

    def _bad_line(self, number: int, why: object) -> JournalError:
        return JournalError(
            f"Line {number} of {self._name} is not a journal's ({why}). "
            "Check the path, or delete that line."
        )

    def _take(self, data: bytes, offset: int) -> None:
        if _bare(data):
            line = self._decode(data)
            # The first release recorded a job that had stopped short as a success.
            if line.error is None and not shortfall(_result_in(line)):
                self._done[line.id] = _Done(line.job, offset, len(data))
            elif line.error == BEGUN:
                self._begun.add(line.id)
            self.cost_usd += line.cost_usd

    def _decode(self, data: bytes) -> _Line:
        data = _bare(data)
        if (version := msgspec.json.decode(data, type=_Version).version) != VERSION:
            raise JournalError(f"{self._name} has version {version}. Upgrade trio-claude.")
        return msgspec.json.decode(data, type=_Line)

    def key_of(self, job: Job) -> Key:
        """Call this once for each job, in order."""
        content = fingerprint(job)
        if job.id is None:
            return Key(self._id_for(job, content), content)
        id = _writable(job.id) if isinstance(job.id, str) else job.id
        if self._count(id) > 1:
            raise JournalError(f"Two jobs have the id {job.id!r}. Give each its own.")
        if (done := self._done.get(id)) and done.fingerprint != content:
            raise JournalError(
                f"The job {job.id!r} has changed since it succeeded in {self._name}. "
                "Give it a new id, or use another journal."
            )
        return Key(id, content)

    def _id_for(self, job: Job, content: str) -> str:
        """The same job may be wanted several times, so each is numbered."""
        first, second = f"{content}-1", f"{content}-2"
        if first not in self._done and second not in self._done:
            identity = self._identities.of(job, content)
            return f"{identity}-{self._count(identity)}"
        # The first release knew every job by its fingerprint, whatever its callbacks held.
        number = self._count(content)
        with suppress(JournalError):
            if self._identities.of(job, content) == content:
                return f"{content}-{number}"
        if number == 1 and second not in self._done:
            return first
        raise JournalError(
            f"{self._name} cannot tell the jobs {job.prompt!r:.60} apart, as they differ only in "
            f"what a callback holds. Give each an id. To keep their answers, use {first!r}, "
            f"{second!r} and so on, in the order in which they were first run."
        )

    def _count(self, name: str | int) -> int:
        self._seen[name] += 1
        return self._seen[name]

    def has_begun(self, key: Key) -> bool:
        return key.id in self._begun

    def stored(self, key: Key, job: Job) -> Outcome | None:
        if (done := self._done.get(key.id)) is None:
            return None
        try:
            line = self._decode(os.pread(self._file.fileno(), done.length, done.offset))
            if line.id == key.id:
                return Outcome(job, _result_in(line), None, line.attempts, line.cost_usd)
        except (OSError, *UNREADABLE):
            pass
        raise JournalError(f"{self._name} was changed while the batch ran. Run it again.")

    def record(self, key: Key, outcome: Outcome, error: str | None) -> None:
        """With `error`, the job is not done."""
        line = _Line(VERSION, *key, outcome.attempts, outcome.cost_usd, error and _writable(error))
        if outcome.result and error is None:
            line.text, line.result = outcome.result.text, msgspec.Raw(outcome.result.raw)
        if len(data := to_json(line) + b"\n") > LONGEST_LINE:
            raise JournalError(f"The answer to {key.id!r} is too long for a journal. Ask for less.")
        self._write(data)

    def _write(self, data: bytes) -> None:
        size = (ours := os.fstat(self._file.fileno())).st_size
        if not ours.st_nlink:  # as an editor or `sed -i` does it
            raise JournalError(
                f"{self._name} was replaced or deleted as the batch ran. Run it again."
            )
        try:
            write_all(self._file, data)
        except OSError as error:
            with suppress(OSError):  # or a shorter line could follow half of this one
                os.ftruncate(self._file.fileno(), size)
            raise JournalError(f"Cannot write {self._name}: {error}. Make room.") from error


def _is_cut_off(data: bytes) -> bool:
    try:
        msgspec.json.decode(data.rstrip(b".eE+-"), type=msgspec.Raw)  # half a number is malformed
    except UNREADABLE as error:
        return "truncated" in str(error)
    return False


def _writable(text: str) -> str:
    """A file name that is not UTF-8 holds lone surrogates."""
    return text.encode(errors="backslashreplace").decode()


def _bare(data: bytes) -> bytes:
    return data.removeprefix(_BOM).strip()


def _result_in(line: _Line) -> ResultMessage:
    result: ResultMessage = salvage(msgspec.json.decode(line.result), ResultMessage)
    force_setattr(result, "_line", bytes(line.result))
    force_setattr(result, "_findings", Findings(0.0, line.text))
    return result


@contextmanager
def open_journal(path: str | os.PathLike[str]) -> Iterator[Journal]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_alone(path, os.O_RDWR | os.O_APPEND))
        except BlockingIOError:
            raise JournalError(f"Another run is using the journal {path}. Wait for it.") from None
        except OSError as error:
            raise JournalError(f"Cannot open the journal: {error}. Choose another.") from error
        yield Journal(file, os.fspath(path))
