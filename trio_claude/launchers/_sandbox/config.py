"""The sandbox's own config directory: the user's settings, and one conversation."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..._errors import OptionsError
from ..._options.options import Options
from ..._process.settings import read_settings
from ...conversations import Conversations
from .mounts import Mounts
from .tidying.chores import Chores
from .tidying.folders import carry
from .tidying.history import ID, NOTE_FOLDERS, OWNER_FILE, SIDE_FOLDERS

_USER_FILES = (
    *("settings.json", "CLAUDE.md", "rules", "agents", "commands", "skills", "hooks"),
    *("output-styles", "plugins"),
)
_RESTRICTIONS = ("deny", "ask", "disableBypassPermissionsMode")


def share_user_settings(options: Options, mounts: Mounts, chores: Chores) -> None:
    """They may hold secrets, so only their restrictions cross, unless they are asked for."""
    config, sources = Path(chores.config), options.setting_sources
    if sources is not None:
        for path in (config / name for name in _USER_FILES if "user" in sources):
            if path.exists():
                mounts.share(path)
    elif (path := config / "settings.json").is_file():
        try:
            rules = read_settings(str(path)).get("permissions", {})
            kept = {"permissions": {key: rules[key] for key in _RESTRICTIONS if key in rules}}
        except (ValueError, TypeError, AttributeError) as error:
            raise OptionsError(
                f"Cannot read the deny rules in {path}: {error}. Correct the file, or leave it "
                "out with setting_sources."
            ) from error
        (copy := Path(chores.throwaway, path.name)).write_text(json.dumps(kept))
        mounts.put(copy, path)


def share_history(mounts: Mounts, chores: Chores) -> None:
    """Give the CLI throwaway folders to write in, and the memory of this folder's sandboxes."""
    config = Path(chores.config)
    for name in ("projects", "file-history", *NOTE_FOLDERS):
        (folder := Path(chores.throwaway, name)).mkdir()
        mounts.put(folder, config / name, writable=True)
    # Not by the project's key, which several folders can have.
    memory = config / "sandbox-memory" / hashlib.sha256(os.fsencode(chores.cwd)).hexdigest()
    memory.mkdir(0o700, parents=True, exist_ok=True)
    mounts.put(memory, config / "projects" / Path(chores.project).name / "memory", writable=True)


async def conversations_wanted(args: Sequence[str], chores: Chores) -> list[str]:
    """The ids that the CLI will look for. From its arguments, since a store changes those."""
    flags = dict(arg.partition("=")[::2] for arg in args)
    named = [Path(flags[flag]).stem for flag in ("--resume", "--session-id") if flag in flags]
    ids, title = [*filter(ID.fullmatch, named)], flags.get("--resume", "").casefold()
    if "--continue" in flags or (title and not ID.fullmatch(named[0])):
        for limit in (None,) if title else (1, None):
            listed = await Conversations(chores.config).list(chores.cwd, limit)
            found = [each.id for each in listed if title in ("", each.title.casefold())]
            if found := [id for id in found if _may_see(id, chores)]:
                return ids + (found if title else found[:1])
    return [id for id in ids if _may_see(id, chores)]


def _may_see(id: str, chores: Chores) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        return Path(chores.project, id, OWNER_FILE).read_bytes() == os.fsencode(chores.cwd)
    return True


def carry_in(id: str, chores: Chores, to_write: bool) -> None:
    throwaway, project = Path(chores.throwaway), Path(chores.project)
    inside = throwaway / "projects" / project.name
    carry([project], [inside], f"{id}.jsonl", shared=to_write)
    for name in SIDE_FOLDERS:
        carry([project, id], [inside, id], name, shared=to_write)
    for name in NOTE_FOLDERS:
        carry([project, id], [throwaway], name, shared=to_write)
    backups = [throwaway / "file-history"]
    carry([project, id, "file-history"], backups, id, shared=to_write)
    carry([project, "file-history"], backups, id, shared=False)  # as earlier releases left them
    carry([Path(chores.config, "file-history")], backups, id, shared=False)
    if to_write:
        (throwaway / id).touch()
