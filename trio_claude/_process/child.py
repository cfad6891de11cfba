"""The one seam between a session and its CLI. A real process fits it, and so does a fake."""

from __future__ import annotations

import os
from typing import Protocol

from .._errors import ClaudeError
from .._options.launching import spawn_through
from .._options.options import Options, stand_in
from .discovery import find_cli
from .launch import Launch
from .process import KeptProcess
from .reports import Exit

POSIX = os.name == "posix"


class Child(Protocol):
    """A CLI that is starting. Whoever gets one must call `supervise`, and then `close`."""

    @property
    def pid(self) -> int | None: ...

    async def supervise(self) -> Exit:
        """Return once the CLI and all it started are gone. Never cancelled.

        Raises a `ClaudeError` if the CLI could not be started.
        """

    def stop(self) -> None:
        """Start ending the CLI, so that `supervise` returns within 4 s. Idempotent."""

    async def write(self, data: bytes, /) -> None:
        """Raises `trio.BrokenResourceError` if the CLI has closed its stdin."""

    def close_stdin(self) -> None: ...

    async def read_stdout(self) -> bytes:
        """Returns `b""` at the end, which comes soon after `supervise` returns at the latest."""

    async def read_stderr(self) -> bytes:
        """As `read_stdout`."""

    async def read_file(self, path: str, /) -> bytes | None:
        """A regular file's content as the CLI sees it, or `None`."""

    async def on_copy(self, job: bytes, argument: bytes, /) -> bytes | None:
        """The answer of one of `copies.JOBS`, run where the CLI does. `None` if out of reach."""

    def is_alone(self) -> bool:
        """Whether it is certain that no process that the CLI started is left."""

    def close(self) -> None: ...


def spawn(options: Options, launch: Launch) -> Child:
    """Begin to start the CLI. This is no checkpoint."""
    if start := stand_in(options):
        child: Child = start(launch, options)
        return child
    if not POSIX:
        raise ClaudeError(
            "trio-claude cannot guarantee cleanup on Windows, so it does not run there. Use WSL."
        )
    if options.launcher:
        launched: Child = spawn_through(options.launcher, options, launch)
        return launched
    return KeptProcess(find_cli(options).path, launch)
