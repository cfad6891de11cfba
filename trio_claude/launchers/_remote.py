"""`Remote` and `SSH`: the CLI on another machine, or in a container."""

from __future__ import annotations

import getopt
import os
import re
import shlex
import string
from collections.abc import Iterator, Sequence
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

# What the link needs, whatever the config or `args` say.
_FIXED = {
    "BatchMode": "yes",
    "ControlMaster": "no",  # a master would end with this session, under those who share it
    "ForkAfterAuthentication": "no",
    "PermitLocalCommand": "no",  # it would share the link's stdin
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "SessionType": "default",
    "StdinNull": "no",
}
_OVERRULED_FLAGS = ("-t", "-M")
_REFUSED_FLAGS = {
    "-n": "leaves stdin unread",
    "-f": "goes to the background",
    **dict.fromkeys(("-N", "-s", "-W", "-O", "-G", "-Q", "-V"), "runs no command"),
}
_GETOPT = "".join(
    f"{flag}:" if flag in "BbcDEeFIiJLlmOoPpQRSWw" else flag
    for flag in string.ascii_letters + string.digits
)
# For a client too old to know all of `_FIXED`. ssh keeps only the first such list, so naming just
# those would undo the config's own.
_IGNORE_UNKNOWN = "-oIgnoreUnknown=*"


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
        list(_kept(self.args))

    def _spawn(self, options: Options, launch: Launch) -> Link:
        # An option's first value counts. Ours come last, so that ssh still rejects a misspelt one
        # in `args`. Only one session at a time can have a forwarded port.
        ours = [*(f"-o{k}={v}" for k, v in _FIXED.items()), "-oExitOnForwardFailure=no"]
        command = ["ssh", *_kept(self.args), _IGNORE_UNKNOWN, *ours, "--", self.destination]
        remote = Remote(command, _quoted(self.python), silence_timeout=self.silence_timeout)
        return remote._spawn(options, launch)  # noqa: SLF001 (the same seam)


def _kept(args: Sequence[str]) -> Iterator[str]:
    """`args` without what `_FIXED` overrules. Raises for those that leave no link at all."""
    try:
        flags, rest = getopt.getopt(list(args), _GETOPT)
    except getopt.GetoptError as error:
        raise OptionsError(f"ssh cannot take args: {error}. See `man ssh`.") from None
    if rest:
        raise OptionsError(f"args holds {rest[0]!r}, which is no option of ssh's. Take it out.")
    for flag, value in flags:
        if why := _REFUSED_FLAGS.get(flag):
            raise OptionsError(f"args holds {flag}, with which ssh {why}. Take it out.")
        option = re.split(r"[\s=]", value.strip().lower())[0] if flag == "-o" else ""
        if option == "ignoreunknown":
            yield _IGNORE_UNKNOWN
        elif flag not in _OVERRULED_FLAGS and option not in map(str.lower, _FIXED):
            yield from (flag, value) if f"{flag[1]}:" in _GETOPT else (flag,)


def _quoted(path: str) -> str:
    """For the far shell, which is left to expand a leading `~/` or `~user/`, and nothing else."""
    home = found[0] if (found := re.match(r"~[\w.-]*/", path, re.ASCII)) else ""
    return home + shlex.quote(path.removeprefix(home))
