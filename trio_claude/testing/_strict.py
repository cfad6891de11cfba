"""What `strict=True` objects to, in the same words for the scripted model and for the fake."""

from __future__ import annotations

import contextvars
import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ._script import Step

OUT_OF_REPLIES = "The script has run out of replies. Add more, or set `then`."

_REJECTIONS = ("<tool_use_error>InputValidationError", "Invalid arguments:")


@dataclass
class Run:
    """One run of `cancel_everywhere`. Once it is cancelled, replies may rightly go unused."""

    cancelled: bool = False


current_run = contextvars.ContextVar[Run]("current_run")


def unused(replies: Sequence[Sequence[Step]]) -> list[str]:
    if not replies or current_run.get(Run()).cancelled:
        return []
    return [f"{len(replies)} of the script's replies went unused, from {list(replies[0])!r} on."]


def call_problem(name: str, told: str, known: Collection[str]) -> str | None:
    """`told` is what the model is told of a call that failed."""
    if "No such tool available" in told:
        alike = [each for each in known if each.endswith(f"__{name}")]
        nearest = alike or difflib.get_close_matches(name, known, n=1, cutoff=0) or ["another"]
        return (
            f"The script calls {name!r}, which the CLI does not offer. Did you mean {nearest[0]!r}?"
        )
    if told.startswith(_REJECTIONS):
        return f"The script's arguments for {name} were rejected: {told}"
    return None
