"""Cuts a recording into sessions, and those into turns that a fake can play back."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from ..._protocol.decoding.decoder import Decoder
from ..._protocol.decoding.lines import encode
from ..._protocol.errors import JSONDecodeError
from ..._protocol.messages.conversation import AssistantMessage, Message, UnknownMessage
from ..._protocol.messages.result import ResultMessage
from ..._protocol.messages.system import InitMessage, SessionStateMessage, SystemMessage
from .._script import Resume, Step
from .faults import RecordedTurn

# The recorder's `NEXT_SESSION`, of any version.
_SEPARATOR = re.compile(rb'^\{"type":"trio_claude_recording","version":(\d+).*', re.MULTILINE)


def recorded_script(path: Path, session: int | None) -> list[Step]:
    """The turns of one session, or of all with a `Resume` between each two."""
    parts = _SEPARATOR.split(path.read_bytes())
    for version in set(map(int, parts[1::2])) - {2}:
        raise ValueError(f"{path} is a recording of version {version}. Upgrade trio-claude.")
    sessions = [*filter(None, map(_messages, (part.rstrip() for part in parts[::2])))]
    # A session with no turn, such as a resume that failed, takes none in a replay either.
    sessions = [each for each in sessions if _has_a_turn(each)] or sessions
    if not sessions:
        raise ValueError(f"{path} holds no messages. Record one with Options(record_to=...).")
    if session is not None:
        if not -len(sessions) <= session < len(sessions):
            raise ValueError(
                f"{path} holds {len(sessions)} sessions with a turn, so session={session} is none "
                "of them. The first is 0."
            )
        sessions = [sessions[session]]
    script: list[Step] = []
    for messages in sessions:
        script += [Resume(), *_turns(messages)]
    return script[1:]


def _messages(stdout: bytes) -> list[Message]:
    """Control, lifecycle and mirror frames are left out: they were for another session's host."""
    decoder = Decoder()
    messages = decoder.feed(stdout)
    with suppress(JSONDecodeError):  # a CLI that died may have left half a line
        messages += decoder.close()
    return [m for m in messages if type(m) is not UnknownMessage or m.type != "transcript_mirror"]


def _has_a_turn(messages: list[Message]) -> bool:
    return any(
        isinstance(m, InitMessage | AssistantMessage)
        or (isinstance(m, ResultMessage) and not m.is_error)
        for m in messages
    )


def _turns(messages: list[Message]) -> list[RecordedTurn]:
    turns: list[RecordedTurn] = []
    lines: list[bytes] = []
    id = None
    for message in messages:
        id = getattr(message, "session_id", None) or id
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
            turns.append(RecordedTurn(lines, message.data, [], id))
            lines = []
    # Notices follow a last result. Anything else there is a turn that the capture cuts off.
    if turns and all(isinstance(m, SystemMessage) for m in messages[len(messages) - len(lines) :]):
        turns[-1].after.extend(lines)
    else:
        turns.append(RecordedTurn(lines, None, [], id))
    return turns
