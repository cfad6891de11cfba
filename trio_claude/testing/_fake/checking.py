"""The host's side of `FakeCLI(strict=True)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._errors import OptionsError
from ..._options.options import Options, changed_fields
from ..._options.servers import ExternalServer
from ..._process.child import Child
from ..._process.reports import Exit

# What the fake obeys, what the library does by itself, what only shapes a model's reply, and what
# only narrows or unlocks something that the fake lacks or allows anyway.
_HONOURED = [
    "allow_dangerously_skip_permissions",
    "allowed_tools",
    "append_system_prompt",
    "betas",
    "budget",
    "can_use_tool",
    "cli_path",
    "continue_conversation",
    "control_timeout",
    "cwd",
    "disallowed_tools",
    "effort",
    "enable_file_checkpointing",
    "env",
    "exclude_dynamic_sections",
    "extra_args",
    "fallback_model",
    "fork_session",
    "hooks",
    "idle_timeout",
    "include_partial_messages",
    "inherit_env",
    "interrupt_timeout",
    "max_budget_usd",
    "max_buffered_bytes",
    "max_line_bytes",
    "max_retries",
    "max_thinking_tokens",
    "mcp_servers",
    "model",
    "on_elicitation",
    "on_plan",
    "on_question",
    "output_type",
    "persist_session",
    "python_tools",
    "record_to",
    "resume",
    "resume_session_at",
    "session_id",
    "setting_sources",
    "startup_timeout",
    "stderr",
    "store",
    "strict_mcp_config",
    "system_prompt",
    "task_budget",
    "thinking",
    "thinking_display",
    "title",
    "tools",
    "tracing",
]
# Values that differ from the default, and yet ask for nothing that the fake does not do.
_HARMLESS: dict[str, list[object]] = {
    "sandbox": [{}, {"enabled": False}],
    "settings": [{}],
    "skills": [()],
}
_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "Stop", "UserPromptSubmit")


def refuse_ignored(options: Options) -> None:
    ignored = [
        name
        for name, value in changed_fields(options).items()
        if name not in _HONOURED and value not in _HARMLESS.get(name, ())
    ]
    if options.extra_args.keys() - {"append-system-prompt"}:  # which `ClaudeAgent` passes
        ignored.append("extra_args")
    ignored += [f"the {h.event} hook" for h in options.hooks if h.event not in _EVENTS]
    for name in ("allowed_tools", "disallowed_tools"):
        narrow = [rule for rule in getattr(options, name) if "(" in rule.removesuffix("(*)")]
        ignored += [f"the brackets of {rule} in {name}" for rule in narrow]
    servers = options.mcp_servers.items()
    ignored += [f"mcp_servers[{name!r}]" for name, s in servers if isinstance(s, ExternalServer)]
    if ignored:
        raise OptionsError(
            f"FakeCLI would ignore {', '.join(ignored)}. Test that with open_scripted_model."
        )


class Checked:
    """A `Child` whose end raises what `problems` then finds, as a callback's error is raised."""

    def __init__(self, child: Child, problems: Callable[[], list[str]]) -> None:
        self._child = child
        self._problems = problems

    def __getattr__(self, name: str) -> Any:
        return getattr(self._child, name)

    async def supervise(self) -> Exit:
        exit = await self._child.supervise()
        for problem in self._problems():
            raise AssertionError(problem)
        return exit
