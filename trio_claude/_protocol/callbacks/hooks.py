"""Hook events: what the CLI says about each, and what a hook may reply."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, TypeAlias, cast

import msgspec

from ..values.salvage import salvage

HookEvent: TypeAlias = Literal[
    "ConfigChange",
    "CwdChanged",
    "DirectoryAdded",
    "Elicitation",
    "ElicitationResult",
    "FileChanged",
    "InstructionsLoaded",
    "Interrupt",
    "MessageDisplay",
    "Notification",
    "PermissionDenied",
    "PermissionRequest",
    "PostCompact",
    "PostModelSwitch",
    "PostToolBatch",
    "PostToolUse",
    "PostToolUseFailure",
    "PreCompact",
    "PreModelSwitch",
    "PreSkillShellCommand",
    "PreToolUse",
    "SessionEnd",
    "SessionStart",
    "Setup",
    "Stop",
    "StopFailure",
    "SubagentStart",
    "SubagentStop",
    "TaskCompleted",
    "TaskCreated",
    "TeammateIdle",
    "UserPromptExpansion",
    "UserPromptSubmit",
    "WorktreeCreate",
    "WorktreeRemove",
]

# The events that guard something, which must stay blocked if the hook's answer is unusable.
GUARDS = ("PreToolUse", "PermissionRequest", "PreSkillShellCommand", "UserPromptSubmit")


class HookInput(msgspec.Struct, frozen=True, kw_only=True):
    """What a hook is called with. `data` is all that the CLI sent, typed here or not."""

    event: str = msgspec.field(name="hook_event_name")
    session_id: str | None = None
    cwd: str | None = None
    transcript_path: str | None = None
    permission_mode: str | None = None
    agent_id: str | None = None
    data: dict[str, Any] = {}


class ToolHookInput(HookInput, frozen=True, kw_only=True):
    """For `PreToolUse`, `PermissionRequest` and `PermissionDenied`."""

    tool_name: str
    tool_input: dict[str, Any] = {}
    tool_use_id: str | None = None


class ToolResultHookInput(ToolHookInput, frozen=True, kw_only=True):
    """For `PostToolUse`, with `tool_response`, and `PostToolUseFailure`, with `error`."""

    tool_response: Any = None
    error: str | None = None


class PromptHookInput(HookInput, frozen=True, kw_only=True):
    """For `UserPromptSubmit`."""

    prompt: str


class StopHookInput(HookInput, frozen=True, kw_only=True):
    """For `Stop` and `SubagentStop`. `stop_hook_active`: a hook has already denied this stop."""

    stop_hook_active: bool = False
    last_assistant_message: str | None = None


class CompactHookInput(HookInput, frozen=True, kw_only=True):
    """For `PreCompact` and `PostCompact`. `trigger` is `manual` or `auto`."""

    trigger: str
    custom_instructions: str | None = None


class NotificationHookInput(HookInput, frozen=True, kw_only=True):
    """For `Notification`."""

    message: str
    notification_type: str | None = None


_INPUTS: dict[str, type[HookInput]] = {
    "PreToolUse": ToolHookInput,
    "PermissionRequest": ToolHookInput,
    "PermissionDenied": ToolHookInput,
    "PostToolUse": ToolResultHookInput,
    "PostToolUseFailure": ToolResultHookInput,
    "UserPromptSubmit": PromptHookInput,
    "Stop": StopHookInput,
    "SubagentStop": StopHookInput,
    "PreCompact": CompactHookInput,
    "PostCompact": CompactHookInput,
    "Notification": NotificationHookInput,
}


class HookCall(msgspec.Struct, frozen=True):
    """The control request that calls a hook."""

    callback_id: str
    input: dict[str, Any]


class HookReply(msgspec.Struct, frozen=True, kw_only=True):
    """A hook's answer that neither allows nor denies.

    `context` is shown to the model and `system_message` to the user. `updated_input` replaces a
    tool's input (`PreToolUse`), `updated_output` its result (`PostToolUse`: text, or a
    value in the shape of `tool_response`). `extra` holds more event-specific fields, in the CLI's
    own spelling.
    """

    context: str | None = None
    system_message: str | None = None
    updated_input: Mapping[str, Any] | None = None
    updated_output: Any = None
    extra: Mapping[str, Any] = {}


def hook_input(data: dict[str, Any]) -> HookInput:
    fields = {**data, "data": data}
    with suppress(KeyError, TypeError, msgspec.ValidationError):
        return cast(HookInput, salvage(fields, _INPUTS[data["hook_event_name"]]))
    return cast(HookInput, salvage(fields, HookInput))
