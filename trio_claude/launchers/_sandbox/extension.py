"""`Sandbox`: lays out a session's sandbox before it starts, and tidies up after each turn."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from ..._errors import OptionsError, SessionClosedError, log
from ..._options.checks import StrPath
from ..._options.declaring import absolute
from ..._options.options import Options
from ..._process.folders import config_dir, project_name
from ..._process.launch import Launch, private_prefix
from ..._process.process import LastStep
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import Prompt
from ..._session.seam.extension import Extension
from . import tidying
from .config import carry_in, conversations_wanted, share_history, share_user_settings
from .mounts import Mounts
from .protection import Protection
from .tidying.chores import Chores

_HARMLESS = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TERM", "USER", "SHELL")


@dataclass(frozen=True, kw_only=True)
class SandboxedLaunch(Launch):
    mounts: Mounts
    tidy_up: LastStep


class Sandbox(Extension):
    def __init__(
        self, options: Options, writable: Sequence[StrPath], readable: Sequence[StrPath], git: str
    ) -> None:
        self._options = options
        self._writable = [*map(absolute, writable)]
        self._readable = [*map(absolute, readable)]
        self._git = git
        self._guarded: dict[Path, int] = {}  # held open, so that no inode's number is used again

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Launch]:
        with ExitStack() as stack:
            stack.callback(self._guarded.clear)
            try:
                yield await self._prepare(launch, stack)
            finally:  # the keeper has done this, unless it was killed or never started
                if hasattr(self, "_chores") and os.path.exists(self._chores.throwaway):  # noqa: ASYNC240
                    with trio.CancelScope(shield=True):  # bounded by git's limit
                        _warn(await trio.to_thread.run_sync(tidying.finish, *self._chores))

    async def _prepare(self, launch: Launch, stack: ExitStack) -> Launch:
        names = _HARMLESS if self._options.inherit_env else ()
        ours = {n: os.environ[n] for n in names if n in os.environ and n not in launch.unset}
        env = {"HOME": absolute("~"), **ours, **launch.env}
        cwd = Path(absolute(launch.cwd or "."))
        try:
            mounts = await trio.to_thread.run_sync(self._lay_out, cwd, env, stack)
            chores = self._chores
            for id in await conversations_wanted(launch.args, chores) if chores.project else ():
                is_origin = self._options.fork_session and id != self._options.session_id
                await trio.to_thread.run_sync(carry_in, id, chores, not is_origin)
        except OSError as error:
            raise OptionsError(f"Cannot prepare the sandbox: {error}") from error
        tidy_up = LastStep(
            os.path.dirname(tidying.__file__), "finish", (*chores,), [*chores.placeholders]
        )
        fields = {f.name: getattr(launch, f.name) for f in dataclasses.fields(launch)}
        fields |= {"env": env, "cwd": chores.cwd}
        return SandboxedLaunch(**fields, mounts=mounts, tidy_up=tidy_up)

    def _lay_out(self, cwd: Path, env: dict[str, str], stack: ExitStack) -> Mounts:
        options, mounts = self._options, Mounts()
        home = Path(absolute("~")).resolve()
        self._check(cwd := mounts.resolve(cwd), home)
        for private in {home, cwd / env["HOME"], cwd / env.get("TMPDIR", "/tmp")} - {Path("/")}:
            mounts.hide(private)
        config = mounts.hide(cwd / config_dir(env))
        files = [options.settings] if isinstance(options.settings, str) else []
        for needed in map(absolute, (*options.plugins, *files)):
            mounts.share(needed)
        roots = [cwd, *(Path(absolute(path)) for path in options.add_dirs)]
        roots = [mounts.share(path, writable=True) for path in roots]
        named = [mounts.share(path, writable=True) for path in self._writable]
        for path in self._readable:
            mounts.share(path)

        name = project_name(env, str(cwd))
        project = config / "projects" / name if options.persist_session else None
        if project:  # beside the transcripts, for hard links
            project.mkdir(0o700, parents=True, exist_ok=True)
        throwaway = Path(tempfile.mkdtemp(prefix=private_prefix(), dir=project)).resolve()
        self._chores = chores = Chores(
            str(throwaway), str(config), str(project or ""), str(cwd), self._git, {}, [], [], {}, {}
        )
        if mounts.is_writable(throwaway):
            mounts.hide(throwaway)
        share_user_settings(options, mounts, chores)
        if project:
            share_history(mounts, chores)

        left_open = [path for path in named if path not in roots and {*path.parents} & {*roots}]
        Protection(mounts, chores, left_open, stack).protect([*roots, *named])
        for place in mounts.guarded():
            self._guarded[place] = os.open(place, os.O_PATH)
            stack.callback(os.close, self._guarded[place])
        return mounts

    def _check(self, cwd: Path, home: Path) -> None:
        named = (*self._writable, *self._readable)
        for missing in (path for path in named if not os.path.exists(path)):
            raise OptionsError(f"The launcher names {missing}, which does not exist.")
        if home != Path("/") and home.is_relative_to(cwd) and str(cwd) not in named:
            raise OptionsError(
                f"cwd {cwd} holds your whole HOME. Choose another, or name it as writable."
            )

    async def before_turn(self, prompt: Prompt) -> None:
        """Linux unmounts a file that is replaced from outside, as git and editors do it."""
        for place, descriptor in self._guarded.items():
            if not _is_at(place, descriptor):
                return self.session.end(
                    SessionClosedError(
                        f"The session was closed, as {place} was replaced from outside, and the "
                        "sandbox can no longer protect it. Open another; Options.resume continues "
                        "this one."
                    )
                )
        return None

    async def before_result(self, result: ResultMessage) -> None:
        if not self.session.stopping.is_set():
            check = trio.from_thread.check_cancelled
            _warn(await trio.to_thread.run_sync(tidying.after_turn, self._chores, check))


def _is_at(place: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), place.lstat())
    except OSError:
        return False


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)
