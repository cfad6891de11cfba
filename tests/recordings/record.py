"""Records the fixtures in this directory from the real CLI. Run it with `make fixtures`."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import trio

from tests.support import FOREVER, bash, first_delta
from trio_claude import Allow, TurnFailedError, open_session
from trio_claude._process.discovery import bundled_cli
from trio_claude.testing import (
    Delay,
    Disconnect,
    HttpError,
    RedactedThinking,
    StructuredOutput,
    Text,
    Thinking,
    ToolCall,
    open_scripted_model,
)

HERE = Path(__file__).parent
TOOL_LOOP = [
    [Thinking("First, look."), "Let me check.", bash("touch made && echo found")],
    [RedactedThinking(), Thinking("Now answer."), "It is there."],
]
SUBAGENT = {"description": "look", "prompt": "Look around.", "subagent_type": "general-purpose"}


async def one_turn(session):
    with suppress(TurnFailedError):
        await session.ask("Go.")


async def interrupted(session):
    async with session.turn("Go.") as turn:
        await first_delta(turn)


async def commands(session):
    for prompt in ("Go.", "/compact", "/clear"):
        await session.ask(prompt, expand=True)


SCENES = {
    "tool_loop": (TOOL_LOOP, one_turn, {"can_use_tool": lambda request: Allow()}),
    "tool_loop_whole": (
        TOOL_LOOP,
        one_turn,
        {"allowed_tools": ["Bash"], "include_partial_messages": False},
    ),
    "interrupted_text": ([["Cut short", FOREVER]], interrupted, {}),
    "interrupted_thinking": ([[Thinking("Hmm"), FOREVER]], interrupted, {}),
    "dropped_stream": ([["Lost words", Delay(0.2), Disconnect()], "Kept words"], one_turn, {}),
    "retried_without_streaming": (
        [["Lost words", Delay(0.2), HttpError(529)], "Kept words"],
        one_turn,
        {},
    ),
    "api_error": ([HttpError(529)] * 2, one_turn, {"env": {"CLAUDE_CODE_MAX_RETRIES": "1"}}),
    "subagent": (
        [ToolCall("Agent", SUBAGENT), ["Inner text.", bash("echo in")], "Report.", "Outer text."],
        one_turn,
        {"forward_subagent_text": True},
    ),
    "lone_surrogate": ([Text(["half \ud83d", " whole \U0001f600"])], one_turn, {}),
    "structured_output": ([StructuredOutput([1, 2])], one_turn, {"output_type": list[int]}),
    "slow_tool": (
        [bash("tail -f /dev/null & sleep 33; kill $!")],
        one_turn,
        {"allowed_tools": ["Bash"]},
    ),
    "compact_and_clear": (["One."], commands, {}),
}


def tidy(path, root):
    """Keep the recording machine's paths, and the bulky handshake reply, out of the fixture."""
    lines = path.read_text().splitlines(keepends=True)
    text = "".join(line for line in lines if '"available_output_styles"' not in line)
    path.write_text(text.replace(str(root), "").replace(re.sub(r"\W|_", "-", str(root)), ""))


async def main():
    for name in sys.argv[1:] or SCENES:
        script, play, fields = SCENES[name]
        path = HERE / f"{name}.ndjson"
        async with open_scripted_model(script, then="A summary.") as model:
            options = model.options(cli_path=bundled_cli(), record_to=path, **fields)
            async with open_session(options) as session:
                await play(session)
            tidy(path, model.cwd.parent)


if __name__ == "__main__":
    trio.run(main)
