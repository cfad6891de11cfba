"""The settings that a CLI is started with: the user's, made to mean what they say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .._errors import OptionsError
from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options
from .._options.settings_keys import refuse_misspelt
from .folders import PROJECT_NAME, config_dir

INSTRUCTION_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")

# Otherwise, in plan mode, a model decides about commands that write, in the gate's place.
GATED_PLANS = {"useAutoModeDuringPlan": False}

# Not `allow` alone: with those rules dropped, less runs.
_GUARDING_WORD = r"den[yi]|\bask\b|[Hh]ooks|sandbox|allow[A-Za-z]|disable|block|restrict"
_RULE_IN_ITS_FOLDER = r"^(Read|Write|Glob|Grep|\w*Edit)\(/(?!/)"
_SANDBOX_PATHS = ("allowWrite", "denyWrite", "allowRead", "denyRead")


def settings_for(
    options: Options, chosen: Mapping[str, str | None], env: Mapping[str, str], cwd: str
) -> dict[str, Any] | None:
    """`None` if the user's file is passed as it is. The handshake then checks and completes it."""
    given = _given(options)
    if given is None:
        return None
    settings = _merged(given, {} if options.sandbox is None else {"sandbox": dict(options.sandbox)})
    if isinstance(sandbox := settings.get("sandbox"), dict) and sandbox.get("enabled"):
        # Otherwise, without bubblewrap, Bash runs as if there were no sandbox.
        settings["sandbox"] = {"failIfUnavailable": True, **sandbox}
    others = [given]
    for path in () if is_far(options.launcher) else files_of_the_cli(options, env, cwd):
        with suppress(OSError, ValueError):  # which the handshake reports
            others.append(read_settings(path))
    # A settings file's `env` beats the environment, and this file's beats the others'.
    for other in others:
        if isinstance(theirs := other.get("env"), dict):
            ours = {n: v for n, v in chosen.items() if v is not None and theirs.get(n, v) != v}
            settings = _merged(settings, {"env": ours} if ours else {})
    unchanged_file = isinstance(options.settings, str) and settings == given
    return None if unchanged_file else GATED_PLANS | settings


def _given(options: Options) -> dict[str, Any] | None:
    """`None` for a file that cannot be added to."""
    if not isinstance(options.settings, str):
        return None if "settings" in options.extra_args else dict(options.settings or {})  # type: ignore[arg-type]
    if is_far(options.launcher):
        return None
    path = os.path.realpath(absolute(options.settings))
    try:
        settings = read_settings(path)
    except (OSError, ValueError) as error:
        if options.sandbox is None:
            return None  # the CLI says what is wrong with it
        raise OptionsError(f"Cannot read the settings file {options.settings}: {error}") from error
    refuse_misspelt(f"The settings file {options.settings}", settings)
    _anchor(settings, os.path.dirname(path))
    return settings


def _anchor(settings: dict[str, Any], folder: str) -> None:
    """Spell out the paths that are relative to the file, since its copy lies elsewhere."""
    pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", folder.rstrip("/"))

    def rule(text: str) -> str:
        return re.sub(_RULE_IN_ITS_FOLDER, lambda found: f"{found[1]}(/{pattern}/", text)

    def path(text: str) -> str:
        return text if text.startswith("~") else os.path.join(folder, text)

    lists = [(rule, _list_at(settings, "permissions", key)) for key in ("allow", "ask", "deny")]
    lists += [(path, _list_at(settings, "sandbox", "filesystem", key)) for key in _SANDBOX_PATHS]
    for spell, items in lists:
        items[:] = [spell(item) if isinstance(item, str) else item for item in items]
    for file in _list_at(settings, "sandbox", "credentials", "files"):
        if isinstance(file, dict) and isinstance(file.get("path"), str):
            file["path"] = path(file["path"])


def _list_at(value: Any, *keys: str) -> list[Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, list) else []


def variables_of(options: Options) -> dict[str, str]:
    """Enough of the CLI's environment to find its files on this machine."""
    inherited = os.environ if options.inherit_env else {}
    names = ("HOME", "CLAUDE_CONFIG_DIR", PROJECT_NAME, "CLAUDE_CODE_TMPDIR", "TMPDIR")
    return {name: value for name in names if (value := options.env.get(name, inherited.get(name)))}


def project_folders(cwd: object) -> Iterator[Path]:
    """Where the CLI looks: `cwd`, the folders above it, and a linked worktree's main one."""
    real = Path(os.path.realpath(absolute(cwd or ".")))
    for folder in (real, *real.parents):
        yield folder
        if (git := git_dir(folder)).parent.name == "worktrees" and git.name != ".git":
            yield git.parent.parent.parent


def git_dir(folder: Path) -> Path:
    if os.path.isfile(git := folder / ".git"):
        with suppress(OSError, ValueError), open(git, "rb") as file:
            named = os.fsdecode(file.readline(4096)).removeprefix("gitdir: ").rstrip()
            return Path(os.path.realpath(folder / named))
    return git


def files_of_the_cli(options: Options, env: Mapping[str, str], cwd: object) -> list[str]:
    """Those of its own settings files that exist on this machine, and that it may load."""
    folders = list(project_folders(cwd))
    paths = {
        "user": [f"{config_dir(env)}/settings.json"],
        "project": [f"{folders[0]}/.claude/settings.json"],
        "local": [f"{folder}/.claude/settings.local.json" for folder in folders],
    }
    sources = paths if options.setting_sources is None else options.setting_sources
    return [path for source in sources for path in paths[source] if os.path.exists(path)]


def may_guard(path: str) -> bool:
    """Whether more could run without this file. It need not be JSON, nor in a known encoding."""
    try:
        return bool(re.search(_GUARDING_WORD, _text(path).replace("\0", "")))
    except (OSError, ValueError):
        return True


def _text(path: str) -> str:
    """As the CLI reads it, which takes a byte order mark and stray bytes."""
    if not os.path.isfile(path):  # a checkout may link that name to a pipe or a device
        raise ValueError("it is not a file")
    data = Path(path).read_bytes()
    return data.decode("utf-16" if data.startswith(b"\xff\xfe") else "utf-8-sig", "replace")


def read_settings(path: str) -> dict[str, Any]:
    import json  # which is slow to import, and rarely needed

    settings = json.loads(_text(path).strip() or "{}", parse_constant=_refuse)
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _merged(base: Any, over: Any) -> Any:
    """As the CLI merges its files: objects by key, and lists joined."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    if isinstance(base, list) and isinstance(over, list):
        return base + [item for item in over if item not in base]
    return over
