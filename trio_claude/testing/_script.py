"""What a scripted model, or a fake CLI, says. The same script drives both.

A script is a list of replies, one for each time that the model is asked. A reply that calls a
tool is followed, in the same turn, by the next one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias


class Step:
    """One part of a reply."""


@dataclass(frozen=True)
class _Streamed(Step):
    text: str | Sequence[str]
    _: KW_ONLY
    delay: float = 0.0

    def _pieces(self) -> Sequence[str]:
        return re.findall(r"\S+\s*|\s+", self.text) if isinstance(self.text, str) else self.text


class Text(_Streamed):
    """Text, streamed a word at a time or in the pieces given, `delay` seconds after each."""


class Thinking(_Streamed):
    """Thinking, streamed like `Text`."""


@dataclass(frozen=True)
class RedactedThinking(Step):
    """Thinking in encrypted form."""

    data: str = "ZW5jcnlwdGVk"


@dataclass(frozen=True)
class Echo(Step):
    """The latest prompt, as text. It shows which prompt an answer belongs to."""


@dataclass(frozen=True)
class ToolCall(Step):
    """A call of the tool `name`. The real CLI really runs it."""

    name: str
    input: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StructuredOutput(Step):
    """The model delivers `value` as the turn's structured output."""

    value: Any


@dataclass(frozen=True)
class Delay(Step):
    """A pause. With `math.inf`, it lasts until the turn is interrupted."""

    seconds: float


@dataclass(frozen=True)
class HttpError(Step):
    """The API fails: with this status as a reply's first step, in mid-stream otherwise.

    The CLI retries a 401, 408, 409, 429 or 5xx, and each try takes the script's next reply. Any
    other status fails the turn. `headers`, such as `retry-after`, are sent with a status.
    """

    status: int
    message: str = "Scripted error"
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)

    def _is_transient(self) -> bool:
        return self.status in (401, 408, 409, 429) or self.status >= 500


@dataclass(frozen=True)
class TokenCap(Step):
    """The reply ends at the limit on output tokens. The CLI has the model go on in the next."""


@dataclass(frozen=True)
class Disconnect(Step):
    """The API's stream breaks off, with its last block still open. The CLI retries."""


@dataclass(frozen=True)
class Resume(Step):
    """Stands between replies: those after it are for the next session of the conversation.

    The scripted model has one script for all sessions, and so passes over it.
    """


Reply: TypeAlias = str | Step | Sequence[str | Step]


def steps_of(reply: Reply) -> list[Step]:
    parts = [reply] if isinstance(reply, str) or not isinstance(reply, Sequence) else reply
    for part in parts:
        if not isinstance(part, str | Step):
            raise TypeError(f"A reply holds str or steps such as Text and ToolCall, not {part!r}.")
    if len(parts) > 1 and Resume() in parts:
        raise TypeError("Resume() stands between replies. Take it out of the reply's own list.")
    return [Text(part) if isinstance(part, str) else part for part in parts]


def refusal_in(steps: Sequence[Step]) -> HttpError | None:
    """An error that comes first is the response's status, and nothing is streamed."""
    return steps[0] if steps and isinstance(steps[0], HttpError) else None


def replies_of(script: Iterable[Reply] | str | Step) -> list[list[Step]]:
    """A lone reply stands for a script of one."""
    return [steps_of(reply) for reply in ([script] if isinstance(script, str | Step) else script)]
