"""`initialize`, the checks that follow it, and what to tell the user when a start fails."""

from __future__ import annotations

import msgspec

from ..._errors import ControlError, ProcessError, with_stderr
from ..._options.conflicts import has_history
from ..._options.options import spelt
from ..._process.version import ask_version, check_version
from ..._protocol.control import requests
from ..._protocol.control.replies import ServerInfo, Setup
from ..._protocol.state import End
from ..._protocol.values.salvage import salvage
from ..connection import Connection
from .checks import check_setup


async def shake_hands(connection: Connection) -> ServerInfo:
    options = connection.options
    fields = spelt(options, "handshake")
    prompted = {"systemPrompt", "appendSystemPrompt"} & fields.keys()
    if has_history(options) and (prompted or any("system-prompt" in f for f in options.extra_args)):
        fields["systemPromptSnapshot"] = False  # or the conversation keeps the one it began with
    request = requests.initialize(
        fields | dict(options.extra_initialize),
        servers=list(connection.dispatcher.servers),
        hooks=[each[:3] for each in connection.dispatcher.guards.registrations],
    )
    try:
        reply = await connection.requests.ask(
            request, options.startup_timeout, "Options.startup_timeout"
        )
    except ProcessError as error:
        if connection.state.end is End.BROKEN:  # there never was a CLI, and the error says why
            raise
        if "unknown option" in error.stderr:  # perhaps one of ours, to a CLI that predates it
            check_version(await ask_version(options))
        raise ProcessError(_why_not(connection, error), error.exit_code, error.stderr) from None
    except ControlError as error:
        message = with_stderr(f"The handshake failed. {error}", connection.actor.stderr.tail)
        raise ControlError(message) from None
    info: ServerInfo = salvage(reply, ServerInfo)
    if info.version is None:
        info = msgspec.structs.replace(info, version=await ask_version(options))
    check_version(info.version)
    await check_setup(connection, salvage(reply, Setup))
    return info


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
