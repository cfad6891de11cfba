"""Questions for git, put so that it runs nothing that a repository names."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_HARMLESS = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never")


class Git(NamedTuple):
    """Its methods raise `OSError`, and whatever `check_time` does."""

    program: str
    check_time: Callable[[], None]

    def settings(self, tree: Path, git_dir: Path, *which: str) -> Iterator[tuple[Path, str, str]]:
        """Each setting's file, key and value."""
        items = self._ask(tree, git_dir, "config", "-z", "--list", "--show-origin", *which)
        for origin, item in zip(items[::2], items[1::2], strict=True):
            key, _, value = item.partition("\n")
            yield tree / origin.removeprefix("file:"), key, value

    def inner_repositories(self, tree: Path, git_dir: Path) -> Iterator[Path]:
        """The folders that `git status` runs git in, or would after `git add`."""
        for entry in self._ask(tree, git_dir, "ls-files", "-z", "--stage"):
            if entry.startswith("160000 "):
                yield tree / entry.partition("\t")[2]
        for entry in self._ask(tree, git_dir, "ls-files", "-z", "--others", "--exclude-standard"):
            if entry.endswith("/"):
                yield tree / entry

    def _ask(self, tree: Path, git_dir: Path, *question: str) -> list[str]:
        if not self.program:
            raise OSError("git is not on PATH")
        command = [self.program, f"--git-dir={git_dir}", f"--work-tree={tree}", *_HARMLESS]
        env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*command, *question], stdout=pipe, stderr=pipe, cwd=tree, env=env
        ) as git:
            try:
                while git.returncode is None:
                    self.check_time()
                    with suppress(subprocess.TimeoutExpired):
                        answer, complaint = git.communicate(timeout=0.05)
            finally:
                git.kill()
        if git.returncode:
            raise OSError(complaint.decode(errors="replace").strip())
        return os.fsdecode(answer).split("\0")[:-1]
