"""Hook events: what the CLI says about each, and how a reply to it is spelt."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec

from .base import present
from .permissions import Allow, Deny, permission_answer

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
GUARDS = ("PreToolUse", "PermissionRequest", "UserPromptSubmit")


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
    tool's input (`PreToolUse`), `updated_output` its result (`PostToolUse`, in the shape of
    `tool_response`). `extra` holds more event-specific fields, in the CLI's own spelling.
    """

    context: str | None = None
    system_message: str | None = None
    updated_input: Mapping[str, Any] | None = None
    updated_output: Any = None
    extra: Mapping[str, Any] = {}


def hook_input(data: dict[str, Any]) -> HookInput:
    fields = {**data, "data": data}
    with suppress(KeyError, TypeError, msgspec.ValidationError):
        return msgspec.convert(fields, _INPUTS[data["hook_event_name"]])
    return msgspec.convert(fields, HookInput)


def hook_answer(given: HookInput, reply: Allow | Deny | HookReply | None) -> dict[str, Any]:
    """Spell a reply for its event. Raises `TypeError` for one that the event cannot take."""
    event = given.event
    general: dict[str, Any] = {}
    specific: dict[str, Any] = {}
    match reply:
        case None:
            pass
        case HookReply():
            general = {"systemMessage": reply.system_message}
            specific = {
                "additionalContext": reply.context,
                "updatedInput": reply.updated_input,
                "updatedToolOutput": reply.updated_output,
                **reply.extra,
            }
        case Allow() | Deny() if event == "PermissionRequest":
            specific = {"decision": permission_answer(reply, given.data.get("tool_input"))}
        case Allow() if event in ("PreToolUse", "PreModelSwitch") and not reply.updated_permissions:
            specific = {"permissionDecision": "allow", "updatedInput": reply.updated_input}
        case Deny():
            if event in ("PreToolUse", "PreModelSwitch"):
                specific = {"permissionDecision": "deny", "permissionDecisionReason": reply.message}
            else:
                general = {"decision": "block", "reason": reply.message}
            if reply.interrupt:
                general |= {"continue": False, "stopReason": reply.message}
        case _:
            raise TypeError(
                f"A {event} hook returned {reply!r}. Return None, Deny or HookReply. Allow is for "
                "PreToolUse and PermissionRequest, and only the latter can update permissions."
            )
    if specific := present(specific):
        general["hookSpecificOutput"] = {"hookEventName": event, **specific}
    return present(general)
