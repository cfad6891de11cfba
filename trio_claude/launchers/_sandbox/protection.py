"""Keeps the agent from what the CLI, git or this program would later run from a writable folder."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from ..._errors import OptionsError
from ..._process.settings import INSTRUCTION_FILES
from .mounts import Mounts
from .tidying.chores import PLACEHOLDER, Chores
from .tidying.git import Git

_OWN_CODE = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2])
_LOCK_TRIES = 200  # of 10 ms


class Protection:
    """Adds to `mounts` and `chores`, for all but what is `left_open`. Use it in a trio thread."""

    def __init__(
        self, mounts: Mounts, chores: Chores, left_open: Collection[Path], stack: ExitStack
    ) -> None:
        self._mounts = mounts
        self._chores = chores
        self._left_open = left_open
        self._stack = stack
        self._git = Git(chores.git, trio.from_thread.check_cancelled)
        self._locked: dict[Path, int] = {}
        chores.trusted.extend(map(str, left_open))
        # What a placeholder looks like inside: `git stash -u` would fail to remove an empty folder.
        self._stand_in = Path(chores.throwaway, "placeholder")
        self._stand_in.mkdir()
        (self._stand_in / ".gitignore").write_text("*\n")

    def protect(self, roots: Iterable[Path]) -> None:
        for place in map(Path.resolve, _OWN_CODE):
            if self._is_exposed(place.parent):
                self._keep(place)
        # The CLI and git both look in the folders above theirs.
        for folder in sorted({each for root in roots for each in (root, *root.parents)}):
            if not (self._is_exposed(folder) and folder.is_dir()):
                continue
            if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
                self._git_dir(folder)
            self._keep_absent(folder / "HEAD")  # with which git takes the folder for a repository
            self._repository(folder)
            self._keep(folder / ".claude")
            self._keep(folder / ".mcp.json")
            for path in (folder / name for name in INSTRUCTION_FILES):
                self._chores.instructions[str(path)] = os.path.realpath(path)

    def _repository(self, tree: Path) -> None:
        git_dir = tree / ".git"
        if str(tree) in self._chores.trees or git_dir in self._left_open:
            return
        self._chores.trees[str(tree)] = ""
        if git_dir.is_file():  # as in a submodule or a linked worktree
            self._keep(git_dir)
            git_dir = tree / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir: ").rstrip()
        if not os.path.exists(git_dir / "HEAD"):
            if os.path.lexists(tree / ".git"):
                self._keep(git_dir)
            return
        self._git_dir(git_dir := self._mounts.resolve(git_dir))
        self._chores.trees[str(tree)] = str(git_dir)
        try:
            if self._git.program:
                self._what_git_names(tree, git_dir)
        except OSError as error:
            raise OptionsError(
                f"Cannot tell what git would run in {tree}, to protect it: {error}"
            ) from error

    def _git_dir(self, git_dir: Path) -> None:
        for name in ("config", "config.worktree", "commondir"):
            self._keep_file(git_dir / name)
        self._keep(git_dir / "hooks")
        self._keep(git_dir / "modules", follow=False)
        for linked in git_dir.glob("worktrees/*"):
            self._keep_file(linked / "commondir")
            self._keep_file(linked / "config.worktree")

    def _what_git_names(self, tree: Path, git_dir: Path) -> None:
        for file, key, value in self._git.settings(tree, git_dir):
            if key == "core.hookspath" and value:
                self._keep(tree / os.path.expanduser(value))
            elif key.startswith("include") and key.endswith(".path"):
                self._keep_file(file.parent / os.path.expanduser(value))
        for inner in self._git.inner_repositories(tree, git_dir):
            if not self._is_exposed(inner):
                self._chores.trusted.append(str(inner))
            elif os.path.lexists(inner / ".git") and inner.resolve() == inner:
                self._repository(inner)

    def _keep(self, path: Path, *, follow: bool = True) -> None:
        """Make it read-only, and what the links in it lead to. An empty folder stands in for it."""
        if path in self._left_open or not self._is_exposed(place := self._mounts.resolve(path)):
            return
        while not os.path.lexists(place) and not place.parent.is_dir():
            place = place.parent
        self._lock(place.parent).append(place.name)
        try:
            with suppress(FileExistsError):
                place.mkdir(PLACEHOLDER)
        except OSError:  # the agent might unlock the folder
            place = place.parent
        self._mounts.put(self._stand_in if _is_placeholder(place) else place, place)
        self._chores.trusted.append(str(place))
        for link in (*place.glob("*"), *place.glob("*/*")) if follow else ():
            if link.is_symlink():
                self._keep_file(link)

    def _keep_file(self, path: Path) -> None:
        if not os.path.exists(path):
            self._keep_absent(self._mounts.resolve(path))
        elif self._is_exposed(self._mounts.resolve(path)):
            self._keep(path)

    def _keep_absent(self, place: Path) -> None:
        """Only the first name that is missing: the agent could make it a link."""
        while not os.path.lexists(place.parent):
            place = place.parent
        if self._is_exposed(place) and not os.path.lexists(place):
            self._mounts.share(place.parent, writable=True)
            self._chores.absent.append(str(place))

    def _lock(self, folder: Path) -> list[str]:
        """Keep another sandbox from removing placeholders there. Returns the list of ours."""
        if folder not in self._locked:
            self._locked[folder] = descriptor = os.open(folder, os.O_RDONLY)
            self._stack.callback(os.close, descriptor)
            for _ in range(_LOCK_TRIES):
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
            else:
                raise OptionsError(f"Cannot protect {folder}: another program has locked it.")
        return self._chores.placeholders.setdefault(self._locked[folder], [])

    def _is_exposed(self, place: Path) -> bool:
        is_open = any(place.is_relative_to(each) for each in self._left_open)
        return self._mounts.is_writable(place) and not is_open


def _is_placeholder(place: Path) -> bool:
    return place.is_dir() and bool(place.stat().st_mode & stat.S_ISVTX) and not os.listdir(place)
