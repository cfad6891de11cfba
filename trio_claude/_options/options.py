"""`Options`: each field with its check and its way to the CLI. docs/options.md describes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, get_args

from .._callbacks.hooks import Hook
from .._callbacks.options import (
    ElicitationCallback,
    PermissionCallback,
    PlanCallback,
    QuestionCallback,
    takes_requests,
)
from .._protocol.callbacks.limits import DESCRIPTION_VARIABLE
from .._protocol.callbacks.mcp import PYTHON_SERVER
from .._protocol.callbacks.permissions import PermissionMode
from .._protocol.decoding.decoder import MAX_LINE_BYTES
from .._protocol.values.schema import cli_schema
from . import checks as c
from . import values as v
from .agents import AgentDefinition, Effort, agent_config
from .budget import Budget
from .checks import StrPath
from .conflicts import refuse_conflicts
from .declaring import NOTHING, declarations, existing, joined, option
from .gateway import BaseGateway
from .launching import Launcher
from .servers import McpServer
from .store import Store

if TYPE_CHECKING:
    from .changes import OptionChanges

# These start turns by themselves, or work that goes on after the result.
_BACKGROUND_TOOLS = ("CronCreate", "ScheduleWakeup", "Monitor", "Workflow")


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """How to start the CLI and run a session. Immutable, and validated when built.

    A value that cannot work raises `OptionsError`. `repr` hides what may be secret. An
    `Options` pickles whenever its callbacks do.
    """

    # The process
    launcher: Launcher | None = option(None, c.instance(Launcher, "one of trio_claude.launchers"))
    gateway: BaseGateway | None = option(None, c.instance(BaseGateway, "a Gateway"))
    cli_path: StrPath | None = option(None, c.path)
    cwd: StrPath | None = option(None, c.path)
    env: Mapping[str, str | None] = option(NOTHING, c.environment(c.optional(c.argument)))
    inherit_env: bool = option(True, c.flag)
    extra_args: Mapping[str, str | None] = option(NOTHING, v.extra_args)
    extra_initialize: Mapping[str, Any] = option(NOTHING, v.extra_initialize)
    stderr: Callable[[str], object] | None = option(None, v.stderr)
    tracing: Any = option(False, v.tracing)
    record_to: StrPath | None = option(None, c.path)

    # The model
    model: str | None = option(None, c.word, flag="model")
    fallback_model: str | None = option(None, c.word, flag="fallback-model")
    system_prompt: str | None = option(
        None,
        c.text,
        handshake="systemPrompt",
        spell=lambda o: None if o.system_prompt is None else [o.system_prompt],
    )
    append_system_prompt: str | None = option(None, c.text, handshake="appendSystemPrompt")
    exclude_dynamic_sections: bool = option(False, c.flag, handshake="excludeDynamicSections")
    thinking: Literal["adaptive", "disabled"] | None = option(
        None, c.one_of("adaptive", "disabled"), flag="thinking"
    )
    max_thinking_tokens: int | None = option(None, c.count, flag="max-thinking-tokens")
    thinking_display: Literal["summarized", "omitted"] | None = option(
        None, c.one_of("summarized", "omitted"), flag="thinking-display"
    )
    effort: Effort | None = option(None, c.one_of(*get_args(Effort)), flag="effort")
    # The flag takes only a few, but only through it does the CLI widen its context window.
    betas: Sequence[str] = option(
        (),
        c.list_of(c.word),
        flag="betas",
        variable="ANTHROPIC_BETAS",
        spell=lambda o: joined(o.betas) or None,
    )
    output_type: Any = option(
        None,
        v.output_type,
        handshake="jsonSchema",
        spell=lambda o: None if o.output_type is None else cli_schema(o.output_type),
    )
    max_turns: int | None = option(None, c.count, flag="max-turns")
    max_retries: int | None = option(
        None,
        lambda name, value: 0 if value == 0 and value is not False else c.count(name, value),
        variable="CLAUDE_CODE_MAX_RETRIES",
        spell=lambda o: None if o.max_retries is None else str(o.max_retries),
    )
    max_budget_usd: float | None = option(None, c.amount, flag="max-budget-usd")
    budget: Budget | None = option(None, c.instance(Budget, "a Budget(usd)"))
    task_budget: int | None = option(None, c.count, flag="task-budget")

    # Tools and permissions
    tools: Sequence[str] | None = option(
        None, c.list_of(v.tool), flag="tools", spell=lambda o: joined(o.tools)
    )
    allowed_tools: Sequence[str] = option(
        (), c.list_of(v.rule), flag="allowedTools", spell=lambda o: joined(_allowed(o)) or None
    )
    disallowed_tools: Sequence[str] = option(
        (),
        c.list_of(v.rule),
        flag="disallowedTools",
        spell=lambda o: joined(_disallowed(o)) or None,
    )
    # Always passed: the CLI's own default differs between releases.
    permission_mode: PermissionMode | str = option(
        PermissionMode.DEFAULT, c.one_of(*PermissionMode), flag="permission-mode"
    )
    allow_dangerously_skip_permissions: bool = option(
        False, c.flag, flag="allow-dangerously-skip-permissions"
    )
    permission_prompt_tool_name: str | None = option(
        None,
        c.word,
        flag="permission-prompt-tool",
        spell=lambda o: "stdio" if takes_requests(o) else o.permission_prompt_tool_name,
    )
    can_use_tool: PermissionCallback | None = option(None, c.function)
    on_question: QuestionCallback | None = option(None, c.function)
    on_plan: PlanCallback | None = option(None, c.function)
    hooks: Sequence[Hook] = option((), c.list_of(c.instance(Hook, "a Hook(event, callback)")))
    python_tools: Sequence[Callable[..., Any]] = option(
        (), v.python_tools, variable=DESCRIPTION_VARIABLE, spell=v.description_limit
    )
    mcp_servers: Mapping[str, McpServer] = option(NOTHING, c.dict_of(v.server))
    strict_mcp_config: bool = option(False, c.flag, flag="strict-mcp-config")
    on_elicitation: ElicitationCallback | None = option(None, c.function)
    agents: Mapping[str, AgentDefinition] = option(
        NOTHING,
        c.dict_of(c.instance(AgentDefinition, "an AgentDefinition")),
        handshake="agents",
        spell=lambda o: {name: agent_config(each) for name, each in o.agents.items()} or None,
    )
    agent: str | None = option(None, c.word, flag="agent")
    background_tasks: bool = option(
        False,
        c.flag,
        variable="CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
        spell=lambda o: not o.background_tasks,
    )

    # What the CLI loads
    settings: Mapping[str, Any] | StrPath | None = option(None, v.settings)
    setting_sources: Sequence[Literal["user", "project", "local"]] | None = option(
        None,
        c.list_of(c.one_of("user", "project", "local")),
        flag="setting-sources",
        spell=lambda o: joined(o.setting_sources),
    )
    sandbox: Mapping[str, Any] | None = option(None, v.sandbox)
    add_dirs: Sequence[StrPath] = option(
        (), c.list_of(c.path), flag="add-dir", spell=lambda o: existing(o, "add_dirs")
    )
    plugins: Sequence[StrPath] = option(
        (), c.list_of(c.path), flag="plugin-dir", spell=lambda o: existing(o, "plugins")
    )
    skills: Sequence[str] | Literal["all"] | None = option(
        None, v.skills, handshake="skills", spell=lambda o: None if o.skills == "all" else o.skills
    )

    # History
    store: Store | None = option(
        None, v.store, flag="session-mirror", spell=lambda o: o.store is not None
    )
    resume: str | None = option(None, c.word, flag="resume")
    resume_session_at: str | None = option(None, c.word, flag="resume-session-at")
    continue_conversation: bool = option(False, c.flag, flag="continue")
    fork_session: bool = option(False, c.flag, flag="fork-session")
    session_id: str | None = option(None, v.session_id, flag="session-id")
    title: str | None = option(None, c.word, handshake="title")
    persist_session: bool = option(
        True, c.flag, flag="no-session-persistence", spell=lambda o: not o.persist_session
    )
    enable_file_checkpointing: bool = option(
        False, c.flag, variable="CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING"
    )

    # The stream and its limits
    include_partial_messages: bool = option(True, c.flag, flag="include-partial-messages")
    include_hook_events: bool = option(False, c.flag, flag="include-hook-events")
    forward_subagent_text: bool = option(False, c.flag, handshake="forwardSubagentText")
    max_line_bytes: int = option(MAX_LINE_BYTES, c.count)
    max_buffered_bytes: int = option(8 * 1024 * 1024, c.count)
    startup_timeout: float = option(60.0, c.seconds)
    control_timeout: float = option(60.0, c.seconds)
    interrupt_timeout: float = option(2.5, c.seconds)
    idle_timeout: float | None = option(None, c.seconds)

    # Stands in for starting a process: where `trio_claude.testing` plugs in.
    _spawn: Any = None

    def __post_init__(self) -> None:
        c.apply(self, _CHECKS)
        refuse_conflicts(self)

    def replace(self, **changes: Unpack[OptionChanges]) -> Self:
        """Return a copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def allow_tools(self, *rules: str) -> Self:
        """Return a copy that also allows these tools, or rules such as `Bash(git *)`."""
        return self.replace(allowed_tools=(*self.allowed_tools, *rules))

    def disallow_tools(self, *rules: str) -> Self:
        """Return a copy that also forbids these tools or rules."""
        return self.replace(disallowed_tools=(*self.disallowed_tools, *rules))

    def with_mcp_server(self, name: str, server: McpServer) -> Self:
        """Return a copy with one more MCP server."""
        return self.replace(mcp_servers={**self.mcp_servers, name: server})

    def with_env(self, **variables: str | None) -> Self:
        """Return a copy with these variables set, or removed where the value is `None`."""
        return self.replace(env={**self.env, **variables})

    def __repr__(self) -> str:
        changed = [f"{name}={value!r}" for name, value in changed_fields(self).items()]
        return f"Options({', '.join(changed)})"


