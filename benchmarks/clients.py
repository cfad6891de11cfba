"""The two clients behind one interface, so that each measurement is written once."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

import trio_claude as tc

from .corpora import scratch

# Runs a turn, passing each message to a function.
RunTurn = Callable[[str, Callable[[Any], object]], Any]
Client = Callable[[tc.Options], AbstractAsyncContextManager[RunTurn]]


def replayer_options() -> tc.Options:
    path = scratch() / "replayer"
    command = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("replayer.py"))])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return tc.Options(cli_path=path, inherit_env=False)


@asynccontextmanager
async def ours(options: tc.Options, package: Any = tc) -> AsyncIterator[RunTurn]:
    async def run_turn(prompt: str, consume: Callable[[Any], object]) -> None:
        async with session.turn(prompt) as turn:
            async for message in turn:
                consume(message)

    async with package.open_session(options) as session:
        yield run_turn


@asynccontextmanager
async def official(options: tc.Options) -> AsyncIterator[RunTurn]:
    """The SDK always inherits this process's environment, which `scrub_environment` empties."""

    async def run_turn(prompt: str, consume: Callable[[Any], object]) -> None:
        await client.query(prompt)
        async for message in client.receive_response():
            consume(message)

    async with sdk.ClaudeSDKClient(sdk_options(options)) as client:
        yield run_turn


def sdk_options(options: tc.Options) -> sdk.ClaudeAgentOptions:
    return sdk.ClaudeAgentOptions(
        cli_path=str(options.cli_path),
        cwd=str(options.cwd or "."),
        env={name: value for name, value in options.env.items() if value is not None},
        system_prompt={"type": "preset", "preset": "claude_code"},
        permission_mode="bypassPermissions" if options.permission_mode != "default" else "default",
        include_partial_messages=True,
        max_buffer_size=options.max_line_bytes,
    )


CLIENTS: dict[str, Client] = {"ours": ours, "sdk": official}


def scrub_environment() -> None:
    for name in set(os.environ) - {"PATH", "LD_LIBRARY_PATH", "TMPDIR"}:
        del os.environ[name]


def delta_text(message: object) -> str | None:
    if isinstance(message, sdk.StreamEvent):
        text: str | None = message.event.get("delta", {}).get("text")
        return text
    if isinstance(message, tc.PartialMessage) and isinstance(message.event, tc.ContentBlockDelta):
        return getattr(message.event.delta, "text", None)
    return None


def gist(message: Any) -> tuple[object, ...]:
    """What either client says of a message, for showing that both deliver the same."""
    data = message.data if isinstance(message, sdk.SystemMessage) else {}
    content = getattr(message, "content", [])
    blocks = [
        (
            getattr(block, "text", None) if type(block).__name__ == "TextBlock" else None,
            getattr(block, "input", None),
            getattr(block, "tool_use_id", None),
        )
        for block in ([tc.TextBlock(content)] if isinstance(content, str) else content)
        if type(block).__name__ in ("TextBlock", "ToolUseBlock", "ToolResultBlock")
    ]
    uuid = getattr(message, "uuid", None) or data.get("uuid")
    return uuid, delta_text(message), blocks, getattr(message, "result", None)


def require_same(ours: list[Any], theirs: list[Any]) -> None:
    # The SDK drops the kinds that it does not know.
    known = [message for message in ours if not isinstance(message, tc.UnknownMessage)]
    if not known or list(map(gist, known)) != list(map(gist, theirs)):
        raise SystemExit(
            f"The clients disagree ({len(known)} and {len(theirs)} messages), or found none."
        )
