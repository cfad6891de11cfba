"""The frames that steer a session, in both directions, and the lines the host writes."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from ..values.base import Value
from ..values.surrogates import mend_text


class ControlRequest(Value, frozen=True, tag="control_request"):
    request_id: str
    request: dict[str, Any]


class ControlCancel(Value, frozen=True, tag="control_cancel_request"):
    request_id: str


class Reply(Value, frozen=True):
    request_id: str
    subtype: str = "success"
    response: dict[str, Any] | None = None
    error: str | None = None


class ControlResponse(Value, frozen=True, tag="control_response"):
    response: Reply


class Lifecycle(Value, frozen=True, tag="command_lifecycle"):
    """A prompt is `queued`, `started`, `completed`, `cancelled` or `discarded`."""

    command_uuid: str
    state: str


class KeepAlive(Value, frozen=True, tag="keep_alive"):
    pass


ControlFrame: TypeAlias = ControlRequest | ControlCancel | ControlResponse | Lifecycle | KeepAlive


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:  # msgspec cannot write a lone surrogate
        return msgspec.json.encode(mend_text(msgspec.to_builtins(value, enc_hook=_plain)))


def exact_json(name: str, value: object) -> Any:
    """`value` in builtin types. Raises for a number that JSON would silently turn into null."""
    plain = msgspec.to_builtins(value, enc_hook=_plain)
    try:
        json.dumps(plain, allow_nan=False)
    except ValueError:
        raise ValueError(f"{name} holds NaN or an infinity, which JSON cannot carry.") from None
    return plain


def _plain(value: object) -> object:
    if isinstance(value, str):  # a subclass, which msgspec does not take for one
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if serializer := getattr(value, "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(
        f"A {type(value).__name__} cannot be sent as JSON. "
        "Use builtin types, dataclasses, msgspec Structs or pydantic models."
    )


def request_line(request_id: str, subtype: str, fields: Mapping[str, Any]) -> bytes:
    return to_json(ControlRequest(request_id, {**fields, "subtype": subtype})) + b"\n"


def answer_line(request_id: str, response: Mapping[str, Any]) -> bytes:
    reply = {"subtype": "success", "request_id": request_id, "response": response}
    return to_json({"type": "control_response", "response": reply}) + b"\n"


def refusal_line(request_id: str, error: str) -> bytes:
    return to_json(ControlResponse(Reply(request_id, "error", error=error))) + b"\n"
