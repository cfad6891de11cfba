"""`initialize`, the version check, and what to tell the user when a start fails."""

from __future__ import annotations

import msgspec

from .._errors import ControlError, ProcessError
from .._process.version import ask_version, check_version
from .._protocol import requests
from .._protocol.replies import ServerInfo
from .._protocol.schema import output_schema
from .connection import Connection


async def shake_hands(connection: Connection) -> ServerInfo:
    options = connection.options
    request = requests.initialize(
        system_prompt=options.system_prompt,
        append_system_prompt=options.append_system_prompt,
        agents=options.agents,
        output_schema=None if options.output_type is None else output_schema(options.output_type),
        servers=list(connection.dispatcher.servers),
        hooks=[(hook.event, hook.matcher, hook.timeout) for hook in options.hooks],
        skills=None if options.skills == "all" else options.skills,
        forward_subagent_text=options.forward_subagent_text,
    )
    try:
        reply = await connection.request(
            request, options.startup_timeout, "Options.startup_timeout"
        )
    except ProcessError as error:
        if "unknown option" in error.stderr:  # perhaps one of ours, to a CLI that predates it
            check_version(await ask_version(options))
        raise ProcessError(_why_not(connection, error), error.exit_code, error.stderr) from None
    except ControlError as error:
        tail = connection.actor.stderr.tail.strip()
        said = f"\nIts stderr ended with:\n{tail}" if tail else ""
        raise ControlError(f"The handshake failed. {error}{said}") from None
    try:
        info = msgspec.convert(reply, ServerInfo)
    except msgspec.ValidationError:  # a new shape here is no reason to refuse the session
        info = ServerInfo()
    if info.version is None:
        info = msgspec.structs.replace(info, version=await ask_version(options))
    check_version(info.version)
    return info


def _why_not(connection: Connection, error: ProcessError) -> str:
    result, resume = connection.router.last_result, connection.options.resume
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
