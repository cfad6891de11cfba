"""A batch's journal: one line of JSON for each job that has ended."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from .._errors import JournalError
from .._files import open_alone, write_all
from .._protocol.decoding.lines import decode_any, finish
from .._protocol.messages.envelope import Findings
from .._protocol.messages.result import ResultMessage
from .._protocol.values.encoding import to_json
from .._protocol.values.schema import output_schema
from .jobs import Job, Outcome

VERSION = 1

_OPENING = b'{"version":'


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


class Journal:
    """It holds each job's key in memory, and reads a stored outcome back when that is wanted."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.cost_usd = 0.0  # of every earlier run
        self._file = file
        self._name = name
        self._done: dict[str | int, tuple[str, int]] = {}  # to its fingerprint and its offset
        self._seen = Counter[str | int]()

    def load(self) -> None:
        self._file.seek(0)
        offset, data = 0, b"\n"
        for number, data in enumerate(self._file, 1):
            try:
                if data.strip():
                    line = self._decode(data)
                    self.cost_usd += line.cost_usd
                    if line.error is None:
                        self._done[line.id] = line.job, offset
            except msgspec.DecodeError as error:
                if data.endswith(b"\n") or not _OPENING.startswith(data[: len(_OPENING)]):
                    raise JournalError(
                        f"Line {number} of {self._name} is not a journal's ({error}). "
                        "Check the path, or delete that line."
                    ) from None
                self._file.truncate(offset)  # torn by a kill
                return
            offset += len(data)
        if not data.endswith(b"\n"):
            self._write(b"\n")

    def _decode(self, data: bytes) -> _Line:
        data = data.removeprefix(b"\xef\xbb\xbf")
        if (version := msgspec.json.decode(data, type=_Version).version) != VERSION:
            raise JournalError(f"{self._name} has version {version}. Upgrade trio-claude.")
        return msgspec.json.decode(data, type=_Line)

    def key_of(self, job: Job) -> Key:
        """Call this once for each job, in order."""
        fingerprint = _fingerprint(job)
        name = fingerprint if job.id is None else job.id
        self._seen[name] += 1
        if job.id is None:  # the same prompt may be wanted several times
            return Key(f"{fingerprint}-{self._seen[name]}", fingerprint)
        if self._seen[name] > 1:
            raise JournalError(f"Two jobs have the id {job.id!r}. Give each its own.")
        if self._done.get(job.id, (fingerprint,))[0] != fingerprint:
            raise JournalError(
                f"The job {job.id!r} has changed since it succeeded in {self._name}. "
                "Give it a new id, or use another journal."
            )
        return Key(job.id, fingerprint)

    def stored(self, key: Key, job: Job) -> Outcome | None:
        if key.id not in self._done:
            return None
        self._file.seek(self._done[key.id][1])
        line = self._decode(self._file.readline())
        result = finish(decode_any(bytes(line.result)), bytes(line.result))
        if not isinstance(result, ResultMessage):
            raise JournalError(f"{self._name} has no result for {key.id!r}. Delete its line.")
        force_setattr(result, "_findings", Findings(0.0, line.text))
        return Outcome(job, result, None, line.attempts, line.cost_usd)

    def record(self, key: Key, outcome: Outcome) -> None:
        line = _Line(VERSION, *key, outcome.attempts, outcome.cost_usd)
        if outcome.result:
            line.text, line.result = outcome.result.text, msgspec.Raw(outcome.result.raw)
        else:
            line.error = str(outcome.error)
        self._write(to_json(line) + b"\n")

    def _write(self, data: bytes) -> None:
        try:
            write_all(self._file, data)
        except OSError as error:
            raise JournalError(f"Cannot write {self._name}: {error}. Make room.") from error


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


def _fingerprint(job: Job) -> str:
    """It is stored, so it must come out the same in every process and every release."""
    changes = dict(job.changes)
    if not isinstance(changes.get("output_type"), Mapping | None):
        changes["output_type"] = output_schema(changes["output_type"])
    return hashlib.sha256(to_json(_stable([job.prompt, changes]))).hexdigest()[:32]


def _set_fields(value: Any, fields: Iterable[Any]) -> dict[str, Any]:
    """So that a field which is added later, and left at its default, changes no fingerprint."""
    defaults = {
        f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields
    }
    return {n: getattr(value, n) for n, default in defaults.items() if getattr(value, n) != default}


def _stable(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        value = _set_fields(value, msgspec.structs.fields(value))
    elif dataclasses.is_dataclass(value):
        value = _set_fields(value, dataclasses.fields(value))
    if isinstance(value, Mapping):
        return {key: _stable(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_stable(each) for each in value]
    if isinstance(value, str | bytes | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)  # such as a callback
