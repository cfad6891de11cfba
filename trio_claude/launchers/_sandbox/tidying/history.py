"""Takes conversations out of a sandbox's throwaway folders, to where the CLI keeps them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .chores import Chores
from .folders import carry, folder_at, write_file

ID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
SIDE_FOLDERS = ("subagents", "tool-results")
NOTE_FOLDERS = ("plans", "tasks")  # which the CLI has one of for all conversations
# Beside a transcript, and out of the agent's reach, unlike the cwd that its entries claim.
OWNER_FILE = "sandbox-cwd"


def carry_out(chores: Chores) -> Iterator[str]:
    """Yields a warning if it cannot."""
    throwaway, project = Path(chores.throwaway), Path(chores.project)
    try:
        for found in throwaway.glob("projects/*/*.jsonl"):
            if not _is_ours(chores, id := found.stem):
                continue
            was_kept = throwaway / found.name
            if was_kept.exists() and not (project / found.name).exists():  # it has been deleted
                continue
            inside = (throwaway, "projects", found.parent.name)
            for name in SIDE_FOLDERS:
                carry([*inside, id], [project, id], name)
            for name in NOTE_FOLDERS:
                carry([throwaway], [project, id], name)
            carry(inside, [project], found.name)
            was_kept.touch()
        for found in throwaway.glob("file-history/*"):
            if _is_ours(chores, found.name):
                # Not where a CLI outside would restore them from, to paths that the agent chose.
                carry([found.parent], [project, found.name, "file-history"], found.name)
    except OSError as error:
        yield f"Could not keep the sandbox's conversation in {project}: {error}"


def _is_ours(chores: Chores, id: str) -> bool:
    """A sandbox writes the conversation that it resumed, and new ones. Never another."""
    if not ID.fullmatch(id):
        return False
    mark, config = Path(chores.throwaway, id), Path(chores.config)
    is_taken = mark.exists() or os.path.lexists(Path(chores.project, id))
    if not (is_taken or any(config.glob(f"projects/*/{id}.jsonl"))):
        mark.touch()
        with folder_at(chores.project, id, create=True) as beside:
            write_file(beside, OWNER_FILE, os.fsencode(chores.cwd))
    return mark.exists()
