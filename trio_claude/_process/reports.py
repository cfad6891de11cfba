"""What a keeper, near or far, has said of its CLI."""

from __future__ import annotations

import errno
import os
from typing import NamedTuple

import trio

from .._errors import ClaudeError, CLINotFoundError, OptionsError, ProcessError, log
from .discovery import HOW_TO_INSTALL
from .launch import Launch


class Exit(NamedTuple):
    """How the CLI ended. The code is negative for a signal, and `None` if it is not known."""

    code: int | None
    # Whether it had already ended when `stop` reached it.
    unprompted: bool


class Reports:
    def __init__(self, cli: str, launch: Launch) -> None:
        self.pid: int | None = None
        self.running = trio.Event()
        self._cli = cli
        self._launch = launch
        self._exit = Exit(None, unprompted=True)
        self._failure: ClaudeError | None = None

    def outcome(self) -> Exit:
        if self._failure:
            raise self._failure
        return self._exit

    def fail(self, error: ClaudeError) -> None:
        self._failure = error

    def note(self, line: bytes) -> None:
        match line.decode(errors="replace").split():
            case ["pid", pid]:
                self.pid = int(pid)
                self.running.set()
                log.debug("Started %s as pid %s", self._cli, pid)
            case ["exit", code, early]:
                self._exit = Exit(int(code), unprompted=early == "1")
            case ["failed", number, step]:
                self._failure = self._explain(int(number), step)
            case ["warning", *words]:
                log.warning("%s", " ".join(words))
            case ["survivors"]:
                log.warning("CLI %s left processes that could not be killed.", self.pid)

    def _explain(self, number: int, step: str) -> ClaudeError:
        why = os.strerror(number)
        if step == "cwd":
            return OptionsError(f"Cannot enter cwd {self._launch.cwd}: {why}. Choose another.")
        if number == errno.E2BIG:
            return OptionsError(f"Cannot start the CLI: {why}. Shorten extra_args or env.")
        if step == "exec":
            return CLINotFoundError(
                f"The CLI at {self._cli} cannot be run: {why}. It may be damaged, built for "
                f"another system, or a script whose interpreter is missing. {HOW_TO_INSTALL}"
            )
        return ProcessError(
            f"Could not prepare the CLI's process or {self._launch.private_dir}: {why}. "
            "Check TMPDIR, and the limit on processes."
        )
