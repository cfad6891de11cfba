"""Review files, a few at a time: python review_bot.py [--sandbox] FILE...

For a checkout that you do not trust, --sandbox changes one option: the launcher.
"""

import sys

import msgspec
import trio

from trio_claude import Deny, Options, PermissionRequest, TurnFailedError, open_session
from trio_claude.launchers import Bubblewrap


class Finding(msgspec.Struct):
    line: int
    problem: str


async def house_rules() -> list[str]:
    """Return the rules that our code must follow."""
    return ["No bare except.", "No mutable default arguments."]


async def read_only(request: PermissionRequest) -> Deny:
    return Deny(f"A review changes nothing, so {request.tool_name} is not available.")


OPTIONS = Options(
    python_tools=[house_rules],
    can_use_tool=read_only,
    output_type=list[Finding],
    # The checkout's own settings could run commands.
    setting_sources=["user"],
    strict_mcp_config=True,
    launcher=Bubblewrap() if "--sandbox" in sys.argv else None,
)


async def review(path: str, slots: trio.Semaphore, seconds: float, costs: list[float]) -> None:
    async with slots, open_session(OPTIONS) as session:
        try:
            with trio.fail_after(seconds):
                result = await session.ask(f"Review {path} against the house rules.")
            for finding in result.output(list[Finding]):
                print(f"{path}:{finding.line}: {finding.problem}")
        except (trio.TooSlowError, TurnFailedError) as error:
            print(f"{path}: not reviewed: {str(error) or 'timed out'}")
        costs.append(session.total_cost_usd)  # an interrupted turn reports its cost too


async def main(paths: list[str], at_once: int = 3, seconds: float = 120) -> None:
    slots, costs = trio.Semaphore(at_once), list[float]()
    async with trio.open_nursery() as nursery:
        for path in paths:
            nursery.start_soon(review, path, slots, seconds, costs)
    print(f"Total cost: ${sum(costs):.4f}")


if __name__ == "__main__":
    trio.run(main, [arg for arg in sys.argv[1:] if arg != "--sandbox"])
