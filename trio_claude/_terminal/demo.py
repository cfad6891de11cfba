"""`trio-claude demo`: the real CLI on the scripted model."""

from __future__ import annotations

import math
import os
import time

import trio

from .._errors import CLINotFoundError
from .._open import open_session
from .._process.discovery import PATH_VARIABLE, bundled_cli
from .._session.session import Session
from ..testing import Delay, ModelRequest, Reply, Text, Thinking, ToolCall, open_scripted_model
from .screen import show, show_turn

_COUNT = "How many lines does notes.txt have?"
_RAMBLE = "Tell me everything about nurseries."
_RECOVER = "Never mind. What is 6 times 7?"
_TIMEOUT = 1.5


def _reply(request: ModelRequest) -> Reply:
    if request.prompt == _RAMBLE:
        story = Text("A nursery is a place where tasks live. It all began long ago,", delay=0.05)
        return [story, Delay(math.inf)]
    if request.prompt == _RECOVER:
        return "42."
    if request.tool_results:
        return Text(f"notes.txt has {request.tool_results[0].text.strip()} lines.", delay=0.03)
    return [
        Thinking("wc can count them.", delay=0.03),
        ToolCall("Bash", {"command": "wc -l < notes.txt"}),
    ]


async def demo(cli_path: str | None) -> None:
    cli_path = cli_path or os.environ.get(PATH_VARIABLE) or bundled_cli()
    if cli_path is None:
        raise CLINotFoundError(
            'The demo uses the CLI from `pip install "trio-claude[cli,testing]"`. '
            "Install that, or name another with --cli-path."
        )
    async with open_scripted_model(then=_reply) as model:
        (model.cwd / "notes.txt").write_text("one\ntwo\nthree\n")
        options = model.options(cli_path=cli_path, allowed_tools=["Bash(wc *)"])
        async with open_session(options) as session:
            show(f"Claude Code {session.server_info.version} is running as pid {session.pid}.")
            show("The CLI and its tools are real. The model is scripted, so no key is needed.")
            await _turn(session, "1. A streamed turn with a tool call", _COUNT)
            with trio.move_on_after(_TIMEOUT):
                await _turn(session, f"2. A turn cancelled by a {_TIMEOUT} s timeout", _RAMBLE)
            await _turn(session, "3. The next turn gets its own answer", _RECOVER)
            leaving = time.perf_counter()
        show(f"\nThe CLI was gone {time.perf_counter() - leaving:.2f} s after the block ended.")


async def _turn(session: Session, title: str, prompt: str) -> None:
    show(f"\n{title}\n> {prompt}")
    await show_turn(session.turn(prompt))
