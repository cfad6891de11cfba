"""The base of every message: typed fields, plus the line they came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec

from ..values.base import UNKNOWN_TAG


class Findings(msgspec.Struct, frozen=True, gc=False):
    """What the decoder has learnt of a result from the frames before it."""

    previous_total: float | None = None
    whole_answer: str | None = None
    command_error: str | None = None


class Stored(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    """What a transcript says of a message, spelt as on the wire. Its line is not kept."""

    timestamp: str | None = None
    is_synthetic: bool | None = None
    chat_id: str | None = None  # what a chat knows its prompt by


class Provenance:
    """What the decoder knows about a message beyond its fields.

    These are slots, not fields, so equality ignores them and a changed copy starts without them.
    """

    __slots__ = ("_findings", "_line", "_stored")
    _line: bytes
    _stored: Stored
    _findings: Findings


_line_of: Callable[[Any], bytes] = attrgetter("_line")


class _Stamps(msgspec.Struct):
    timestamp: datetime | None = None
    written_at: datetime | None = None


_decode_stamps = msgspec.json.Decoder(_Stamps).decode


def size_of(decoded: Iterable[Envelope]) -> int:
    """How many bytes of the stream these decoded messages stand for."""
    return sum(map(len, map(_line_of, decoded)))


class Envelope(Provenance, msgspec.Struct, frozen=True, gc=False):
    """A top-level frame that applications see."""

    @property
    def raw(self) -> bytes:
        """The message's JSON, with the fields that this release does not know."""
        line: bytes | None = getattr(self, "_line", None)
        return self._encode() if line is None else line.strip()

    @property
    def data(self) -> dict[str, Any]:
        """`raw`, decoded anew on each access."""
        return msgspec.json.decode(self.raw, type=dict[str, Any])

    @property
    def timestamp(self) -> datetime | None:
        """When the CLI made the message, by its own clock, if it says."""
        with suppress(msgspec.DecodeError):
            stamps = _decode_stamps(self.raw)
            return stamps.timestamp or stamps.written_at
        return None

    def _to_wire(self) -> object:
        return self

    def _encode(self) -> bytes:
        wire = _unwrap_unknown(msgspec.to_builtins(self._to_wire()))
        if stored := getattr(self, "_stored", None):
            wire |= msgspec.to_builtins(stored)
        return msgspec.json.encode(wire)

    def __reduce__(self) -> tuple[Any, ...]:
        slots = {name: getattr(self, name) for name in Provenance.__slots__ if hasattr(self, name)}
        return _restore, (type(self), msgspec.structs.asdict(self), slots)


def _restore(cls: type[Envelope], fields: dict[str, Any], slots: dict[str, Any]) -> Envelope:
    message = cls(**fields)
    for name, value in slots.items():
        msgspec.structs.force_setattr(message, name, value)
    return message


def _unwrap_unknown(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_unwrap_unknown(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == UNKNOWN_TAG:
        return {"type": value["kind"], **value.get("data", {})}
    return {key: _unwrap_unknown(item) for key, item in value.items()}
