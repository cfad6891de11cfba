"""The main agent's text among a turn's messages, each piece once."""

from __future__ import annotations

from .._protocol.messages.conversation import AssistantMessage, Message, PartialMessage
from .._protocol.messages.result import ResultMessage, failure_of
from .._protocol.messages.stream import ContentBlockDelta, MessageStart, TextDelta


def same_reply(streamed_id: str | None, whole_id: str | None) -> bool:
    return streamed_id is None or whole_id is None or streamed_id == whole_id


class TextPicker:
    """Takes deltas where there are any, and whole blocks where there are none."""

    def __init__(self) -> None:
        self._reply_id: str | None = None
        self._unconfirmed = 0  # characters of deltas that no whole block has yet repeated
        self._silent = True

    def pick(self, message: Message) -> str:
        """Return the text that this message adds, which is mostly none."""
        text = ""
        if type(message) is PartialMessage:
            event = message.event
            if message.parent_tool_use_id:
                pass
            elif type(event) is ContentBlockDelta and type(event.delta) is TextDelta:
                text = event.delta.text
                self._unconfirmed += len(text)
            elif type(event) is MessageStart:
                self._reply_id, self._unconfirmed = event.message_id, 0
        elif type(message) is AssistantMessage:
            if not (message.parent_tool_use_id or message.error) and (whole := message.text):
                text = self._unstreamed(whole, message.message_id)
        elif type(message) is ResultMessage and self._silent and not failure_of(message):
            text = message.text  # such as structured output
        if text:
            self._silent = False
        return text

    def _unstreamed(self, whole: str, reply_id: str | None) -> str:
        streamed = self._unconfirmed if same_reply(self._reply_id, reply_id) else 0
        self._unconfirmed = max(streamed - len(whole), 0)
        return whole[streamed:]
