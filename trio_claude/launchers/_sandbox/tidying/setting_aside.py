"""Renames what git or the CLI would obey, where no mount could keep the agent from making it."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from .chores import Chores
from .folders import folder_at
from .git import Git

# What `git init` and `git clone` write, and who commits.
_PLAIN_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks)"
    r"|extensions\.objectformat|user\.(name|email)|remote\..+\.(url|fetch)|branch\..+\.(remote|merge)"
)


def set_aside(chores: Chores, git: Git) -> Iterator[str]:
    """Yields a warning for each."""
    for path in map(Path, chores.absent):
        yield from _rename(path, "git would obey it")
    for name, target in chores.instructions.items():
        now = os.path.realpath(path := Path(name))
        if now != target and not Path(now).is_relative_to(path.parent):
            yield from _rename(path, f"the CLI would read {now} through it")
    trees = [*map(Path, chores.trees)]
    for tree in trees:
        git_dir = Path(chores.trees.get(str(tree)) or tree / ".git")
        if not chores.trees.get(str(tree)):
            if not os.path.lexists(git_dir) or any(map(git_dir.is_relative_to, chores.trusted)):
                continue
            if not _is_plain(tree, git):
                yield from _rename(git_dir, "git might run what it holds")
                continue
        try:
            for inner in git.inner_repositories(tree, git_dir) if git.program else ():
                real = Path(os.path.realpath(inner))
                if real.is_relative_to(tree) and real not in trees:
                    trees.append(real)
        except OSError as error:
            yield f"Could not check {tree} for repositories that a sandbox has made: {error}"


def _is_plain(tree: Path, git: Git) -> bool:
    git_dir = tree / ".git"
    try:
        names = set(os.listdir(git_dir))
        hooks = os.listdir(git_dir / "hooks") if "hooks" in names else ()
        return (
            not any(path.is_symlink() for path in (git_dir, git_dir / "hooks", git_dir / "config"))
            and not names & {"commondir", "config.worktree", "modules"}
            and all(name.endswith(".sample") for name in hooks)
            and all(
                _PLAIN_SETTING.fullmatch(key)
                for _, key, _ in git.settings(tree, git_dir, "--local")
            )
        )
    except OSError:
        return False


def _rename(path: Path, why: str) -> Iterator[str]:
    aside = f"{path.name}.from-sandbox-{os.urandom(4).hex()}"
    try:
        with folder_at(*path.parent.parts) as parent:
            os.lstat(path.name, dir_fd=parent)
            mode = os.fstat(parent).st_mode
            if not mode & stat.S_IWUSR:  # the agent may have locked it
                os.chmod(f"/proc/self/fd/{parent}", mode | stat.S_IWUSR)
            os.rename(path.name, aside, src_dir_fd=parent, dst_dir_fd=parent)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        yield f"A sandbox may have made {path}, and {why}. It could not be set aside: {error}"
    else:
        yield f"{path} appeared under a sandbox, and {why}. It is now {aside}."
