"""`Options`: everything that shapes a session. docs/options.md describes each field."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from .._callbacks.dispatcher import ElicitationCallback, PermissionCallback
from .._callbacks.hooks import Hook
from .._protocol.decoder import MAX_LINE_BYTES
from .._protocol.permissions import PermissionMode
from .agents import AgentDefinition, Effort
from .servers import McpServer
from .validation import validate

StrPath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """How to start the CLI and run a session. Immutable, and validated when built.

    A value that cannot work raises `OptionsError`. `repr` hides what may be secret. An
    `Options` pickles whenever its callbacks do.
    """

    # The process
    cli_path: StrPath | None = None
    cwd: StrPath | None = None
    env: Mapping[str, str | None] = field(default_factory=dict)
    inherit_env: bool = True
    extra_args: Mapping[str, str | None] = field(default_factory=dict)
    stderr: Callable[[str], object] | None = None
    record_to: StrPath | None = None

    # The model
    model: str | None = None
    fallback_model: str | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    thinking: Literal["adaptive", "disabled"] | None = None
    max_thinking_tokens: int | None = None
    thinking_display: Literal["summarized", "omitted"] | None = None
    effort: Effort | None = None
    betas: Sequence[str] = ()
    output_type: Any = None
    max_turns: int | None = None
    max_budget_usd: float | None = None
    task_budget: int | None = None

    # Tools and permissions
    tools: Sequence[str] | None = None
    allowed_tools: Sequence[str] = ()
    disallowed_tools: Sequence[str] = ()
    permission_mode: PermissionMode | str = PermissionMode.DEFAULT
    permission_prompt_tool_name: str | None = None
    can_use_tool: PermissionCallback | None = None
    hooks: Sequence[Hook] = ()
    python_tools: Sequence[Callable[..., Any]] = ()
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    strict_mcp_config: bool = False
    on_elicitation: ElicitationCallback | None = None
    agents: Mapping[str, AgentDefinition] = field(default_factory=dict)
    background_tasks: bool = False

    # What the CLI loads
    settings: Mapping[str, Any] | StrPath | None = None
    setting_sources: Sequence[Literal["user", "project", "local"]] | None = None
    sandbox: Mapping[str, Any] | None = None
    add_dirs: Sequence[StrPath] = ()
    plugins: Sequence[StrPath] = ()
    skills: Sequence[str] | Literal["all"] | None = None

    # History
    resume: str | None = None
    resume_session_at: str | None = None
    continue_conversation: bool = False
    fork_session: bool = False
    session_id: str | None = None
    persist_session: bool = True
    enable_file_checkpointing: bool = False

    # The stream and its limits
    include_partial_messages: bool = True
    include_hook_events: bool = False
    forward_subagent_text: bool = False
    max_line_bytes: int = MAX_LINE_BYTES
    max_buffered_bytes: int = 8 * 1024 * 1024
    startup_timeout: float = 60.0
    control_timeout: float = 60.0
    interrupt_timeout: float = 2.5

    # Stands in for starting a process: where `trio_claude.testing` plugs in.
    _spawn: Any = None

    def __post_init__(self) -> None:
        validate(self)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def allow_tools(self, *rules: str) -> Self:
        """Return a copy that also allows these tools, or rules such as `Bash(git *)`."""
        return self.replace(allowed_tools=(*self.allowed_tools, *rules))

    def disallow_tools(self, *rules: str) -> Self:
        """Return a copy that also forbids these tools or rules."""
        return self.replace(disallowed_tools=(*self.disallowed_tools, *rules))

    def with_mcp_server(self, name: str, server: McpServer) -> Self:
        """Return a copy with one more MCP server."""
        return self.replace(mcp_servers={**self.mcp_servers, name: server})

    def with_env(self, **variables: str | None) -> Self:
        """Return a copy with these variables set, or removed where the value is `None`."""
        return self.replace(env={**self.env, **variables})

    def __repr__(self) -> str:
        changed = [
            f"{each.name}={value!r}"
            for each in dataclasses.fields(self)
            if (value := getattr(self, each.name)) != getattr(_DEFAULTS, each.name)
            and not each.name.startswith("_")
        ]
        return f"Options({', '.join(changed)})"


_DEFAULTS = Options()
