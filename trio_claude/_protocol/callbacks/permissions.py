"""Permission modes, the CLI's questions about tool calls, and their answers."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..values.base import CamelValue, Value, present
from ..values.encoding import exact_json
from ..values.salvage import salvage


class PermissionMode(enum.StrEnum):
    """What the CLI does about a tool call that no rule covers."""

    DEFAULT = "default"
    ACCEPT_EDITS = "acceptEdits"
    PLAN = "plan"
    DONT_ASK = "dontAsk"
    AUTO = "auto"
    BYPASS_PERMISSIONS = "bypassPermissions"


class PermissionRule(CamelValue, frozen=True):
    """A tool, or with `rule_content` some of its uses: `PermissionRule("Bash", "git *")`."""

    tool_name: str
    rule_content: str | None = None


class PermissionUpdate(msgspec.Struct, frozen=True):
    """A change to the permission rules, for `Allow.updated_permissions`.

    `type` is `addRules`, `replaceRules` or `removeRules` (with `rules`, and a `behavior` of
    `allow`, `deny` or `ask`), `setMode` (with `mode`), or `addDirectories` or `removeDirectories`.
    A `destination` other than `session` writes a settings file.
    """

    type: str
    rules: Sequence[PermissionRule] = []
    behavior: str = "allow"
    mode: str | None = None
    directories: Sequence[str] = []
    destination: str = "session"


class PermissionRequest(Value, frozen=True):
    """The CLI asks whether a tool may run. `agent_id` is set inside a subagent.

    For a dialog there are the tool's `display_name`, the call's `description`, and the `reason`
    for asking. With `requires_user_interaction`, a plain yes is no answer. `data` is all that the
    CLI sent.
    """

    tool_name: str
    input: dict[str, Any] = {}
    tool_use_id: str | None = None
    agent_id: str | None = None
    blocked_path: str | None = None
    suggestions: list[PermissionUpdate] = msgspec.field(default=[], name="permission_suggestions")
    display_name: str | None = None
    description: str | None = None
    reason: str | None = msgspec.field(default=None, name="decision_reason")
    reason_type: str | None = msgspec.field(default=None, name="decision_reason_type")
    requires_user_interaction: bool = False
    data: dict[str, Any] = {}


class Allow(msgspec.Struct, frozen=True):
    """Let the tool run, with `updated_input` in place of the model's if given.

    `mode` is the permission mode to go on in, as after a plan.
    """

    updated_input: Mapping[str, Any] | None = None
    updated_permissions: Sequence[PermissionUpdate] = ()
    mode: PermissionMode | str | None = None


class Ask(msgspec.Struct, frozen=True):
    """From a `PreToolUse` hook: put the call to the gate, even if a rule allows it."""

    reason: str = ""


class Defer(msgspec.Struct, frozen=True):
    """From a `PreToolUse` hook: end the turn here, and ask again in `Session.continue_turn`."""


class Deny(msgspec.Struct, frozen=True):
    """Refuse, and tell the model `message`. With `interrupt`, stop the turn too."""

    message: str = "Denied by the application."
    interrupt: bool = False


_CHOICES = {
    "type": (
        "addRules",
        "replaceRules",
        "removeRules",
        "setMode",
        "addDirectories",
        "removeDirectories",
    ),
    "behavior": ("allow", "deny", "ask"),
    "mode": (None, *PermissionMode),
    "destination": ("session", "userSettings", "projectSettings", "localSettings", "cliArg"),
}


def permission_request(data: dict[str, Any]) -> PermissionRequest:
    """Suggestions of a kind that this release could not hand back are left out."""
    request: PermissionRequest = salvage(data, PermissionRequest)
    usable = [update for update in request.suggestions if not _problem(update)]
    return msgspec.structs.replace(request, suggestions=usable, data=data)


def _problem(update: PermissionUpdate) -> str | None:
    for name, choices in _CHOICES.items():
        if (value := getattr(update, name)) not in choices:
            return f"{name} must be one of {', '.join(filter(None, choices))}, not {value!r}"
    return "mode is missing" if update.type == "setMode" and update.mode is None else None


def checked(name: str, value: object, kind: Any) -> Any:
    """The CLI ignores an answer with a part of the wrong type, and so lets the call through."""
    try:
        return msgspec.convert(exact_json(name, value), kind)
    except msgspec.ValidationError as error:
        raise TypeError(f"{name} has the wrong type ({error}): {value!r}.") from None


def permission_answer(decision: Allow | Deny, original_input: object) -> dict[str, Any]:
    if isinstance(decision, Deny):
        message = checked("Deny.message", decision.message, str)
        return {"behavior": "deny", "message": message, "interrupt": bool(decision.interrupt)}
    if decision.updated_input == {} and original_input:
        raise ValueError(
            "The CLI takes an empty updated_input for no change, and would run the model's input. "
            "Return Allow() for that; to empty the input, use a PreToolUse hook."
        )
    updates = checked("updated_permissions", decision.updated_permissions, list[PermissionUpdate])
    if decision.mode is not None:
        updates.append(PermissionUpdate("setMode", mode=decision.mode))
    for problem in filter(None, map(_problem, updates)):
        raise ValueError(f"The CLI would ignore a PermissionUpdate: its {problem}.")
    updated_input = checked("updated_input", decision.updated_input, dict[str, Any] | None)
    fields = {"updatedInput": updated_input, "updatedPermissions": updates or None}
    return {"behavior": "allow", **present(fields)}
