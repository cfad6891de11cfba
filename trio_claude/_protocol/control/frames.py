"""The frames that steer a session, in both directions, and the lines the host writes."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from ..values.base import Value, present
from ..values.encoding import to_json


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


def request_line(request_id: str, subtype: str, fields: Mapping[str, Any]) -> bytes:
    return to_json(ControlRequest(request_id, {**fields, "subtype": subtype})) + b"\n"


def reply_line(reply: Reply) -> bytes:
    # The CLI needs `subtype` even where it has its default, which a Value leaves out.
    fields = present(msgspec.structs.asdict(reply))
    return to_json({"type": "control_response", "response": fields}) + b"\n"


def refusal(request_id: str, error: str) -> Reply:
    return Reply(request_id, "error", error=error)
