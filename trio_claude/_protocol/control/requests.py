"""The host's control requests: a subtype and its fields, in the CLI's spelling."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..callbacks.hooks import GUARDS
from ..values.base import present


class Request(NamedTuple):
    subtype: str
    fields: Mapping[str, Any] = {}


# Without `cancel_queued`, a prompt written just before can be acknowledged and still run.
INTERRUPT = Request("interrupt", {"cancel_queued": True})
MCP_STATUS = Request("mcp_status")
CONTEXT_USAGE = Request("get_context_usage")
USAGE = Request("get_usage", {"skip_behaviors": True})
SETTINGS = Request("get_settings")
CLAIM, AWAIT_CLAIM = "claim_session", "await-claim"


def initialize(
    fields: Mapping[str, Any],
    servers: Sequence[str],
    hooks: Sequence[tuple[str, str | None, float | None]],
) -> Request:
    """`hooks` holds each hook's event, matcher and timeout. Its position is its callback id."""
    matchers: dict[str, list[object]] = {}
    for position, (event, matcher, timeout) in enumerate(hooks):
        entry = {
            "hookCallbackIds": [str(position)],
            "matcher": matcher,
            "timeout": timeout,
            "onFailure": "block" if event in GUARDS else None,
        }
        matchers.setdefault(event, []).append(present(entry))
    callbacks = {"sdkMcpServers": servers or None, "hooks": matchers or None}
    return Request("initialize", present({**fields, **callbacks}))


def set_model(model: str | None) -> Request:
    return Request("set_model", {"model": model})


def set_permission_mode(mode: str) -> Request:
    return Request("set_permission_mode", {"mode": mode})


def mcp_reconnect(name: str) -> Request:
    return Request("mcp_reconnect", {"serverName": name})


def mcp_toggle(name: str, enabled: bool) -> Request:
    return Request("mcp_toggle", {"serverName": name, "enabled": enabled})


def rewind_files(prompt_id: str, dry_run: bool) -> Request:
    return Request("rewind_files", {"user_message_id": prompt_id, "dry_run": dry_run})


def stop_task(task_id: str) -> Request:
    return Request("stop_task", {"task_id": task_id})


def mcp_notification(server: str, message: Mapping[str, Any]) -> Request:
    return Request("mcp_message", {"server_name": server, "message": message})


def apply_settings(settings: Mapping[str, Any]) -> Request:
    return Request("apply_flag_settings", {"settings": settings})


def in_process(servers: Iterable[str]) -> dict[str, Any]:
    return {name: {"type": "sdk", "name": name} for name in servers}


def set_mcp_servers(external: Mapping[str, object], ours: Iterable[str]) -> Request:
    """The CLI would remove the servers in our process if they were not named again."""
    return Request("mcp_set_servers", {"servers": {**external, **in_process(ours)}})


def set_max_thinking_tokens(tokens: int | None) -> Request:
    return Request("set_max_thinking_tokens", {"max_thinking_tokens": tokens})


def withdraw(prompt_id: str) -> Request:
    return Request("cancel_async_message", {"message_uuid": prompt_id})


def rename(title: str) -> Request:
    return Request("rename_session", {"title": title, "source": "host"})


def claim(cwd: str, permission_mode: str, directories: Sequence[str]) -> Request:
    """Give its folder to a CLI that was started with the flag `AWAIT_CLAIM`."""
    fields = {"cwd": cwd, "permission_mode": permission_mode, "additional_directories": directories}
    return Request(CLAIM, fields)
