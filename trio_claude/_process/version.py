"""The CLI's version, and the oldest one that is supported."""

from __future__ import annotations

import dataclasses
import re
from contextlib import closing, suppress

import trio

from .._errors import ClaudeError, CLIVersionError
from .._groups import lone_error
from .._options.options import Options
from .child import Child, spawn
from .launch import prepare

# The oldest release in which every result names its prompt and `client_composed` works.
MINIMUM = (2, 1, 285)

_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)")


def check_version(version: str | None) -> None:
    """A version that cannot be read, as a wrapper may give, gets the benefit of the doubt."""
    match = _VERSION.search(version or "")
    if match and tuple(map(int, match.groups())) < MINIMUM:
        raise CLIVersionError(
            f"Claude Code {match[0]} is too old: {'.'.join(map(str, MINIMUM))} or later is "
            'needed. Run `claude update`, or `pip install -U "trio-claude[cli]"` and point '
            "Options.cli_path at the newer copy."
        )


@trio.lowlevel.enable_ki_protection
async def ask_version(options: Options) -> str | None:
    """Run `claude --version`. If cancelled, this waits until that process is gone."""
    child = spawn(options, dataclasses.replace(prepare(options), args=["--version"], files={}))
    output = b""
    with lone_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_supervise, child)
            try:
                child.close_stdin()
                with trio.move_on_after(min(options.startup_timeout, 10)):
                    while len(output) < 1000 and (data := await child.read_stdout()):
                        output += data
            finally:
                child.stop()
    match = _VERSION.search(output.decode(errors="replace"))
    return match[0] if match else None


@trio.lowlevel.enable_ki_protection
async def _supervise(child: Child) -> None:
    # Bounded by `stop`. A CLI that cannot run has no version, and a session's start says why.
    with trio.CancelScope(shield=True), closing(child), suppress(ClaudeError):
        await child.supervise()
