"""What to show of a chat. While a turn is under way, that is all that came before its output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from ._past import Decision, Past, name
from ._turn import ChatTurn


class View(NamedTuple):
    messages: Sequence[UserMessage | AssistantMessage]
    pending: Sequence[ToolUseBlock]
    decisions: Mapping[str, Decision]  # by call
    is_running: bool = True  # on this host
    runs_elsewhere: bool = False


def view_of(conversation: str, data: bytes, turn: ChatTurn | None, is_taken: bool = False) -> View:
    """How much of a running turn is saved is a matter of chance, so none of that is shown."""
    if turn and turn.verdict:
        past, call = Past(conversation, data[: turn.length]), str(turn.id)
        return View(past.messages, [], past.decisions | {call: Decision.of(call, turn.verdict)})
    past = Past(conversation, data)
    if turn is None:
        return View(past.messages, past.pending, past.decisions, False, is_taken)
    uuid = turn.shared.prompt_id if turn.shared else None
    id = uuid if turn.id is None else turn.id
    known_as = uuid if uuid in past.prompts else id  # a new file may not have its name yet
    past = Past(conversation, past.before_prompt(known_as).applied_to(data))
    name(prompt := UserMessage(turn.prompt, None, conversation, uuid), id)  # type: ignore[arg-type]
    return View([*past.messages, prompt], [], past.decisions)
