"""`Bubblewrap`: the whole CLI in a sandbox on this machine."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import OptionsError
from .._options import checks
from .._options.checks import StrPath
from .._options.declaring import absolute
from .._options.launching import Launcher
from .._options.options import Options
from .._process.discovery import find_cli
from .._process.folders import config_dir, project_key
from .._process.launch import Launch
from ._link import Link, Route

# Not /run or /var: a socket there, such as Docker's, can be used even if it is read-only.
_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/sys",
)
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent"),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
)
_HARMLESS = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TERM", "USER", "SHELL")
_ADVICE = "Install bubblewrap, and check that user namespaces are allowed: `bwrap --unshare-user`."
_NEVER = 1e9  # on one machine the link cannot go silent


@dataclass(frozen=True)
class Bubblewrap(Launcher):
    """Run the CLI in a Linux sandbox: the system read-only, `cwd` writable, and a private /tmp.

    Of your HOME it sees only the transcripts for that `cwd`, and what `writable` and `readable`
    name. It has your network, and the API key.
    """

    writable: Sequence[StrPath] = ()
    readable: Sequence[StrPath] = ()

    _shares_files = True

    def __post_init__(self) -> None:
        checks.apply(self, dict.fromkeys(("writable", "readable"), checks.list_of(checks.path)))

    def _spawn(self, options: Options, launch: Launch) -> Link:
        ours = {n: os.environ[n] for n in _HARMLESS if options.inherit_env and n in os.environ}
        env = {name: value for name, value in ours.items() if name not in launch.unset} | launch.env
        env.setdefault("HOME", os.path.expanduser("~"))
        cwd = os.path.realpath(launch.cwd or ".")
        cli = os.path.realpath(find_cli(options).path)
        has_python = os.access("/usr/bin/python3", os.X_OK)
        python = "/usr/bin/python3" if has_python else os.path.realpath(sys.executable)
        needed = [cli, *(() if has_python else [sys.base_prefix]), *options.plugins]
        if isinstance(options.settings, str):
            needed.append(options.settings)
        mounts = sorted(self._mounts(options, env, cwd, needed), key=lambda m: Path(m[-1]).parts)
        command = ["bwrap", *_ISOLATION, *(word for mount in mounts for word in mount)]
        command += ["--remount-ro", "/", "--chdir", "/", "--", python]
        route = Route(command, {}, _ADVICE, _NEVER, shares_pids=False)
        return Link(route, [cli], False, dataclasses.replace(launch, env=env, cwd=cwd))

    def _mounts(
        self, options: Options, env: Mapping[str, str], cwd: str, needed: Sequence[StrPath]
    ) -> Iterator[tuple[str, ...]]:
        """Each ends with its place in the sandbox. For one place, the later wins."""
        named = [absolute(path) for path in (*self.writable, *self.readable)]
        for missing in (path for path in named if not os.path.exists(path)):
            raise OptionsError(f"The launcher names {missing}, which does not exist.")
        homes = {os.path.realpath(os.path.expanduser("~"))} - {"/"}
        if cwd not in named and any(Path(home).is_relative_to(cwd) for home in homes):
            raise OptionsError(
                f"cwd {cwd} holds your whole HOME. Choose another, or name it as writable."
            )
        for path in (*_SYSTEM, os.path.realpath("/etc/resolv.conf")):
            yield "--ro-bind-try", path, path
        config = Path(config_dir(env))
        for path in {*homes, env["HOME"], env.get("TMPDIR", "/tmp"), str(config)} - {"/", "/tmp"}:
            yield "--tmpfs", absolute(path)
        writable = [cwd, *options.add_dirs]
        if options.persist_session:  # so that the conversation can be resumed
            writable.append(transcripts := config / "projects" / project_key(cwd))
            (backups := transcripts / "file-history").mkdir(0o700, parents=True, exist_ok=True)
            yield "--bind", str(backups), str(config / "file-history")  # for rewinding
        for way, paths in (
            ("--ro-bind", needed),
            ("--bind", [*writable, *self.writable]),
            ("--ro-bind", self.readable),
        ):
            yield from ((way, path, path) for path in map(absolute, paths))
