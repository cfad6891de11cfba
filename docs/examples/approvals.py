"""An agent that works with a person's approval.

    python approvals.py start "TASK"      shows its plan, asks its questions, and gets to work
    python approvals.py approve|reject    settles the risky command that it stopped at, at any time

The command that is waiting is kept in pending.json.
"""

import json
import re
import sys
from pathlib import Path

import trio

from trio_claude import Allow, Defer, Deny, Hook, Options, Plan, Question, open_session

PENDING = Path("pending.json")
RISKY = re.compile(r"\b(rm|push|deploy)\b")  # an illustration: real programs list what is safe


def review(plan: Plan) -> Allow | Deny:
    feedback = input(f"{plan.text}\nPress Enter to approve, or say what to change: ")
    return Deny(feedback) if feedback else Allow(mode="acceptEdits")


def answer(question: Question) -> str:
    return input(f"{question.text} ({' / '.join(option.label for option in question.options)}) ")


async def work(task: str | None, session_id: str | None, verdicts: dict[str, Allow | Deny]):
    async def hold(call):
        risky = RISKY.search(call.tool_input["command"])
        return verdicts.get(call.tool_use_id, Defer() if risky else None)

    options = Options(
        permission_mode="plan" if task else "acceptEdits",
        resume=session_id,
        on_plan=review,
        on_question=answer,
        hooks=[Hook("PreToolUse", hold, matcher="Bash")],
    )
    async with open_session(options) as session:
        async with session.turn(task) if task else session.continue_turn() as turn:
            return await turn.wait()


def main(verb: str, task: str | None = None) -> None:
    if verb == "start":
        result = trio.run(work, task, None, {})
    else:
        pending = json.loads(PENDING.read_text())
        verdict = {"approve": Allow(), "reject": Deny("A person rejected this.")}[verb]
        result = trio.run(work, None, pending["session"], {pending["call"]: verdict})
        PENDING.unlink()
    if call := result.deferred:
        PENDING.write_text(json.dumps({"session": result.session_id, "call": call.id}))
        print(f"Waiting for approval: {call.input['command']!r}")
    else:
        print(result.text)


if __name__ == "__main__":
    main(*sys.argv[1:])
