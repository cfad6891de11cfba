"""The host's side of `FakeCLI(strict=True)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._errors import OptionsError
from ..._options.options import Options, changed_fields
from ..._options.servers import ExternalServer
from ..._process.child import Child
from ..._process.reports import Exit

# What the fake obeys, what the library does by itself, and what only shapes a model's reply.
_HONOURED = [
    "allowed_tools",
    "append_system_prompt",
    "betas",
    "budget",
    "can_use_tool",
    "cli_path",
    "control_timeout",
    "cwd",
    "effort",
    "enable_file_checkpointing",
    "env",
    "exclude_dynamic_sections",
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
    "on_plan",
    "on_question",
    "output_type",
    "python_tools",
    "record_to",
    "resume",
    "session_id",
    "startup_timeout",
    "stderr",
    "store",
    "strict_mcp_config",
    "system_prompt",
    "task_budget",
    "thinking",
    "thinking_display",
    "title",
    "tracing",
]
_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "Stop", "UserPromptSubmit")


def refuse_ignored(options: Options) -> None:
    ignored = [name for name in changed_fields(options) if name not in _HONOURED]
    ignored += [f"the {h.event} hook" for h in options.hooks if h.event not in _EVENTS]
    ignored += [
        f"the brackets of {rule} in allowed_tools" for rule in options.allowed_tools if "(" in rule
    ]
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
