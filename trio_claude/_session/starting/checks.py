"""Holds the options against how the CLI says that it is set up: it ignores much in silence."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator
from os.path import normpath, realpath
from typing import Any, TypeAlias

from ..._errors import ControlError, OptionsError, log
from ..._options.conflicts import FOR_A_PERSON, has_history
from ..._options.launching import is_far
from ..._options.options import Options, stand_in
from ..._process.settings import GATED_PLANS, files_of_the_cli, may_guard, variables_of
from ..._protocol.control import requests
from ..._protocol.control.replies import SettingsReport, Setup
from ..._protocol.messages.system import InitMessage
from ..._protocol.values.salvage import salvage

Ask: TypeAlias = Callable[[requests.Request], Awaitable[dict[str, Any]]]


async def check_setup(
    options: Options, file: str | None, setup: Setup, hook_events: Collection[str], ask: Ask
) -> None:
    """Check what the handshake shows, and ask about the rest. `file` holds the settings."""
    if setup.current_permission_mode not in (None, options.permission_mode):
        raise OptionsError(
            f"permission_mode is '{options.permission_mode}', but the CLI would run as "
            f"'{setup.current_permission_mode}': the model or a setting rules that mode out."
        )
    known = [agent.name for agent in setup.agents or ()]
    if options.agent and setup.agents is not None and options.agent not in known:
        raise OptionsError(f"agent is {options.agent!r}, but the CLI has only {', '.join(known)}.")
    renames = options.title and has_history(options)  # which ignores the handshake's title
    asks = options.env or options.effort or options.thinking or options.max_thinking_tokens
    # A CLI that lacks this flag lacks that event too, so the guards would not be asked.
    unguarded = "PreSkillShellCommand" in hook_events and not setup.hook_on_failure_supported
    is_silent = setup == Setup()
    if is_silent and (renames or asks or unguarded):
        # A script that answers the handshake alone would hang, or take a request for its prompt.
        log.warning("Could not check the options: the CLI's handshake says nothing of its set-up.")
        renames = asks = unguarded = False
    if renames:
        await ask(requests.rename(str(options.title)))
    if options.settings or options.sandbox or asks or (not is_silent and _loads_files(options)):
        report = await _settings_report(ask)
        _refuse_dropped(options, file, report)
        for problem in _problems(options, setup, report):
            raise OptionsError(problem)
        if _lacks_gated_plans(report):
            await ask(requests.apply_settings(GATED_PLANS))
    if unguarded:
        await ask(requests.apply_settings({"disableSkillShellExecution": True}))


async def check_folder(options: Options, ask: Ask) -> None:
    """For a CLI that was given its folder after the handshake."""
    if _loads_files(options):
        _refuse_dropped(options, None, await _settings_report(ask))


def _loads_files(options: Options) -> bool:
    """Whether it may have a settings file to report on. If not, a start saves that round trip."""
    if stand_in(options):
        return False
    if is_far(options.launcher) or options.extra_args.keys() & {"settings", "setting-sources"}:
        return True
    return bool(files_of_the_cli(options, variables_of(options), options.cwd))


async def _settings_report(ask: Ask) -> SettingsReport:
    try:
        report: SettingsReport = salvage(await ask(requests.SETTINGS), SettingsReport)
    except ControlError as error:  # a later CLI must still start
        log.warning("Could not check that the CLI accepted the options: %s", error)
        return SettingsReport()
    return report


def _refuse_dropped(options: Options, file: str | None, report: SettingsReport) -> None:
    """For one bad value the CLI drops a whole file, its deny rules included."""
    for dropped in dict.fromkeys(fault.file for fault in report.errors):
        is_ours = file and _same(dropped, file, options)
        name = file if is_ours else dropped
        found = "; ".join(
            f"{f.path or name}: {f.message}" for f in report.errors if f.file == dropped
        )
        if is_ours:
            raise OptionsError(
                f"The CLI would ignore all of Options.settings. Correct this: {found}"
            )
        if is_far(options.launcher) or may_guard(dropped):
            raise OptionsError(
                f"The CLI would ignore all of {dropped}, with any deny rules in it. Leave the file "
                f"out with setting_sources, or correct this: {found}"
            )
        log.warning("The CLI ignores all of %s. Correct this: %s", dropped, found)


def _lacks_gated_plans(report: SettingsReport) -> bool:
    """As a file does that was passed as it is."""
    given = [each.settings for each in report.sources or () if each.source == "flagSettings"]
    return report.sources is not None and not any(GATED_PLANS.keys() <= s.keys() for s in given)


def _problems(options: Options, setup: Setup, report: SettingsReport) -> Iterator[str]:
    for name, value in options.env.items():
        if report.effective.env.get(name, value) != value:
            yield (
                f"One of the CLI's settings files sets {name}, and would override env. "
                "Take it out of that file, or leave the file out with setting_sources."
            )
    if report.applied is None:
        return
    model = report.applied.model
    if options.effort and report.applied.effort != options.effort:
        yield f"{model} would not run with effort {options.effort!r}. Choose another of either."
    for known in (each for each in setup.models if each.resolved_model == model):
        adaptive = known.supports_adaptive_thinking
        if options.thinking and not (
            adaptive if options.thinking == "adaptive" else known.supports_thinking_off
        ):
            yield f"{model} would ignore thinking={options.thinking!r}. Choose another model."
        if options.max_thinking_tokens and adaptive:
            yield f"{model} would ignore max_thinking_tokens. Use effort, or another model."


def _same(reported: str, given: str, options: Options) -> bool:
    if is_far(options.launcher):  # where it may have been relative
        return reported.endswith(normpath(given).lstrip("./"))
    return realpath(reported) == realpath(given)


class TurnCheck:
    """For what only the start of a turn shows."""

    def __init__(self, options: Options) -> None:
        self._unchecked: Options | None = options
        self._failed_servers: set[str] = set()

    def check(self, init: InitMessage) -> None:
        # The CLI carries on without them, and a caller of `ask` never sees this message.
        failed = {server.name for server in init.mcp_servers if server.status == "failed"}
        for name in sorted(failed - self._failed_servers):
            log.warning("The MCP server %r failed; Session.mcp_status() says why.", name)
        self._failed_servers = failed
        if options := self._unchecked:
            self._unchecked = None
            for problem in _turn_problems(options, init):
                raise OptionsError(problem)


def _turn_problems(options: Options, init: InitMessage) -> Iterator[str]:
    """An option is held against the list that would show it, if the CLI gives that list."""
    is_typed = options.output_type is not None
    if is_typed and "StructuredOutput" not in init.tools and "tools" in init.data:
        yield (
            "The CLI dropped output_type: its schema is invalid, has a keyword newer than JSON "
            "Schema draft 7, or StructuredOutput is disallowed. Simplify the schema."
        )
    for callback, tool in FOR_A_PERSON.items():
        if getattr(options, callback) and tool not in init.tools and "tools" in init.data:
            yield (
                f"{callback} would never be called: a deny rule, the agent's tools or --bare take "
                f"away {tool}. Give that tool back, or leave {callback} out."
            )
    if options.plugins and init.data.keys() & {"plugins", "plugin_errors"}:
        for error in init.data.get("plugin_errors", ()):
            if "inline" in str(error.get("plugin")):
                yield f"The CLI could not load one of Options.plugins: {error.get('message')}"
        loaded = [p for p in init.data.get("plugins", ()) if "@inline" in str(p.get("source"))]
        if len(loaded) < len(set(options.plugins)):
            names = [plugin.get("name") for plugin in loaded]
            yield f"One of Options.plugins holds no plugin: the CLI loaded only {names}."
    skills = () if options.skills == "all" else options.skills
    if skills and init.data.keys() & {"skills", "slash_commands"}:
        known = {part for name in (*init.skills, *init.slash_commands) for part in _spellings(name)}
        for name in (name for name in skills if name not in known):
            yield f"Options.skills names {name!r}, which is not among the CLI's: {init.skills}."


def _spellings(skill: str) -> tuple[str, str]:
    return skill, skill.rpartition(":")[2]
