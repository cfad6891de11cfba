"""The wire trace, logged to `trio_claude` at debug level.

Control frames can carry credentials, such as an MCP server's headers, so only their kind and id
are logged. The conversation is logged as it is, each frame cut to a readable length.
"""

from __future__ import annotations

from .._errors import log
from .._protocol.control.frames import ControlRequest, ControlResponse
from .._protocol.decoding.lines import Frame, decode_known
from .._protocol.messages.envelope import Envelope

_LENGTH = 2000


def sent(pid: int | None, line: bytes) -> None:
    is_control = line.startswith(b'{"type":"control_')
    log.debug("%s < %s", pid, _summary(decode_known(line)) if is_control else _text(line))


def received(pid: int | None, frames: list[Frame]) -> None:
    for frame in frames:
        log.debug("%s > %s", pid, _summary(frame))


def _summary(frame: object) -> str:
    match frame:
        case Envelope():
            return _text(frame.raw)
        case ControlRequest(request_id, request):
            return f"control_request {request_id} {request.get('subtype')}"
        case ControlResponse(reply):
            return f"control_response {reply.request_id} {reply.subtype}"
        case _:
            return repr(frame)


def _text(line: bytes) -> str:
    return line[:_LENGTH].decode(errors="replace").rstrip() + ("..." * (len(line) > _LENGTH))
