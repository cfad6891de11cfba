"""`Bubblewrap`: the whole CLI in a sandbox on this machine."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import ProcessError
from .._options import checks
from .._options.checks import StrPath
from .._options.declaring import absolute
from .._options.launching import Launcher
from .._options.options import Options
from .._process.discovery import find_cli
from .._process.launch import Launch
from ._link import Link, Route
from ._sandbox.extension import Sandbox, SandboxedLaunch
from ._sandbox.mounts import Mounts

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent"),
    *("--proc", "/proc", "--dev", "/dev"),
)
_ADVICE = "Install bubblewrap, and check that user namespaces are allowed: `bwrap --unshare-user`."
_HOST_AND_PORT = r"(?:(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]):([1-9]\d{0,4})"
_NEVER = 1e9  # on one machine the link cannot go silent


@dataclass(frozen=True)
class Bubblewrap(Launcher):
    """Run the CLI in a Linux sandbox: the system read-only, `cwd` writable, and a private /tmp.

    It sees its own conversation, and what `writable` and `readable` name. What the CLI or git
    would later run, such as `.claude` and `.git/hooks`, is read-only. It has the API key unless
    there is an `Options.gateway`. With one, `network` may be `False`, or the only hosts that it
    can reach, such as `["pypi.org:443"]`.
    """

    writable: Sequence[StrPath] = ()
    readable: Sequence[StrPath] = ()
    network: bool | Sequence[str] = True

    _shares_files = True

    def __post_init__(self) -> None:
        checks.apply(self, dict.fromkeys(("writable", "readable"), checks.list_of(checks.path)))
        if not isinstance(self.network, bool):
            checks.apply(self, {"network": checks.list_of(_host_and_port)})

    def _hosts(self) -> Sequence[str] | None:
        return None if self.network is True else self.network or ()

    def _extension(self, options: Options) -> Sandbox:
        return Sandbox(options, self.writable, self.readable, self._find("git", options))

    def _spawn(self, options: Options, launch: Launch) -> Link:
        if isinstance(launch, SandboxedLaunch):
            mounts, tidy_up = launch.mounts, launch.tidy_up
        else:  # only to ask for its version
            mounts, tidy_up, launch = Mounts(), None, dataclasses.replace(launch, cwd=None)
        cli = str(mounts.share(os.path.realpath(find_cli(options).path)))
        python = "/usr/bin/python3"
        if not os.access(python, os.X_OK):
            python = os.path.realpath(sys.executable)
            mounts.share(sys.base_prefix)
        if not (bwrap := self._find("bwrap", options)):
            raise ProcessError(f"The launcher's bwrap was not found. {_ADVICE}")
        command = [bwrap, *_ISOLATION, *mounts.arguments()]
        command += [] if self.network is True else ["--unshare-net"]
        command += ["--remount-ro", "/", "--chdir", "/", "--", python]
        route = Route(command, {}, _ADVICE, _NEVER, shares_pids=False, last_step=tidy_up)
        return Link(route, [cli], False, launch)

    def _find(self, program: str, options: Options) -> str:
        """It runs outside the sandbox, so it must not be one that an agent could have put there."""
        writable = (options.cwd or ".", *options.add_dirs, *self.writable)
        theirs = {Path(absolute(path)).resolve() for path in writable} - {Path("/")}
        for folder in filter(os.path.isabs, os.get_exec_path()):
            if found := shutil.which(program, path=folder):
                places = (Path(folder).resolve() / program, Path(found).resolve())
                if not any(theirs.intersection(place.parents) for place in places):
                    return found
        return ""


def _host_and_port(name: str, value: object) -> str:
    found = re.fullmatch(_HOST_AND_PORT, checks.text(name, value).lower(), re.ASCII)
    if not found or int(found[1]) > 65535:
        checks.refuse(
            name, 'a host with its port, such as "pypi.org:443" or "*.npmjs.org:443"', value
        )
    return found[0]
