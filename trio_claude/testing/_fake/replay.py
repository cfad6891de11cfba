"""Cuts a capture of the CLI's stdout into turns that a fake can play back."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ..._protocol.decoding.decoder import Decoder
from ..._protocol.decoding.lines import encode
from ..._protocol.errors import JSONDecodeError
from ..._protocol.messages.result import ResultMessage
from ..._protocol.messages.system import SessionStateMessage, SystemMessage
from .faults import RecordedTurn


def recorded_turns(path: Path) -> list[RecordedTurn]:
    """Control and lifecycle frames are left out: they name another session's requests."""
    decoder = Decoder()
    messages = decoder.feed(path.read_bytes())
    with suppress(JSONDecodeError):  # a CLI that died may have left half a line
        messages += decoder.close()
    if not messages:
        raise ValueError(f"{path} holds no messages. Record one with Options(record_to=...).")
    turns: list[RecordedTurn] = []
    lines: list[bytes] = []
    for message in messages:
        if isinstance(message, SessionStateMessage) and message.state == "idle":
            if turns:  # it is no part of the next turn, which it would end
                turns[-1].after.extend([*lines, encode(message)])
                lines = []
        elif not isinstance(message, ResultMessage):
            lines.append(encode(message))
        elif turns and message.origin and not message.user_message_uuids:
            turns[-1].after.extend([*lines, encode(message)])
            lines = []
        else:
            turns.append(RecordedTurn(lines, message.data, []))
            lines = []
    # Notices follow a last result. Anything else there is a turn that the capture cuts off.
    if turns and all(isinstance(m, SystemMessage) for m in messages[len(messages) - len(lines) :]):
        turns[-1].after.extend(lines)
    else:
        turns.append(RecordedTurn(lines, None, []))
    return turns
