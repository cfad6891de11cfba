"""System messages, with a typed subclass for each subtype that applications act on."""

from typing import Any

import msgspec

from ..values.base import Value
from .envelope import Envelope


class SystemMessage(Envelope, frozen=True, tag="system"):
    """A notice from the CLI. For a subtype without a subclass, read `data`."""

    subtype: str
    session_id: str | None = None
    uuid: str | None = None


class McpToolInfo(Value, frozen=True):
    """A tool that an MCP server offers."""

    name: str
    description: str | None = None


class McpServerStatus(Value, frozen=True):
    """An MCP server is `connected`, `failed`, `pending`, `needs-auth` or `disabled`."""

    name: str
    status: str
    error: str | None = None
    tools: list[McpToolInfo] = []


class InitMessage(SystemMessage, frozen=True):
    """Opens every turn, and says how the CLI is set up for it."""

    subtype: str = "init"
    model: str | None = None
    cwd: str | None = None
    tools: list[str] = []
    mcp_servers: list[McpServerStatus] = []
    permission_mode: str | None = msgspec.field(default=None, name="permissionMode")
    slash_commands: list[str] = []
    agents: list[str] = []
    skills: list[str] = []
    claude_code_version: str | None = None


class StatusMessage(SystemMessage, frozen=True):
    """What the CLI is busy with, such as `requesting` or `compacting`."""

    subtype: str = "status"
    status: str | None = None


class SessionStateMessage(SystemMessage, frozen=True):
    """The agent is now `running`, `requires_action` or `idle`."""

    subtype: str = "session_state_changed"
    state: str = ""


class ApiRetryMessage(SystemMessage, frozen=True):
    """A request to the API failed and will be tried again."""

    subtype: str = "api_retry"
    attempt: int = 0
    max_retries: int = 0
    retry_delay_ms: float = 0
    error_status: int | None = None
    error: str | None = None


class CompactBoundaryMessage(SystemMessage, frozen=True):
    """The history before this point was replaced by a summary."""

    subtype: str = "compact_boundary"
    compact_metadata: dict[str, Any] = {}


class TaskStartedMessage(SystemMessage, frozen=True):
    """A subagent or a background command began."""

    subtype: str = "task_started"
    task_id: str = ""
    description: str = ""
    task_type: str | None = None
    tool_use_id: str | None = None


class TaskProgressMessage(SystemMessage, frozen=True):
    """A task reports what it is doing."""

    subtype: str = "task_progress"
    task_id: str = ""
    description: str = ""
    last_tool_name: str | None = None
    tool_use_id: str | None = None


class TaskNotificationMessage(SystemMessage, frozen=True):
    """A task is `completed`, `failed` or `stopped`."""

    subtype: str = "task_notification"
    task_id: str = ""
    status: str = ""
    summary: str = ""
    output_file: str | None = None
    tool_use_id: str | None = None


class ModelFallbackMessage(SystemMessage, frozen=True):
    """The CLI went on with another model, because the first was unavailable or refused.

    The messages in `retracted_message_uuids` are withdrawn, and no part of the answer.
    """

    subtype: str = "model_fallback"
    original_model: str | None = None
    fallback_model: str | None = None
    trigger: str | None = None
    content: str = ""
    retracted_message_uuids: list[str] = []


class TaskPatch(Value, frozen=True):
    """What has changed about a task. The rest is `None`."""

    status: str | None = None
    description: str | None = None
    error: str | None = None
    is_backgrounded: bool | None = None


class TaskUpdatedMessage(SystemMessage, frozen=True):
    """A task has changed, such as to `completed` or `killed`."""

    subtype: str = "task_updated"
    task_id: str = ""
    patch: TaskPatch = TaskPatch()


class PermissionDeniedMessage(SystemMessage, frozen=True):
    """The CLI denied a tool call by itself, without asking."""

    subtype: str = "permission_denied"
    tool_name: str = ""
    tool_use_id: str | None = None
    message: str = ""
    agent_id: str | None = None


class HookStartedMessage(SystemMessage, frozen=True):
    """A hook from the CLI's settings began. Needs `Options.include_hook_events`."""

    subtype: str = "hook_started"
    hook_id: str = ""
    hook_name: str = ""
    hook_event: str = ""


class HookFinishedMessage(SystemMessage, frozen=True):
    """That hook ended. `outcome` is `success`, `error` or `cancelled`."""

    subtype: str = "hook_response"
    hook_id: str = ""
    hook_name: str = ""
    hook_event: str = ""
    outcome: str = ""
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""


class InformationalMessage(SystemMessage, frozen=True):
    """Text for the user and not the model, such as a hook's `system_message`."""

    subtype: str = "informational"
    content: str = ""
    level: str = "info"
