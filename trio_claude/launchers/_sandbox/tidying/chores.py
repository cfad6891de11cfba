"""`Chores`: what there is to tidy, in plain values that the keeper can be sent."""

from typing import NamedTuple

PLACEHOLDER = 0o1755  # the sticky bit tells ours from a folder that was empty before


class Chores(NamedTuple):
    """Paths are real ones."""

    throwaway: str  # has the folders that the CLI writes, and a mark for each id that is ours
    config: str
    project: str  # the host's folder of transcripts; empty if none is kept
    cwd: str
    git: str
    # The rest is filled in by `Protection`.
    trees: dict[str, str]  # each folder with its git directory, or with "" if it had none
    trusted: list[str]  # where a repository is not the agent's doing, or is allowed
    absent: list[str]  # what git would obey, and no placeholder can stand in for
    instructions: dict[str, str]  # files like CLAUDE.md, with where they led at the start
    placeholders: dict[int, list[str]]  # names, by their folder's descriptor, with a shared lock
