"""From `Options` to what a process needs: arguments, environment and private files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from .._errors import OptionsError
from .._options.declaring import absolute
from .._options.options import Options, spelt
from .._options.servers import ExternalServer
from .._protocol.base import present
from .._protocol.control import to_json

_FIXED = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")

# Always on: only `idle` shows that the CLI has dropped a prompt in a way that we do not know.
STATE_EVENTS = "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"


@dataclass(frozen=True)
class Launch:
    """`files` are written to `private_dir` before the CLI starts, and deleted after it ends."""

    args: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str | None
    private_dir: str
    files: dict[str, bytes] = field(repr=False)
    settings_file: str | None = None


def prepare(options: Options) -> Launch:
    cwd = absolute(options.cwd or ".")
    if not os.path.isdir(cwd):
        problem = "is not a directory" if os.path.exists(cwd) else "does not exist"
        raise OptionsError(f"cwd {cwd} {problem}. Create it, or choose another directory.")
    private_dir = os.path.join(tempfile.gettempdir(), f"trio-claude-{os.urandom(12).hex()}")
    documents = {flag: content for flag, make in _FILES.items() if (content := make(options))}
    flags = spelt(options, "flag")
    flags["settings"] = absolute(options.settings) if isinstance(options.settings, str) else None
    flags |= {flag: os.path.join(private_dir, f"{flag}.json") for flag in documents}
    extra = {flag: True if value is None else value for flag, value in options.extra_args.items()}
    return Launch(
        args=[*_FIXED, *_spell(flags), *_spell(extra)],
        env=_environment(options, cwd if options.cwd else None),
        cwd=cwd if options.cwd else None,
        private_dir=private_dir,
        files={f"{flag}.json": to_json(content) for flag, content in documents.items()},
        settings_file=str(flags["settings"]) if flags["settings"] else None,
    )


def _spell(flags: Mapping[str, object]) -> Iterator[str]:
    """`None` is left out, `True` is a bare flag, and a list repeats its flag."""
    for flag, value in flags.items():
        if value is True:
            yield f"--{flag}"
        elif value is not None:
            # One argument, so that no value can be read as a flag.
            yield from (f"--{flag}={v}" for v in (value if isinstance(value, list) else [value]))


def _mcp_config(options: Options) -> dict[str, Any] | None:
    servers = {n: s for n, s in options.mcp_servers.items() if isinstance(s, ExternalServer)}
    return {"mcpServers": servers} if servers else None


def _settings(options: Options) -> dict[str, Any] | None:
    settings = options.settings or {}
    if not isinstance(settings, Mapping):
        if options.sandbox is None:
            return None  # the file is passed as it is
        try:
            settings = msgspec.json.decode(Path(absolute(settings)).read_bytes(), type=dict)
        except (OSError, msgspec.DecodeError) as error:
            raise OptionsError(f"Cannot read the settings file {settings}: {error}") from error
    return {**settings, **({} if options.sandbox is None else {"sandbox": options.sandbox})}


# What may hold secrets goes in a file, since any user can read a process's arguments.
_FILES = {"mcp-config": _mcp_config, "settings": _settings}


def _environment(options: Options, cwd: str | None) -> dict[str, str]:
    switches = {
        "CLAUDECODE": None,  # with it, the CLI takes itself to be nested in another
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        STATE_EVENTS: "1",
        **{name: "1" if on is True else on for name, on in spelt(options, "variable").items()},
        **({"PWD": cwd} if cwd else {}),
    }
    inherited = os.environ if options.inherit_env else {}
    return present({**inherited, **switches, **options.env})
