"""`AgentDefinition`: a subagent that the main agent can hand work to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import msgspec

from .._protocol.permissions import PermissionMode
from . import checks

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
}


class AgentDefinition(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"
):
    """A subagent. `description` tells the main agent when to use it; `prompt` is its own.

    What is left as `None` is inherited from the main agent.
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

    def __post_init__(self) -> None:
        checks.apply(self, _CHECKS)
