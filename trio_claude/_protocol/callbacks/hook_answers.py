"""How a hook's reply is spelt. The CLI ignores one that it cannot use, so that raises here."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from ..values.base import present
from . import limits
from .hooks import HookInput, HookReply
from .permissions import Allow, Ask, Defer, Deny, checked, permission_answer
from .tool_outputs import replacement

_DECIDE = ("PreToolUse", "PreModelSwitch", "PreSkillShellCommand")
# The events that act on each of these.
_TAKEN_BY = {
    "updatedInput": ("PreToolUse",),
    "updatedToolOutput": ("PostToolUse",),
    "additionalContext": (
        *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "Notification"),
        *("UserPromptSubmit", "UserPromptExpansion", "SessionStart", "Setup", "PostModelSwitch"),
        *("Stop", "SubagentStart", "SubagentStop"),
    ),
}
_TYPES = {
    "additionalContext": str,
    "updatedInput": dict[str, Any],
    "permissionDecision": Literal["allow", "deny", "ask", "defer"],
    "permissionDecisionReason": str,
}


def hook_answer(given: HookInput, reply: object) -> dict[str, Any]:
    """Spell a reply for its event. Raises `TypeError` for one that the event cannot take."""
    event = given.event
    general: dict[str, Any] = {}
    specific: dict[str, Any] = {}
    _refuse_if_cut(event, reply)
    match reply:
        case None:
            pass
        case HookReply():
            general = {"systemMessage": checked("system_message", reply.system_message, str | None)}
            specific = {
                "additionalContext": reply.context,
                "updatedInput": reply.updated_input,
                "updatedToolOutput": reply.updated_output,
                **reply.extra,
            }
        case Allow() | Deny() if event == "PermissionRequest":
            specific = {"decision": permission_answer(reply, given.data.get("tool_input"))}
        case Allow() if event in _DECIDE and not (reply.updated_permissions or reply.mode):
            specific = {"permissionDecision": "allow", "updatedInput": reply.updated_input}
        case Ask(reason) if event == "PreToolUse":
            specific = {"permissionDecision": "ask", "permissionDecisionReason": reason}
        case Defer() if event == "PreToolUse":
            specific = {"permissionDecision": "defer"}
        case Deny():
            message = checked("Deny.message", reply.message, str)
            if event in _DECIDE:
                specific = {"permissionDecision": "deny", "permissionDecisionReason": message}
            else:
                general = {"decision": "block", "reason": message}
            if reply.interrupt:
                general |= {"continue": False, "stopReason": message}
        case _:
            raise TypeError(
                f"A {event} hook returned {reply!r}. Return None, Deny or HookReply. Allow is for "
                "PreToolUse and PermissionRequest, and only the latter can update permissions. "
                "Ask and Defer are for PreToolUse."
            )
    if specific := _checked(given, present(specific)):
        general["hookSpecificOutput"] = {**specific, "hookEventName": event}
    return present(general)


def _refuse_if_cut(event: str, reply: object) -> None:
    match reply:
        case HookReply(context=str(text)) | HookReply(extra={"additionalContext": str(text)}):
            what, limit = "context", limits.HOOK_CONTEXT
        case Deny(str(text)):
            what, limit = "denial", limits.HOOK_DENIAL
        case _:
            return
    limits.refuse_over(limit, limits.length(text), f"A {event} hook returned a {what} of")


def _checked(given: HookInput, specific: dict[str, Any]) -> dict[str, Any]:
    for key, value in specific.items():
        if given.event not in _TAKEN_BY.get(key, [given.event]):
            raise TypeError(
                f"The CLI would ignore {key} from a {given.event} hook. "
                f"Give it from a hook for {', '.join(_TAKEN_BY[key])}."
            )
        specific[key] = checked(f"A hook's {key}", value, _TYPES.get(key, Any))
    if "updatedToolOutput" in specific:
        tool, original = str(given.data.get("tool_name")), given.data.get("tool_response")
        specific["updatedToolOutput"] = replacement(tool, original, specific["updatedToolOutput"])
    return specific


def unreadable_answer(error: msgspec.ValidationError | LookupError) -> dict[str, Any]:
    """For a call that could not be put to its hook. On an error, some CLIs run the tool."""
    return {"decision": "block", "reason": f"The application could not read this request: {error}"}


def deferral() -> dict[str, Any]:
    return hook_answer(HookInput(event="PreToolUse"), Defer())
