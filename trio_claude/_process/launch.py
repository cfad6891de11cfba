"""From `Options` to what a process needs: arguments, environment and private files."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import trio

from .._errors import OptionsError
from .._options.conflicts import has_history
from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options, spelt
from .._options.servers import ExternalServer, server_config
from .._protocol.callbacks.mcp import PYTHON_SERVER
from .._protocol.control.requests import in_process
from .._protocol.values.base import present
from .._protocol.values.encoding import to_json
from .settings import settings_for

_FIXED = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")

# Always on: only `idle` shows that the CLI has dropped a prompt in a way that we do not know.
STATE_EVENTS = "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"

_LONGEST_SOCKET_FOLDER = 40  # a Unix socket's whole path may have some 100 bytes

# Where the CLI runs, from before it reads a line: a Unix socket's path in the private folder, or a
# loopback port. Each has the function that takes its connections.
Listeners: TypeAlias = dict[str | int, Callable[[trio.abc.Stream], None]]


@dataclass(frozen=True)
class Launch:
    """`files` are written to `private_dir` before the CLI starts, and deleted after it ends."""

    args: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str | None
    private_dir: str
    files: dict[str, bytes] = field(repr=False)
    settings_file: str | None = None
    unset: Sequence[str] = ()  # to take out of another machine's own environment
    withheld: Sequence[str] = ()  # the host's variables that not even a launcher's command gets
    listeners: Listeners = field(default_factory=dict, repr=False)


def prepare(options: Options) -> Launch:
    far = is_far(options.launcher)
    cwd = str(options.cwd or "") if far else _local_cwd(options)
    # In a sandbox too, /tmp is where a private folder can be made.
    temporary = "/tmp" if options.launcher else tempfile.gettempdir()
    if options.gateway and len(os.fsencode(temporary)) > _LONGEST_SOCKET_FOLDER:
        temporary = "/tmp"
    private_dir = os.path.join(temporary, private_prefix() + os.urandom(12).hex())
    own = spelt(options, "variable")
    # These must hold whatever a settings file says.
    chosen = {STATE_EVENTS: "1", **{n: "1" if v is True else v for n, v in own.items() if v}}
    chosen |= options.env
    own_cwd = {"PWD": cwd} if options.cwd and not far else {}
    variables = {**_inherited(options), **own_cwd, **_switches(options, own), **chosen}
    env = present(variables)
    # What may hold secrets goes in a file, since any user can read a process's arguments.
    documents = present(
        {"mcp-config": _mcp_config(options), "settings": settings_for(options, chosen, env, cwd)}
    )
    flags = spelt(options, "flag")
    if isinstance(options.settings, str):
        flags["settings"] = options.settings if far else absolute(options.settings)
    flags |= {flag: os.path.join(private_dir, f"{flag}.json") for flag in documents}
    return Launch(
        args=[*_FIXED, *_spell(flags), *_spell(_extra(options))],
        env=env,
        cwd=cwd if options.cwd else None,
        private_dir=private_dir,
        files={f"{flag}.json": to_json(content) for flag, content in documents.items()},
        settings_file=flags.get("settings"),
        unset=[name for name in variables if name not in env],
    )


def resuming(launch: Launch, before: Options, now: Options, servers: Mapping[str, Any]) -> Launch:
    """`launch`, changed as its options have, with more MCP `servers`.

    It is not prepared afresh, since the host's folder and environment may have moved.
    """
    old, new = ({**_flags_that_may_change(each), **_extra(each)} for each in (before, now))
    changed = {flag: new.get(flag) for flag in old | new if old.get(flag) != new.get(flag)}
    files = dict(launch.files)
    if config := _mcp_config(now, servers):
        files["mcp-config.json"] = to_json(config)
    more: dict[str, object] = {}
    if files.keys() - launch.files:
        more["mcp-config"] = os.path.join(launch.private_dir, "mcp-config.json")
    if before.permission_mode == "bypassPermissions" != now.permission_mode:
        more["allow-dangerously-skip-permissions"] = True  # so that it can go back
    if now.cwd != before.cwd:
        cwd, more["add-dir"] = str(now.cwd), [*now.add_dirs]
        launch = dataclasses.replace(launch, cwd=cwd, env=launch.env | {"PWD": cwd})
    kept = [arg for arg in launch.args if arg.partition("=")[0].removeprefix("--") not in changed]
    return dataclasses.replace(launch, args=[*kept, *_spell(present(changed) | more)], files=files)


def _flags_that_may_change(options: Options) -> dict[str, Any]:
    """Not the folders, which are looked up as they are spelt."""
    return spelt(options.replace(add_dirs=(), plugins=()), "flag")


def _extra(options: Options) -> dict[str, object]:
    return {flag: True if value is None else value for flag, value in options.extra_args.items()}


def private_prefix() -> str:
    """With the pid, a leak check can tell this program's private folders from another's."""
    return f"trio-claude-{os.getpid()}-"


def _local_cwd(options: Options) -> str:
    cwd = absolute(options.cwd or ".")
    if not os.path.isdir(cwd):
        problem = "is not a directory" if os.path.exists(cwd) else "does not exist"
        raise OptionsError(f"cwd {cwd} {problem}. Create it, or choose another directory.")
    return cwd


def _inherited(options: Options) -> Mapping[str, str]:
    if not options.inherit_env:
        return {}
    if options.launcher is None:
        return os.environ
    own = {n: v for n, v in os.environ.items() if n.startswith(("ANTHROPIC_", "CLAUDE_"))}
    if is_far(options.launcher):
        own.pop("CLAUDE_CONFIG_DIR", None)  # a path on this machine
    return own


def _spell(flags: Mapping[str, object]) -> Iterator[str]:
    """`True` is a bare flag, and a list repeats its flag."""
    for flag, value in flags.items():
        if value is True:
            yield f"--{flag}"
        else:
            # One argument, so that no value can be read as a flag.
            yield from (f"--{flag}={v}" for v in (value if isinstance(value, list) else [value]))


def _mcp_config(options: Options, more: Mapping[str, Any] = {}) -> dict[str, Any] | None:
    servers = {
        n: server_config(s) for n, s in options.mcp_servers.items() if isinstance(s, ExternalServer)
    }
    servers |= more
    if has_history(options):  # a deferred call's tool is looked for before the handshake names it
        ours = [name for name in options.mcp_servers if name not in servers]
        servers |= in_process([*ours, PYTHON_SERVER] if options.python_tools else ours)
    return {"mcpServers": servers} if servers else None


def _switches(options: Options, own: Mapping[str, object]) -> dict[str, str | None]:
    return {
        "CLAUDECODE": None,  # with it, the CLI takes itself to be nested in another
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        **({"CLAUDE_CODE_SIMPLE": None} if options.hooks else {}),  # which turns hooks off
        **{name: None for name, value in own.items() if value is False},
    }
