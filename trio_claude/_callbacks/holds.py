"""The hooks at which the CLI waits before it asks the model again, so that it can be stopped."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from .._protocol.callbacks.hooks import HookInput
from .guards import WE_KEEP_TIME, Answer, Registration

Hold: TypeAlias = Callable[[HookInput], Awaitable[Exception | None]]

_STOP_EVENTS = ("Stop", "SubagentStop")
# The model reads the reason in every later turn, when the refusal's own may no longer be true.
_STOPPED = {"continue": False, "stopReason": "The application stopped the turn here."}


def with_holds(hooks: Sequence[Registration], hold: Hold) -> Iterator[Registration]:
    """A refusal from `hold` stops the agent that was about to ask."""

    async def held(given: HookInput) -> Answer:
        return _STOPPED if await hold(given) else {}

    async def held_if_sent_back(hook: Registration, given: HookInput) -> Answer:
        answer = await hook.answer(given)
        return (_sends_back(answer) and await held(given)) or answer

    async def held_if_sent_back_before(given: HookInput) -> Answer:
        """What a hook in the settings says is known only at the next stop."""
        return await held(given) if given.data.get("stop_hook_active") else {}

    for hook in hooks:
        is_stop = hook.event in _STOP_EVENTS
        yield hook._replace(answer=partial(held_if_sent_back, hook)) if is_stop else hook
    yield Registration("PostToolBatch", None, WE_KEEP_TIME, held)
    for event in _STOP_EVENTS:
        yield Registration(event, None, WE_KEEP_TIME, held_if_sent_back_before)


def _sends_back(answer: Answer) -> bool:
    return "decision" in answer or "additionalContext" in answer.get("hookSpecificOutput", {})
