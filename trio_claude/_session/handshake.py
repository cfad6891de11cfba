"""`initialize`, the checks that follow it, and what to tell the user when a start fails."""

from __future__ import annotations

from os.path import realpath

import msgspec

from .._errors import ControlError, OptionsError, ProcessError, with_stderr
from .._options.options import spelt
from .._process.trace import log
from .._process.version import ask_version, check_version
from .._protocol import requests
from .._protocol.replies import ServerInfo, SettingsReport
from .connection import Connection


async def shake_hands(connection: Connection) -> ServerInfo:
    options = connection.options
    request = requests.initialize(
        spelt(options, "handshake"),
        servers=list(connection.dispatcher.servers),
        hooks=[(hook.event, hook.matcher, hook.timeout) for hook in options.hooks],
    )
    try:
        reply = await connection.requests.ask(
            request, options.startup_timeout, "Options.startup_timeout"
        )
    except ProcessError as error:
        if "unknown option" in error.stderr:  # perhaps one of ours, to a CLI that predates it
            check_version(await ask_version(options))
        raise ProcessError(_why_not(connection, error), error.exit_code, error.stderr) from None
    except ControlError as error:
        message = with_stderr(f"The handshake failed. {error}", connection.actor.stderr.tail)
        raise ControlError(message) from None
    try:
        info = msgspec.convert(reply, ServerInfo)
    except msgspec.ValidationError:  # a new shape here is no reason to refuse the session
        info = ServerInfo()
    if info.version is None:
        info = msgspec.structs.replace(info, version=await ask_version(options))
    check_version(info.version)
    if file := connection.launch.settings_file:
        _refuse_ignored(file, await _settings_report(connection))
    return info


async def _settings_report(connection: Connection) -> SettingsReport:
    limit = connection.options.startup_timeout
    try:
        reply = await connection.requests.ask(requests.SETTINGS, limit, "Options.startup_timeout")
        return msgspec.convert(reply, SettingsReport)
    except (ControlError, msgspec.ValidationError) as error:  # a later CLI must still start
        log.warning("Could not check that the CLI accepted Options.settings: %s", error)
        return SettingsReport()


def _refuse_ignored(file: str, report: SettingsReport) -> None:
    """For one bad value the CLI silently drops a whole file, its deny rules included."""
    faults = [fault for fault in report.errors if realpath(fault.file) == realpath(file)]
    if faults:
        found = "; ".join(f"{fault.path or file}: {fault.message}" for fault in faults)
        raise OptionsError(f"The CLI would ignore all of Options.settings. Correct this: {found}")


def _why_not(connection: Connection, error: ProcessError) -> str:
    result, resume = connection.state.last_result, connection.options.resume
    reason = "; ".join(result.errors) if result else ""
    if resume and reason:
        return (
            f"The CLI could not resume {resume!r}: {reason}\nCheck the id, and use the same cwd "
            "and HOME as the session that is being resumed."
        )
    return (
        f"The CLI ended with code {error.exit_code} before the handshake. {reason}".rstrip()
        + " Check the options and extra_args against what it says, or run `trio-claude doctor`."
    )
