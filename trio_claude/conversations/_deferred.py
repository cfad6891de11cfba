"""The deferred call that a transcript ends with."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from .._protocol.decoding.lines import UNREADABLE
from .._protocol.messages.blocks import ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, Message, UserMessage
from .._protocol.values.surrogates import mend_surrogates
from ._files import entry_line, lines_with
from ._transcript import Transcript

DEFERRAL = "hook_deferred_tool"


def deferred_call(data: bytes, messages: Sequence[Message]) -> ToolUseBlock | None:
    """`messages` are those of the transcript `data`. The call has the input that it would get."""
    unanswered = _unanswered(messages)
    for line in reversed([*lines_with(data, DEFERRAL.encode())] if unanswered else ()):
        with suppress(*UNREADABLE, KeyError, TypeError):
            about = msgspec.json.decode(mend_surrogates(line))["attachment"]
            if about["type"] == DEFERRAL:
                call = ToolUseBlock(about["toolUseID"], about["toolName"], about["toolInput"])
                return call if call.id in unanswered else None
    return None


def with_leaf_at_deferral(data: bytes, id: str) -> bytes:
    """The CLI names the last entry only as it exits, which a store may not have heard.

    CLI 2.1.285 would go by the name before, and drop a call that a continued turn has deferred.
    """
    at = data.rfind(b'"%b"' % DEFERRAL.encode())
    if at < 0 or re.search(rb'"(?:last-prompt|assistant)"', data[at:]):
        return data
    return data + entry_line("last-prompt", id, leafUuid=Transcript(io.BytesIO(data)).leaf)


def _unanswered(messages: Sequence[Message]) -> set[str]:
    """The calls of the last reply that have no result, unless a prompt has followed."""
    calls, results, reply = set[str](), set[str](), None
    for message in reversed(messages):
        if not isinstance(message, UserMessage | AssistantMessage) or message.is_synthetic:
            continue
        if isinstance(message, AssistantMessage):
            if (reply := reply or message).message_id != message.message_id:
                break
            calls |= {block.id for block in message.content if type(block) is ToolUseBlock}
        elif ids := {b.tool_use_id for b in message.content if type(b) is ToolResultBlock}:
            results |= ids
        else:
            break
    return calls - results
