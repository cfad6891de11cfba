"""`Job` and `Outcome`: what goes into a batch, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from .._errors import ClaudeError
from .._options import checks
from .._options.changes import OptionChanges
from .._options.options import checked_changes
from .._protocol.control.prompts import PromptInput, check_prompt
from .._protocol.messages.result import ResultMessage


@dataclass(frozen=True, init=False)
class Job:
    """A prompt, with `changes` to the pool's options such as `cwd`, `model` or `output_type`.

    A journal knows it by its `id`, or without one by its content. It is checked when built.
    """

    prompt: PromptInput
    id: str | int | None
    changes: Mapping[str, Any]

    def __init__(
        self, prompt: PromptInput, id: str | int | None = None, **changes: Unpack[OptionChanges]
    ) -> None:
        check_prompt(prompt)
        if isinstance(id, bool) or not isinstance(id, str | int | None):
            checks.refuse("A job's id", "a str or an int", id)
        vars(self).update(prompt=prompt, id=id, changes=checks.FrozenMap(checked_changes(changes)))


@dataclass(frozen=True)
class Outcome:
    """How a job ended: with a `result`, or with an `error` and no result.

    A result that is `interrupted` or `deferred` does not count as done in a journal. `cost_usd`
    covers all its `attempts`, and any agent that its tools started.
    """

    job: Job
    result: ResultMessage | None
    error: ClaudeError | None
    attempts: int
    cost_usd: float


def shortfall(result: ResultMessage, *, typed: bool = False) -> str | None:
    """Why a turn that did not fail is still no whole answer. `typed` is for an `output_type`."""
    if result.deferred:
        return f"The job was left at a deferred call of {result.deferred.name}."
    if result.interrupted:
        return "The job was interrupted before its answer."
    if typed and result.structured_output is None:
        return "The job ended without its structured output."
    return None
