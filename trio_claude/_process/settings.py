"""The settings that a CLI is started with: the user's, made to mean what they say."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from .._errors import OptionsError
from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options
from .._options.settings_keys import refuse_misspelt
from .folders import config_dir


def settings_for(
    options: Options, chosen: Mapping[str, str | None], env: Mapping[str, str], cwd: str
) -> dict[str, Any] | None:
    """`None` if there are none, or if the user's file can be passed as it is."""
    far = is_far(options.launcher)  # its files cannot be read, so the handshake checks `env`
    if far and isinstance(options.settings, str):
        return None
    given = _given(options)
    settings = _merged(given, {} if options.sandbox is None else {"sandbox": dict(options.sandbox)})
    if isinstance(sandbox := settings.get("sandbox"), dict) and sandbox.get("enabled"):
        # Otherwise, without bubblewrap, Bash runs as if there were no sandbox.
        settings["sandbox"] = {"failIfUnavailable": True, **sandbox}
    # A settings file's `env` beats the environment, and this file's beats the others'.
    for other in (given, *(() if far else _files_of_the_cli(env, cwd))):
        if isinstance(theirs := other.get("env"), dict):
            ours = {n: v for n, v in chosen.items() if v is not None and theirs.get(n, v) != v}
            settings = _merged(settings, {"env": ours} if ours else {})
    unchanged_file = isinstance(options.settings, str) and settings == given
    return None if unchanged_file else settings or None


def _given(options: Options) -> dict[str, Any]:
    if not isinstance(options.settings, str):
        return dict(options.settings or {})  # type: ignore[arg-type]
    try:
        settings = _read(absolute(options.settings))
    except (OSError, ValueError) as error:
        if options.sandbox is None:
            return {}  # the CLI says what is wrong with it
        raise OptionsError(f"Cannot read the settings file {options.settings}: {error}") from error
    refuse_misspelt(f"The settings file {options.settings}", settings)
    return settings


def _files_of_the_cli(env: Mapping[str, str], cwd: str) -> Iterator[dict[str, Any]]:
    ours = f"{cwd}/.claude/settings"
    paths = (f"{config_dir(env)}/settings.json", f"{ours}.json", f"{ours}.local.json")
    for path in filter(os.path.isfile, paths):
        with suppress(OSError, ValueError):
            yield _read(path)


def _read(path: str) -> dict[str, Any]:
    import json  # which is slow to import, and rarely needed

    if not os.path.isfile(path):  # a checkout may link that name to a pipe or a device
        raise ValueError("it is not a file")
    with open(path, "rb") as file:
        settings = json.load(file)
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def _merged(base: Any, over: Any) -> Any:
    """As the CLI merges its files: objects by key, and lists joined."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    if isinstance(base, list) and isinstance(over, list):
        return base + [item for item in over if item not in base]
    return over
