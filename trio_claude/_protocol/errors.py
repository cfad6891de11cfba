"""The errors about the CLI's output, and about keeping it."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import ClaudeError
from .messages.conversation import Message
from .messages.result import ResultMessage


class StreamError(ClaudeError):
    """The base of the errors about the CLI's output.

    `data` holds the offending bytes, and `preceding` the messages decoded before them in the
    same call.
    """

    def __init__(self, message: str, data: bytes = b"") -> None:
        super().__init__(message)
        self.data = data
        self.preceding: Sequence[Message] = []


class JSONDecodeError(StreamError):
    """A line starts as a JSON object but is broken, or is nested too deeply."""


class MessageParseError(StreamError):
    """A frame of a known type has no usable shape."""


class BufferLimitError(StreamError):
    """A line, or the output that nobody has read, grew past its limit."""


class StoreError(ClaudeError):
    """A store could not be read or written. `result` is the turn's, if one waits to be saved."""

    def __init__(self, message: str, result: ResultMessage | None = None) -> None:
        super().__init__(message)
        self.result = result


class ConversationBusyError(StoreError):
    """Another writer holds the conversation, or has taken it over."""


class TooManyWaitingError(ConversationBusyError):
    """A chat's turn was refused, as `max_waiting` others already wait."""


class ConversationNotFoundError(ClaudeError, LookupError):
    """There is no such conversation, or no such message or subagent in it."""
