"""Have the agent fix a failing test: python ci_fixer.py "pytest tests/test_x.py"

If it fails or runs out of time, the files are left as they were. It may edit only with its file
tools, since what Bash changes cannot be rewound.
"""

import sys

import trio

from trio_claude import ClaudeError, Options, ToolStarted, open_session


class StillFailing(Exception):
    pass


async def fix(command: str, options: Options, seconds: float = 600) -> None:
    async def run_tests() -> str:
        """Run the tests, and return what they print if they fail."""
        done = await trio.run_process(
            f"({command}) 2>&1", shell=True, capture_stdout=True, check=False
        )
        return (
            f"Failed:\n{done.stdout.decode(errors='replace')[-9000:]}" if done.returncode else "OK"
        )

    options = options.replace(python_tools=[run_tests], enable_file_checkpointing=True)
    with trio.fail_after(seconds):
        async with open_session(options) as session:
            async with session.turn("Make the tests pass.", rewind_on_failure=True) as turn:
                async for item in turn.activity():
                    if isinstance(item, ToolStarted):
                        print(f"${(await session.usage()).total_cost_usd:.4f}  {item.name}")
                if await run_tests() != "OK":
                    raise StillFailing("the tests still fail")


if __name__ == "__main__":
    try:
        trio.run(fix, sys.argv[1], Options(allowed_tools=["Edit(./**)"], disallowed_tools=["Bash"]))
    except (StillFailing, ClaudeError, trio.TooSlowError) as error:
        sys.exit(f"Not fixed: {str(error) or 'out of time'}")