@cache
def _travelling(way: str) -> list[tuple[str, Callable[[Options], Any]]]:
    return [
        (name, each.spell or attrgetter(field))
        for field, each in _DECLARED.items()
        if (name := getattr(each, way))
    ]


def spelt(options: Options, way: Literal["flag", "variable", "handshake"]) -> dict[str, Any]:
    """The options that travel this way, by the CLI's names."""
    absent = None if way == "variable" else False  # a variable that is `False` is not inherited
    return {
        name: value
        for name, spell in _travelling(way)
        if (value := spell(options)) is not None and value is not absent
    }


def checked_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Check values for `Options.replace`, as far as can be done without the other fields."""
    for name in changes.keys() - _CHECKS.keys():
        c.one_of(*_CHECKS, listed=False)("An option's name", name)
    return {name: _CHECKS[name](name, value) for name, value in changes.items()}


def changed_fields(options: Options) -> dict[str, Any]:
    return {n: v for n in _CHECKS if (v := getattr(options, n)) != getattr(_DEFAULTS, n)}


def stand_in(options: Options) -> Any:
    return options._spawn  # noqa: SLF001 (its own module)


def _allowed(options: Options) -> Iterator[str]:
    yield from options.allowed_tools
    if options.python_tools:
        yield f"mcp__{PYTHON_SERVER}"
    if options.skills == "all":
        yield "Skill"
    else:
        yield from (f"Skill({name})" for name in options.skills or ())


def _disallowed(options: Options) -> tuple[str, ...]:
    return (*options.disallowed_tools, *(() if options.background_tasks else _BACKGROUND_TOOLS))


_DECLARED = declarations(Options)
_CHECKS = {name: declared.check for name, declared in _DECLARED.items()}
_DEFAULTS = Options()
