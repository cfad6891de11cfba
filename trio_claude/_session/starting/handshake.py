"""`initialize`, the checks that follow it, and what to tell the user when a start fails."""

from __future__ import annotations

from functools import partial

import msgspec

from ..._callbacks.dispatcher import Dispatcher
from ..._errors import ControlError, ProcessError, with_stderr
from ..._options.conflicts import has_history
from ..._options.options import Options, spelt
from ..._process.launch import Launch
from ..._process.stderr import StderrLog
from ..._process.version import ask_version, check_version
from ..._protocol.control.replies import ServerInfo, Setup
from ..._protocol.control.requests import initialize
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import End, State
from ..._protocol.values.salvage import salvage
from ..routing.requests import Requests
from .checks import check_setup


async def shake_hands(
    options: Options,
    launch: Launch,
    state: State,
    requests: Requests,
    dispatcher: Dispatcher,
    stderr: StderrLog,
) -> ServerInfo:
    ask = partial(requests.ask, limit=options.startup_timeout, limit_name="Options.startup_timeout")
    fields = spelt(options, "handshake")
    prompted = {"systemPrompt", "appendSystemPrompt"} & fields.keys()
    if has_history(options) and (prompted or any("system-prompt" in f for f in options.extra_args)):
        fields["systemPromptSnapshot"] = False  # or the conversation keeps the one it began with
    hooks = [each[:3] for each in dispatcher.registrations(resuming=has_history(options))]
    try:
        reply = await ask(
            initialize(fields | dict(options.extra_initialize), list(dispatcher.servers), hooks)
        )
    except ProcessError as error:
        if state.end is End.BROKEN:  # there never was a CLI, and the error says why
            raise
        if "unknown option" in error.stderr:  # perhaps one of ours, to a CLI that predates it
            check_version(await ask_version(options))
        why = _why_not(error, state.last_result, options.resume)
        raise ProcessError(why, error.exit_code, error.stderr) from None
    except ControlError as error:
        raise ControlError(with_stderr(f"The handshake failed. {error}", stderr.tail)) from None
    info: ServerInfo = salvage(reply, ServerInfo)
    if info.version is None:
        info = msgspec.structs.replace(info, version=await ask_version(options))
    check_version(info.version)
    events = {event for event, *_ in hooks}
    await check_setup(options, launch.settings_file, salvage(reply, Setup), events, ask)
    return info


def _why_not(error: ProcessError, result: ResultMessage | None, resume: str | None) -> str:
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
