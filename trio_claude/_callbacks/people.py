"""`on_question` and `on_plan`: two tools whose permission request is really for a person."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from .._protocol.callbacks.people import Plan, Question
from .._protocol.callbacks.permissions import Allow, Deny, PermissionRequest
from .._protocol.values.salvage import salvage


async def put_questions(
    ask: Callable[[Question], Awaitable[Any]], request: PermissionRequest
) -> Allow | Deny:
    try:
        questions = salvage(request.input.get("questions"), list[Question])
    except msgspec.ValidationError as error:
        return Deny(f"The application could not read these questions: {error}")
    answers = {}
    for question in questions:
        reply = await ask(question)
        if isinstance(reply, Deny):
            return reply
        chosen = [reply] if isinstance(reply, str) else reply
        if not (isinstance(chosen, list | tuple) and all(isinstance(c, str) for c in chosen)):
            raise TypeError(
                f"on_question returned {reply!r}. Return a str, a list of them or Deny."
            )
        answers[question.text] = ", ".join(chosen)
    return Allow({**request.input, "answers": answers})


async def put_plan(
    ask: Callable[[Plan], Awaitable[Any]], request: PermissionRequest
) -> Allow | Deny:
    decision = await ask(salvage(request.input, Plan))
    if not isinstance(decision, Allow | Deny):
        raise TypeError(f"on_plan returned {decision!r}. Return Allow() or Deny(feedback).")
    return decision
