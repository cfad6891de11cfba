"""From `Options` to what a process needs: arguments, environment and private files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from .._errors import OptionsError
from .._options.options import Options
from .._options.servers import ExternalServer
from .._protocol.base import present
from .._protocol.control import to_json
from .._protocol.mcp import PYTHON_SERVER

_FIXED = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")

# These start turns by themselves, or work that goes on after the result.
_BACKGROUND_TOOLS = ("CronCreate", "ScheduleWakeup", "Monitor", "Workflow")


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
    cwd = _absolute(options.cwd) if options.cwd else None
    if cwd and not os.path.isdir(cwd):
        problem = "is not a directory" if os.path.exists(cwd) else "does not exist"
        raise OptionsError(f"cwd {cwd} {problem}. Create it, or choose another directory.")
    private_dir = os.path.join(tempfile.gettempdir(), f"trio-claude-{os.urandom(12).hex()}")
    documents = {flag: content for flag, make in _FILES.items() if (content := make(options))}
    flags = {flag: value_of(options) for flag, value_of in _FLAGS.items()}
    flags |= {flag: os.path.join(private_dir, f"{flag}.json") for flag in documents}
    extra = {flag: True if value is None else value for flag, value in options.extra_args.items()}
    return Launch(
        args=[*_FIXED, *_spell(flags), *_spell(extra)],
        env=_environment(options, cwd),
        cwd=cwd,
        private_dir=private_dir,
        files={f"{flag}.json": to_json(content) for flag, content in documents.items()},
        settings_file=str(flags["settings"]) if flags["settings"] else None,
    )


def _spell(flags: Mapping[str, object]) -> Iterator[str]:
    """`None` and `False` are left out, `True` is a bare flag, and a list repeats its flag."""
    for flag, value in flags.items():
        if value is True:
            yield f"--{flag}"
        elif value is not None and value is not False:
            # One argument, so that no value can be read as a flag.
            yield from (f"--{flag}={v}" for v in (value if isinstance(value, list) else [value]))


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(path)))


def _joined(items: Any) -> str | None:
    return None if items is None else ",".join(items)


def _allowed(options: Options) -> Iterator[str]:
    yield from options.allowed_tools
    if options.python_tools:
        yield f"mcp__{PYTHON_SERVER}"
    if options.skills == "all":
        yield "Skill"
    else:
        yield from (f"Skill({name})" for name in options.skills or ())


def _disallowed(options: Options) -> tuple[str, ...]:
    return (*options.disallowed_tools, *(() if options.background_tasks else _BACKGROUND_TOOLS))


_FLAGS: dict[str, Callable[[Options], object]] = {
    "model": lambda o: o.model,
    "fallback-model": lambda o: o.fallback_model,
    "thinking": lambda o: o.thinking,
    "max-thinking-tokens": lambda o: o.max_thinking_tokens,
    "thinking-display": lambda o: o.thinking_display,
    "effort": lambda o: o.effort,
    "betas": lambda o: _joined(o.betas) or None,
    "max-turns": lambda o: o.max_turns,
    "max-budget-usd": lambda o: o.max_budget_usd,
    "task-budget": lambda o: o.task_budget,
    "tools": lambda o: _joined(o.tools),
    "allowedTools": lambda o: _joined(_allowed(o)) or None,
    "disallowedTools": lambda o: _joined(_disallowed(o)) or None,
    # Always passed: the CLI's own default differs between releases.
    "permission-mode": lambda o: o.permission_mode,
    "permission-prompt-tool": lambda o: (
        "stdio" if o.can_use_tool else o.permission_prompt_tool_name
    ),
    "strict-mcp-config": lambda o: o.strict_mcp_config,
    "settings": lambda o: _absolute(o.settings) if isinstance(o.settings, str) else None,
    "setting-sources": lambda o: _joined(o.setting_sources),
    "add-dir": lambda o: [_absolute(path) for path in o.add_dirs],
    "plugin-dir": lambda o: [_absolute(path) for path in o.plugins],
    "resume": lambda o: o.resume,
    "resume-session-at": lambda o: o.resume_session_at,
    "continue": lambda o: o.continue_conversation,
    "fork-session": lambda o: o.fork_session,
    "session-id": lambda o: o.session_id,
    "no-session-persistence": lambda o: not o.persist_session,
    "include-partial-messages": lambda o: o.include_partial_messages,
    "include-hook-events": lambda o: o.include_hook_events,
}


def _mcp_config(options: Options) -> dict[str, Any] | None:
    servers = {n: s for n, s in options.mcp_servers.items() if isinstance(s, ExternalServer)}
    return {"mcpServers": servers} if servers else None


def _settings(options: Options) -> dict[str, Any] | None:
    settings = options.settings or {}
    if not isinstance(settings, Mapping):
        if options.sandbox is None:
            return None  # the file is passed as it is
        try:
            settings = msgspec.json.decode(Path(_absolute(settings)).read_bytes(), type=dict)
        except (OSError, msgspec.DecodeError) as error:
            raise OptionsError(f"Cannot read the settings file {settings}: {error}") from error
    return {**settings, **({} if options.sandbox is None else {"sandbox": options.sandbox})}


# What may hold secrets goes in a file, since any user can read a process's arguments.
_FILES = {"mcp-config": _mcp_config, "settings": _settings}


def _environment(options: Options, cwd: str | None) -> dict[str, str]:
    switches = {
        "CLAUDECODE": None,  # with it, the CLI takes itself to be nested in another
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": None if options.background_tasks else "1",
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1" if options.background_tasks else None,
        "CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING": (
            "true" if options.enable_file_checkpointing else None
        ),
        **({"PWD": cwd} if cwd else {}),
    }
    inherited = os.environ if options.inherit_env else {}
    return present({**inherited, **switches, **options.env})
