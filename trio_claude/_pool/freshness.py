"""What a CLI reads as it starts. A spare serves only while all of that is as it was.

The CLI keeps its instructions, MCP servers and git summary for good, and notices changed settings,
skills and subagents only seconds later.
"""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from .._errors import ClaudeError
from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options, stand_in
from .._process.folders import config_dir, project_name
from .._process.settings import INSTRUCTION_FILES, git_dir, project_folders, variables_of
from .._protocol.control.requests import SETTINGS
from .._session.session import Session

_MOST_PATHS = 10_000  # links can make a folder endless
_LONGEST_TEXT = 1024 * 1024
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_IMPORT = re.compile(r"(?<![^\W_])@(?=((?:[^\s\\#]|\\ ){1,1024}))")
# In a `.claude` folder, a plugin, or the managed folder.
_FILES = (
    *("settings.json", "settings.local.json", "managed-settings.json", "managed-mcp.json"),
    *(".mcp.json", ".claude-plugin/plugin.json", "hooks/hooks.json"),
    "plugins/installed_plugins.json",
)
_TREES = ("agents", "commands", "output-styles", "managed-settings.d")
# Of `.claude.json`, the rest of which every CLI keeps rewriting.
_CHOICES = (
    *("mcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers"),
    *("hasTrustDialogAccepted", "hasClaudeMdExternalIncludesApproved"),
)


def snapshot(options: Options) -> object | None:
    """Equal for two starts that would be set up alike. `None` if that cannot be told."""
    if stand_in(options):
        return ()
    if is_far(options.launcher):  # whose folders cannot be listed from here
        return None
    variables, folders = variables_of(options), list(project_folders(options.cwd))
    home = Path(variables.get("HOME") or os.path.expanduser("~"))
    found = _paths(options, folders, Path(config_dir(variables)), home)
    paths = list(itertools.islice(found, _MOST_PATHS))
    if len(paths) == _MOST_PATHS:
        return None
    try:
        cwd = os.stat(folders[0])
    except OSError:
        return None
    return (
        (folders[0], cwd.st_ino),
        {path: stamp for path in paths if (stamp := _stamp(path))},
        _choices(Path(variables.get("CLAUDE_CONFIG_DIR", home), ".claude.json"), folders),
        dict(os.environ) if options.inherit_env else None,
    )


async def far_snapshot(session: Session) -> object | None:
    """For a parked CLI on another machine, which reads the rest when it is given its folder."""
    try:
        sources = (await session.control(*SETTINGS)).get("sources")
    except ClaudeError:
        return None
    return None if sources is None else (sources, dict(os.environ))


def _stamp(path: str) -> tuple[int, ...] | None:
    """A folder does not count: the CLI and a sandbox make empty ones."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((about := os.stat(path)).st_mode):
            return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns
    return None


def _paths(options: Options, folders: list[Path], config: Path, home: Path) -> Iterator[str]:
    if isinstance(options.settings, str):
        yield absolute(options.settings)
    for flag, value in options.extra_args.items():
        if value and flag.endswith(("settings", "mcp-config", "prompt-file")):
            yield os.path.join(folders[0], value)
    projects = [*folders, *map(absolute, options.add_dirs)]
    instructions = [f"{folder}/{name}" for folder in projects for name in INSTRUCTION_FILES]
    for folder in folders:
        project = project_name(variables_of(options), str(folder))
        yield f"{config}/projects/{project}/memory/MEMORY.md"
        if os.path.isdir(git := git_dir(folder)):
            yield from (f"{git}/{name}" for name in ("HEAD", "logs/HEAD", "index", "config"))
    yield from (f"{folder}/.mcp.json" for folder in projects)
    roots = [f"{folder}/.claude" for folder in projects]
    roots += [str(config), *map(absolute, options.plugins), *_MANAGED]
    for root in filter(os.path.isdir, roots):
        yield from (f"{root}/{name}" for name in _FILES)
        yield from (f"{skill.path}/SKILL.md" for skill in _entries(f"{root}/skills"))
        for name in _TREES:
            yield from _tree(f"{root}/{name}")
        instructions += [f"{root}/{name}" for name in INSTRUCTION_FILES]
        instructions += itertools.islice(_tree(f"{root}/rules"), _MOST_PATHS)
    yield from _with_imports(instructions, home)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _tree(root: str) -> Iterator[str]:
    waiting = [root]
    while waiting:
        below = [entry.path for entry in _entries(waiting.pop())]
        yield from below
        waiting += below


def _with_imports(paths: list[str], home: Path) -> Iterator[str]:
    seen = set()
    for path in paths:  # which grows
        yield path
        if not os.path.isfile(path) or (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        with suppress(OSError), open(real, encoding="utf-8-sig", errors="replace") as file:
            for name in itertools.islice(_imports(file.read(_LONGEST_TEXT)), _MOST_PATHS):
                base = f"{home}/" if name.startswith("~/") else os.path.dirname(real)
                paths.append(os.path.join(base, name.removeprefix("~/")))


def _imports(text: str) -> Iterator[str]:
    """The CLI parses the Markdown first, as in `**@a.md**`, so a name may end at any mark."""
    for found in _IMPORT.finditer(text):
        word = found[1].replace("\\ ", " ")
        yield from (word[: end.start()] for end in re.finditer(r"(?<=.)(?:[^\w/]|_|$)", word))


def _choices(path: Path, folders: list[Path]) -> list[tuple[str, Any]]:
    try:
        state = msgspec.json.decode(path.read_bytes()) if _stamp(str(path)) else {}
        parts = [state, *(state.get("projects", {}).get(str(each), {}) for each in folders)]
        return [(key, part[key]) for part in parts for key in _CHOICES if part.get(key)]
    except (OSError, msgspec.DecodeError, ValueError, AttributeError):
        return []
