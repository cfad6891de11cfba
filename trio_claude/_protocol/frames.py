"""One JSON object to one typed frame, and back.

Nearly every line takes `decode_known`, a single typed pass. `decode_tolerant` is for the rest:
it marks the parts that this release does not know, and converts again.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeAlias, get_args

import msgspec
from msgspec.structs import force_setattr

from .._errors import ClaudeError
from .base import UNKNOWN_TAG, present
from .blocks import ContentBlock
from .control import ControlFrame
from .envelope import Envelope
from .errors import JSONDecodeError, MessageParseError
from .messages import (
    AssistantFrame,
    ConversationResetMessage,
    Message,
    PartialMessage,
    RateLimitMessage,
    UnknownMessage,
    UserFrame,
)
from .result import ResultMessage
from .stream import Delta, PartialEvent
from .system import SystemMessage

Frame: TypeAlias = Message | ControlFrame
WireFrame: TypeAlias = (
    PartialMessage
    | AssistantFrame
    | UserFrame
    | SystemMessage
    | ResultMessage
    | ConversationResetMessage
    | RateLimitMessage
    | ControlFrame
)

# What msgspec raises for bytes it cannot read. Its ValidationError is a DecodeError too.
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)


class _Nothing(msgspec.Struct, tag=UNKNOWN_TAG):
    """Makes a union of one class, since only a union insists on its tag."""

    def __post_init__(self) -> None:
        raise ValueError


decode_known = msgspec.json.Decoder(WireFrame).decode
decode_event = msgspec.json.Decoder(PartialMessage | _Nothing).decode

_KNOWN_TYPES = {cls.__struct_config__.tag for cls in get_args(WireFrame)}
SYSTEM_DECODERS = {
    cls().subtype: msgspec.json.Decoder(cls).decode  # type: ignore[call-arg]
    for cls in SystemMessage.__subclasses__()
}


def finish(wire: WireFrame | UnknownMessage, line: bytes) -> Frame:
    """Turn a frame as the wire nests it into the one that the layers above see."""
    message: Message
    if type(wire) is AssistantFrame or type(wire) is UserFrame:
        message = wire.flatten()
    elif type(wire) is SystemMessage and wire.subtype in SYSTEM_DECODERS:
        try:
            message = SYSTEM_DECODERS[wire.subtype](line)
        except UNREADABLE:  # a notice in a new shape is still a notice
            message = wire
    elif isinstance(wire, Envelope):
        message = wire
    else:
        return wire  # type: ignore[return-value]
    force_setattr(message, "_line", line)
    return message


def decode_tolerant(line: bytes) -> WireFrame | UnknownMessage:
    try:
        frame = msgspec.json.decode(line, type=dict[str, Any])
        kind = frame.get("type")
        if not isinstance(kind, str):
            return UnknownMessage("", frame)
        if kind not in _KNOWN_TYPES:
            del frame["type"]
            return UnknownMessage(kind, frame)
        wire: WireFrame = msgspec.convert(_mark_unknown(frame), WireFrame)
    except msgspec.ValidationError as error:
        raise MessageParseError(
            f"A frame has no usable shape ({error}): {excerpt(line)}. "
            "If the CLI is newer than trio-claude, upgrade trio-claude.",
            line,
        ) from error
    except UNREADABLE as error:
        raise broken_json(line, error) from error
    return wire


def broken_json(line: bytes, cause: Exception) -> JSONDecodeError:
    why = "it is nested too deeply" if isinstance(cause, RecursionError) else str(cause)
    return JSONDecodeError(
        f"A line is not valid JSON ({why}): {excerpt(line)}. "
        "Check that nothing but the CLI writes to this stream.",
        line,
    )


def excerpt(data: bytes) -> str:
    return repr(data[:200].rstrip()) + ("..." if len(data) > 200 else "")


# The keys under which frames hold parts of their own, and the union each part belongs to.
# Everything else, a tool's input above all, is the user's data and is left alone.
_PARTS: dict[str, Any] = {
    "message": None,
    "usage": None,
    "output_tokens_details": None,
    "event": PartialEvent,
    "content": ContentBlock,
    "content_block": ContentBlock,
    "delta": Delta,
}


def _mark_unknown(value: Any, union: Any = None) -> Any:
    """Drop nulls, which mean "absent", and tag as unknown each part that fits no known class."""
    if isinstance(value, list):
        return [_mark_unknown(item, union) for item in value]
    if not isinstance(value, dict):
        return value
    marked = {
        key: _mark_unknown(item, _PARTS[key]) if key in _PARTS else item
        for key, item in present(value).items()
    }
    if union is None or not isinstance(value.get("type"), str):
        return marked
    try:
        return msgspec.convert(marked, union)
    except msgspec.ValidationError:
        return {"type": UNKNOWN_TAG, "kind": value["type"], "data": value}


def encode(message: Message) -> bytes:
    """Return the line, with its newline, that decodes to `message`.

    A decoded message gives back its own bytes, unknown fields included. One that was built or
    changed in code is encoded from its fields.
    """
    line = message.raw
    # A message is frozen, but the lists and dicts in it are not.
    with suppress(ClaudeError):
        try:
            wire: WireFrame | UnknownMessage = decode_known(line)
        except UNREADABLE:
            wire = decode_tolerant(line)
        if finish(wire, line) == message:
            return line + b"\n"
    return message._encode() + b"\n"
