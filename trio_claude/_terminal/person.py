"""Puts the agent's requests, questions and plans to the person at the terminal."""

from __future__ import annotations

import json
import os
import sys

import trio

from .._callbacks.people import put_plan, put_questions
from .._options.options import Options
from .._protocol.callbacks.people import Plan, Question
from .._protocol.callbacks.permissions import Allow, Deny, PermissionRequest
from .screen import show


def with_person(options: Options) -> Options:
    """Unchanged if nobody is there to answer, so that a piped command never waits."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return options
    # Not `on_question` or `on_plan`, which are refused if the user's settings deny their tools.
    return options.replace(can_use_tool=_Person().permit)


class _Person:
    def __init__(self) -> None:
        self._attention = trio.Lock()

    async def permit(self, request: PermissionRequest) -> Allow | Deny:
        if request.tool_name == "AskUserQuestion":
            return await put_questions(self.answer, request)
        if request.tool_name == "ExitPlanMode":
            return await put_plan(self.review, request)
        # All of the input: a summary could hide the part that matters.
        call = f"{request.tool_name} {json.dumps(request.input, indent=2, ensure_ascii=False)}"
        return await self._approve("\n".join(filter(None, (call, request.reason))), "Allow this?")

    async def review(self, plan: Plan) -> Allow | Deny:
        return await self._approve(plan.text, "Go ahead with this plan?")

    async def answer(self, question: Question) -> list[str] | Deny:
        labels = {str(number): each for number, each in enumerate(question.options, 1)}
        menu = [f"  {number}. {each.label}: {each.description}" for number, each in labels.items()]
        how = "Numbers" if question.multi_select else "A number"
        typed = await self._ask("\n".join([question.text, *menu]), f"{how}, or your own answer:")
        picks = typed.replace(",", " ").split()
        if picks and all(pick in labels for pick in picks):
            return [labels[pick].label for pick in picks]
        return [typed] if typed else Deny("The user did not answer.")

    async def _approve(self, subject: str, question: str) -> Allow | Deny:
        typed = await self._ask(subject, f"{question} [y/N, or say what to do instead]")
        if typed.lower() in ("y", "yes"):
            return Allow()
        return Deny("The user said no." if typed.lower() in ("", "n", "no") else typed)

    async def _ask(self, subject: str, question: str) -> str:
        import termios  # which Windows lacks

        async with self._attention:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead is no answer
            show(f"\n{subject}\n{question} ", sys.stderr, end="")
            await trio.lowlevel.wait_readable(sys.stdin)
            return os.read(sys.stdin.fileno(), 65536).decode(errors="replace").strip()
