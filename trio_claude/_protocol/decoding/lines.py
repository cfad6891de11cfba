"""One JSON object to one typed frame, and back.

Nearly every line takes `decode_known`, a single typed pass. `decode_tolerant` is for the rest:
it keeps what it can of the parts that this release does not know.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeAlias, get_args

import msgspec
from msgspec.structs import force_setattr

from ..._errors import ClaudeError
from ..control.frames import ControlFrame
from ..errors import JSONDecodeError, MessageParseError
from ..messages.conversation import (
    AssistantFrame,
    ConversationResetMessage,
    Message,
    PartialMessage,
    RateLimitMessage,
    ToolProgressMessage,
    UnknownMessage,
    UserFrame,
)
from ..messages.envelope import Envelope
from ..messages.result import ResultMessage
from ..messages.system import ModelFallbackMessage, SystemMessage
from ..values.base import UNKNOWN_TAG
from ..values.salvage import salvage

Frame: TypeAlias = Message | ControlFrame
WireFrame: TypeAlias = (
    PartialMessage
    | AssistantFrame
    | UserFrame
    | SystemMessage
    | ResultMessage
    | ConversationResetMessage
    | RateLimitMessage
    | ToolProgressMessage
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
SYSTEM_TYPES: dict[str, type[SystemMessage]] = {
    cls().subtype: cls  # type: ignore[call-arg]
    for cls in SystemMessage.__subclasses__()
} | {"model_refusal_fallback": ModelFallbackMessage}


def finish(wire: WireFrame | UnknownMessage, line: bytes) -> Frame:
    """Turn a frame as the wire nests it into the one that the layers above see."""
    message: Message
    if type(wire) is AssistantFrame or type(wire) is UserFrame:
        message = wire.flatten()
    elif type(wire) is SystemMessage and (cls := SYSTEM_TYPES.get(wire.subtype)):
        try:
            message = msgspec.json.decode(line, type=cls)
        except UNREADABLE:
            message = wire
            with suppress(*UNREADABLE):  # a notice is still a notice
                message = salvage(msgspec.json.decode(line), cls)
    elif isinstance(wire, Envelope):
        message = wire
    else:
        return wire  # type: ignore[return-value]
    force_setattr(message, "_line", line)
    return message


def decode_any(line: bytes) -> WireFrame | UnknownMessage:
    with suppress(*UNREADABLE):
        wire: WireFrame = decode_known(line)
        return wire
    return decode_tolerant(line)


def decode_tolerant(line: bytes) -> WireFrame | UnknownMessage:
    try:
        frame = msgspec.json.decode(line, type=dict[str, Any])
        kind = frame.get("type")
        if not isinstance(kind, str):
            return UnknownMessage("", frame)
        if kind not in _KNOWN_TYPES:
            del frame["type"]
            return UnknownMessage(kind, frame)
        wire: WireFrame = salvage(frame, WireFrame)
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


def encode(message: Message) -> bytes:
    """Return the line, with its newline, that decodes to `message`.

    A decoded message gives back its own bytes, unknown fields included. One that was built or
    changed in code is encoded from its fields.
    """
    line = message.raw
    # A message is frozen, but the lists and dicts in it are not.
    with suppress(ClaudeError):
        if finish(decode_any(line), line) == message:
            return line + b"\n"
    return message._encode() + b"\n"
