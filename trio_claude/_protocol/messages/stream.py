"""The Messages API's streaming events, as a `PartialMessage` carries them."""

from typing import TypeAlias

import msgspec

from ..values.base import Unknown, Value
from .blocks import ContentBlock


class OutputDetails(Value, frozen=True):
    thinking_tokens: int = 0


class Usage(Value, frozen=True):
    """Token counts. `input_tokens` leaves out what was read from or written to the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    _details: OutputDetails | None = msgspec.field(default=None, name="output_tokens_details")

    @property
    def all_input_tokens(self) -> int:
        """`input_tokens` and the cached ones together."""
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens

    @property
    def thinking_tokens(self) -> int:
        """The part of `output_tokens` that went to thinking."""
        return self._details.thinking_tokens if self._details else 0


class TextDelta(Value, frozen=True, tag="text_delta"):
    """More of a `TextBlock`."""

    text: str


class ThinkingDelta(Value, frozen=True, tag="thinking_delta"):
    """More of a `ThinkingBlock`."""

    thinking: str


class SignatureDelta(Value, frozen=True, tag="signature_delta"):
    """The signature of a `ThinkingBlock`."""

    signature: str


class InputJsonDelta(Value, frozen=True, tag="input_json_delta"):
    """More of the JSON input of a `ToolUseBlock`."""

    partial_json: str


class UnknownDelta(Unknown, frozen=True):
    """A delta this release does not know. `data` is its whole JSON object."""


Delta: TypeAlias = TextDelta | ThinkingDelta | SignatureDelta | InputJsonDelta | UnknownDelta


class ReplyHead(Value, frozen=True):
    id: str | None = None
    model: str | None = None
    usage: Usage = Usage()


class ReplyTail(Value, frozen=True):
    stop_reason: str | None = None


class MessageStart(Value, frozen=True, tag="message_start"):
    """The model begins a reply."""

    _head: ReplyHead = msgspec.field(default=ReplyHead(), name="message")

    @property
    def message_id(self) -> str | None:
        """The id that the reply's `AssistantMessage`s share."""
        return self._head.id

    @property
    def model(self) -> str | None:
        """The model that replies."""
        return self._head.model

    @property
    def usage(self) -> Usage:
        """The tokens counted so far."""
        return self._head.usage


class ContentBlockStart(Value, frozen=True, tag="content_block_start"):
    """A block opens, as yet empty."""

    content_block: ContentBlock
    index: int = 0


class ContentBlockDelta(Value, frozen=True, tag="content_block_delta"):
    """The open block grows."""

    delta: Delta
    index: int = 0


class ContentBlockStop(Value, frozen=True, tag="content_block_stop"):
    """The open block closes."""

    index: int = 0


class MessageDelta(Value, frozen=True, tag="message_delta"):
    """The reply's closing figures."""

    _tail: ReplyTail = msgspec.field(default=ReplyTail(), name="delta")
    usage: Usage = Usage()

    @property
    def stop_reason(self) -> str | None:
        """Why the model stopped."""
        return self._tail.stop_reason


class MessageStop(Value, frozen=True, tag="message_stop"):
    """The reply ends."""


class UnknownEvent(Unknown, frozen=True):
    """A streaming event this release does not know. `data` is its whole JSON object."""


PartialEvent: TypeAlias = (
    MessageStart
    | ContentBlockStart
    | ContentBlockDelta
    | ContentBlockStop
    | MessageDelta
    | MessageStop
    | UnknownEvent
)
