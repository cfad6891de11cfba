"""Every error the library raises. Each pickles, and each message says what to do next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._protocol.messages import Message
    from ._protocol.result import ResultMessage


def with_stderr(message: str, stderr: str) -> str:
    tail = stderr.strip()
    return f"{message}\nIts stderr ended with:\n{tail}" if tail else message


class ClaudeError(Exception):
    """The base of every error in this library."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Skips __init__, whose arguments differ from `args` in most subclasses.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class OptionsError(ClaudeError, ValueError):
    """An option has a value that cannot work."""


class CLINotFoundError(ClaudeError):
    """There is no Claude Code CLI here that can be run."""


class CLIVersionError(ClaudeError):
    """The CLI is older than the oldest supported release."""


class ProcessError(ClaudeError):
    """The CLI ended without being asked to.

    `exit_code` is negative for a signal and `None` if unknown. `stderr` is the tail of what
    the CLI wrote there.
    """

    def __init__(self, message: str, exit_code: int | None = None, stderr: str = "") -> None:
        super().__init__(with_stderr(message, stderr))
        self.exit_code = exit_code
        self.stderr = stderr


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


class ControlError(ClaudeError):
    """The CLI refused a control request, or did not answer it in time."""


class TurnFailedError(ClaudeError):
    """A turn ended without an answer. `result` holds the details and the cost."""

    def __init__(self, message: str, result: ResultMessage) -> None:
        super().__init__(message)
        self.result = result


class OutputError(TurnFailedError):
    """A turn's structured output is missing, or does not match the type asked for."""


class TurnTimeoutError(ClaudeError):
    """`Pool.map` interrupted a prompt. `result` holds its cost, if the CLI reported one."""

    def __init__(self, message: str, result: ResultMessage | None) -> None:
        super().__init__(message)
        self.result = result


class SessionClosedError(ClaudeError):
    """The session or pool was closed before or during the call."""


class ToolError(ClaudeError):
    """Raise this in a callback to report a failure to the model and keep the session going."""
