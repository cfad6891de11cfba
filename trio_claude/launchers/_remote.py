"""`Remote` and `SSH`: the CLI on another machine, or in a container."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from .._errors import OptionsError
from .._options import checks
from .._options.launching import Launcher
from .._options.options import Options
from .._process.discovery import USUAL_PLACES
from .._process.launch import Launch
from ._link import Link, Route

SILENCE = 20.0

_words = checks.list_of(checks.argument_or_path)
_COMMON = {"python": checks.path, "silence_timeout": checks.amount}
# The first value that ssh sees for an option is the one that counts. It must never prompt, and
# must not become a master connection, which would end with this session.
_SSH_OPTIONS = ("BatchMode=yes", "RequestTTY=no", "ControlMaster=no", "RemoteCommand=none")


@dataclass(frozen=True)
class Remote(Launcher):
    """Run the CLI through a `command` that carries stdin and stdout, like `docker exec -i box`.

    The far side needs `python`, 3.8 or later, and the CLI. Paths in `Options` name its files. Both
    sides give the link up after `silence_timeout` seconds without a heartbeat.
    """

    command: Sequence[str]
    python: str = "python3"
    _: KW_ONLY
    silence_timeout: float = SILENCE

    _shares_files = False

    def __post_init__(self) -> None:
        checks.apply(self, {"command": _words, **_COMMON})
        if not self.command:
            raise OptionsError(
                "command is empty. Give one such as ['docker', 'exec', '-i', 'box']."
            )

    def _spawn(self, options: Options, launch: Launch) -> Link:
        advice = f"Check that it connects, passes stdin on, and finds {self.python} there."
        route = Route([*self.command, self.python], os.environ, advice, self.silence_timeout)
        places = [str(options.cli_path)] if options.cli_path else ["claude", *USUAL_PLACES]
        return Link(route, places, options.inherit_env, launch)


@dataclass(frozen=True)
class SSH(Launcher):
    """A `Remote` on the system's `ssh`, with your config and agent. `args` are more of its options.

    It never prompts, so the login must need no password, and the host's key must be known.
    """

    destination: str
    args: Sequence[str] = ()
    python: str = "python3"
    _: KW_ONLY
    silence_timeout: float = SILENCE

    _shares_files = False

    def __post_init__(self) -> None:
        checks.apply(self, {"destination": checks.word, "args": _words, **_COMMON})
        if self.destination.startswith("-"):
            raise OptionsError(f"destination is {self.destination!r}. Put options in args.")

    def _spawn(self, options: Options, launch: Launch) -> Link:
        fixed = [f"-o{option}" for option in _SSH_OPTIONS]
        command = ["ssh", *fixed, *self.args, "--", self.destination]
        remote = Remote(command, shlex.quote(self.python), silence_timeout=self.silence_timeout)
        return remote._spawn(options, launch)  # noqa: SLF001 (the same seam)
