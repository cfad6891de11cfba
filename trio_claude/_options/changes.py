"""The fields of `Options` as keywords. Imported for type checkers, and when a program names it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from .._callbacks.hooks import Hook
from .._callbacks.options import (
    ElicitationCallback,
    PermissionCallback,
    PlanCallback,
    QuestionCallback,
)
from .._protocol.callbacks.permissions import PermissionMode
from .agents import AgentDefinition, Effort
from .budget import Budget
from .checks import StrPath
from .gateway import BaseGateway
from .launching import Launcher
from .servers import McpServer
from .store import Store


class OptionChanges(TypedDict, total=False):
    """Any of the fields of `Options`: the keywords of `Options.replace`, `Job` and `Pool.session`.

    Pass them on from a function of your own with `**changes: Unpack[OptionChanges]`.
    """

    launcher: Launcher | None
    gateway: BaseGateway | None
    cli_path: StrPath | None
    cwd: StrPath | None
    env: Mapping[str, str | None]
    inherit_env: bool
    extra_args: Mapping[str, str | None]
    extra_initialize: Mapping[str, Any]
    stderr: Callable[[str], object] | None
    tracing: Any
    record_to: StrPath | None
    model: str | None
    fallback_model: str | None
    system_prompt: str | None
    append_system_prompt: str | None
    exclude_dynamic_sections: bool
    thinking: Literal["adaptive", "disabled"] | None
    max_thinking_tokens: int | None
    thinking_display: Literal["summarized", "omitted"] | None
    effort: Effort | None
    betas: Sequence[str]
    output_type: Any
    max_turns: int | None
    max_retries: int | None
    max_budget_usd: float | None
    budget: Budget | None
    task_budget: int | None
    tools: Sequence[str] | None
    allowed_tools: Sequence[str]
    disallowed_tools: Sequence[str]
    permission_mode: PermissionMode | str
    allow_dangerously_skip_permissions: bool
    permission_prompt_tool_name: str | None
    can_use_tool: PermissionCallback | None
    on_question: QuestionCallback | None
    on_plan: PlanCallback | None
    hooks: Sequence[Hook]
    python_tools: Sequence[Callable[..., Any]]
    mcp_servers: Mapping[str, McpServer]
    strict_mcp_config: bool
    on_elicitation: ElicitationCallback | None
    agents: Mapping[str, AgentDefinition]
    agent: str | None
    background_tasks: bool
    settings: Mapping[str, Any] | StrPath | None
    setting_sources: Sequence[Literal["user", "project", "local"]] | None
    sandbox: Mapping[str, Any] | None
    add_dirs: Sequence[StrPath]
    plugins: Sequence[StrPath]
    skills: Sequence[str] | Literal["all"] | None
    store: Store | None
    resume: str | None
    resume_session_at: str | None
    continue_conversation: bool
    fork_session: bool
    session_id: str | None
    title: str | None
    persist_session: bool
    enable_file_checkpointing: bool
    include_partial_messages: bool
    include_hook_events: bool
    forward_subagent_text: bool
    max_line_bytes: int
    max_buffered_bytes: int
    startup_timeout: float
    control_timeout: float
    interrupt_timeout: float
    idle_timeout: float | None
