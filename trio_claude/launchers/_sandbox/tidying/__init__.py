"""What is done after a sandbox's turn, and after its end.

The keeper does the last of it, so that it is done for a host that was killed too. So this package
imports nothing else of ours. The agent may be at work, and no link of its making is followed.
"""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .chores import Chores
from .git import Git
from .history import carry_out
from .setting_aside import set_aside

_LAST_LIMIT = 2.5


def after_turn(chores: Chores, check_time: Callable[[], None]) -> list[str]:
    """Returns warnings. `check_time` raises once git has taken too long."""
    return [*carry_out(chores), *set_aside(chores, Git(chores.git, check_time))]


def finish(*fields: object) -> list[str]:
    """Once the sandbox is gone. It takes the fields of `Chores`, and returns warnings."""
    chores, deadline = Chores._make(fields), time.monotonic() + _LAST_LIMIT

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"git took more than {_LAST_LIMIT:g} s")

    _unlock_folders(chores.throwaway)
    warnings = after_turn(chores, check_time)
    for folder, names in chores.placeholders.items():
        _remove_placeholders(folder, names)
    shutil.rmtree(chores.throwaway, ignore_errors=True)
    return warnings


def _unlock_folders(top: str) -> None:
    for parent, folders, _ in os.walk(top):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                path.chmod(0o700)


def _remove_placeholders(folder: int, names: list[str]) -> None:
    """That would unmount them in another sandbox, so it is left to the last one to end."""
    with suppress(OSError):
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name in names:
            with suppress(OSError):
                if os.lstat(name, dir_fd=folder).st_mode & stat.S_ISVTX:
                    os.rmdir(name, dir_fd=folder)
    fcntl.flock(folder, fcntl.LOCK_UN)
