"""Permission modes, the CLI's questions about tool calls, and their answers."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from .base import CamelValue, Value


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
    """The CLI asks whether a tool may run. `agent_id` is set inside a subagent."""

    tool_name: str
    input: dict[str, Any] = {}
    tool_use_id: str | None = None
    agent_id: str | None = None
    blocked_path: str | None = None
    suggestions: list[PermissionUpdate] = msgspec.field(default=[], name="permission_suggestions")


class Allow(msgspec.Struct, frozen=True):
    """Let the tool run, with `updated_input` in place of the model's if given."""

    updated_input: Mapping[str, Any] | None = None
    updated_permissions: Sequence[PermissionUpdate] = ()


class Deny(msgspec.Struct, frozen=True):
    """Refuse, and tell the model `message`. With `interrupt`, stop the turn too."""

    message: str = "Denied by the application."
    interrupt: bool = False


def permission_answer(decision: Allow | Deny, original_input: object) -> dict[str, Any]:
    if isinstance(decision, Deny):
        return {"behavior": "deny", "message": decision.message, "interrupt": decision.interrupt}
    if decision.updated_input == {} and original_input:
        raise ValueError(
            "The CLI takes an empty updated_input for no change, and would run the model's input. "
            "Return Allow() for that; to empty the input, use a PreToolUse hook."
        )
    answer: dict[str, Any] = {"behavior": "allow"}
    if decision.updated_input is not None:
        answer["updatedInput"] = dict(decision.updated_input)
    if decision.updated_permissions:
        answer["updatedPermissions"] = decision.updated_permissions
    return answer
