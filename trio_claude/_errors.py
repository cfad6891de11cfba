"""The library's errors and its logger. Each error pickles, and says what to do next.

Those that carry messages live beside them: in `_protocol/errors.py` and `_protocol/result.py`.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

log = logging.getLogger("trio_claude")


def with_stderr(message: str, stderr: str) -> str:
    tail = stderr.strip()
    return f"{message}\nIts stderr ended with:\n{tail}" if tail else message


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6, most: int = 1) -> list[str]:
    """What a misspelt word may have meant."""
    import difflib  # which is slow to import, and only a mistake needs

    return difflib.get_close_matches(word, choices, most, cutoff)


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


class ControlError(ClaudeError):
    """The CLI refused a control request, or did not answer it in time."""


class SessionClosedError(ClaudeError):
    """The session or pool was closed before or during the call."""


class BudgetError(ClaudeError):
    """A `Budget` is spent, so a turn was not started, or with `hard` was stopped."""


class JournalError(ClaudeError):
    """A batch's journal is in use, cannot be read, or does not fit the jobs."""


class CassetteError(ClaudeError):
    """A cassette has no reply to what the model is now told, or cannot be read or written."""


class RewindError(ClaudeError):
    """A turn with `rewind_on_failure` failed, and its edits could not be undone.

    `files` are the paths, as the CLI sees them, that may still hold those edits.
    """

    def __init__(self, message: str = "", files: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.files = list(files)


class ToolError(ClaudeError):
    """Raise this in a callback to report a failure to the model and keep the session going."""
