"""Finding the CLI, and saying why one that was found cannot run."""

from __future__ import annotations

import importlib.util
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._errors import CLINotFoundError
from .._options.declaring import absolute
from .._options.options import Options

PATH_VARIABLE = "TRIO_CLAUDE_CLI_PATH"
HOW_TO_INSTALL = (
    'Install it with `pip install "trio-claude[cli]"` or '
    "`npm install -g @anthropic-ai/claude-code`, "
    f"or give its path in Options.cli_path or {PATH_VARIABLE}."
)

USUAL_PLACES = {
    "~/.local/bin/claude": "the native installer",
    "~/.claude/local/claude": "a local npm install",
    "~/.npm-global/bin/claude": "a global npm install",
    "/usr/local/bin/claude": "a global npm or Homebrew install",
    "~/node_modules/.bin/claude": "a local npm install",
    "~/.yarn/bin/claude": "yarn",
    "~/.config/yarn/global/node_modules/.bin/claude": "yarn",
    "/opt/homebrew/bin/claude": "Homebrew",
    "/home/linuxbrew/.linuxbrew/bin/claude": "Homebrew",
}


class Found(NamedTuple):
    path: str
    source: str


def find_cli(options: Options) -> Found:
    """A path that was given is final: if it is wrong, no other CLI runs in its place."""
    variables = {**os.environ, **options.env}
    search_path = variables.get("PATH") or ""
    for given, source in (
        (options.cli_path, "Options.cli_path"),
        (variables.get(PATH_VARIABLE), PATH_VARIABLE),
    ):
        if given:
            name = os.path.expanduser(given)
            on_path = shutil.which(name, path=search_path) if os.sep not in name else None
            return _checked(Found(absolute(on_path or name), source))
    candidates = [found for found in _candidates(search_path) if os.path.isfile(found.path)]
    if not candidates:
        raise CLINotFoundError(
            f"The Claude Code CLI is not on PATH or in any of the usual places. {HOW_TO_INSTALL}"
        )
    runnable = (found for found in candidates if os.access(found.path, os.X_OK))
    return _checked(next(runnable, candidates[0]))


def bundled_cli() -> str | None:
    """The copy in an installed `claude-agent-sdk` wheel. Importing that would take seconds."""
    spec = importlib.util.find_spec("claude_agent_sdk")
    if spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).parent / "_bundled" / "claude"
    return str(path) if path.is_file() else None


def check_interpreter(cli: str, env: Mapping[str, str]) -> None:
    """Refuse a Node.js script when the environment it will run in has no Node.js."""
    with suppress(OSError), open(cli, "rb") as file:  # a binary need not be readable
        first_line = file.readline(256)
        words = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else []
        for word in words:
            if os.path.basename(word) == "node" and not shutil.which(
                word, path=env.get("PATH", os.defpath)
            ):
                raise CLINotFoundError(
                    f"The CLI at {cli} needs Node.js, and `{word}` was not found. Install Node.js "
                    'and put it on PATH, or get the native CLI: `pip install "trio-claude[cli]"`.'
                )


def _candidates(search_path: str) -> Iterator[Found]:
    # An empty or relative entry would let the current directory supply the CLI.
    for directory in filter(os.path.isabs, search_path.split(os.pathsep)):
        yield Found(os.path.join(directory, "claude"), "PATH")
    for place, source in USUAL_PLACES.items():
        yield Found(os.path.expanduser(place), source)
    if bundled := bundled_cli():
        yield Found(bundled, "the claude-agent-sdk wheel")


def _checked(found: Found) -> Found:
    where = f"{found.path} (from {found.source})"
    if not os.path.isfile(found.path):
        problem = "is a directory" if os.path.isdir(found.path) else "does not exist"
        raise CLINotFoundError(f"The CLI at {where} {problem}. {HOW_TO_INSTALL}")
    if not os.access(found.path, os.X_OK):
        raise CLINotFoundError(f"The CLI at {where} is not executable. Run `chmod +x` on it.")
    return found
