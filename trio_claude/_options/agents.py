"""`AgentDefinition`: a subagent that the main agent can hand work to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

import msgspec

from .._protocol.callbacks.permissions import PermissionMode
from .._protocol.values.encoding import exact_json
from . import checks
from .servers import ExternalServer, external_server, server_config

Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]

_names = checks.optional(checks.list_of(checks.word))
_CHECKS = {
    "description": checks.word,
    "prompt": checks.text,
    "tools": _names,
    "disallowed_tools": _names,
    "skills": _names,
    "model": checks.optional(checks.word),
    "max_turns": checks.optional(checks.count),
    "effort": checks.optional(checks.one_of(*get_args(Effort))),
    "permission_mode": checks.optional(checks.one_of(*PermissionMode)),
    "background": checks.optional(checks.flag),
    "mcp_servers": checks.optional(checks.dict_of(external_server)),
    "memory": checks.optional(checks.one_of("user", "project", "local")),
    "auto_compact_window": checks.optional(checks.count),
    "omit_claude_md": checks.optional(checks.flag),
    "initial_prompt": checks.optional(checks.word),
}


class AgentDefinition(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"
):
    """A subagent. `description` tells the main agent when to use it; `prompt` is its own.

    What is left as `None` is inherited from the main agent. `mcp_servers` are its own, and
    `memory` is where it keeps notes.
    `initial_prompt` comes before the first prompt when it is `Options.agent`.
    """

    description: str
    prompt: str
    tools: Sequence[str] | None = None
    disallowed_tools: Sequence[str] | None = None
    skills: Sequence[str] | None = None
    model: str | None = None
    max_turns: int | None = None
    effort: Effort | None = None
    permission_mode: PermissionMode | str | None = None
    background: bool | None = None
    mcp_servers: Mapping[str, ExternalServer] | None = None
    memory: Literal["user", "project", "local"] | None = None
    initial_prompt: str | None = None
    auto_compact_window: int | None = None
    omit_claude_md: bool | None = None

    def __post_init__(self) -> None:
        checks.apply(self, _CHECKS)


def agent_config(agent: AgentDefinition) -> dict[str, Any]:
    config: dict[str, Any] = exact_json("An agent", agent)
    if agent.mcp_servers is not None:
        config["mcpServers"] = [{name: server_config(s)} for name, s in agent.mcp_servers.items()]
    return config
