"""Which spare to start next. The best guess is that the next borrower is like the last two."""

from __future__ import annotations

from typing import NamedTuple

from .._errors import ClaudeError, ControlError
from .._options.conflicts import has_history
from .._options.declaring import absolute, existing
from .._options.options import Options
from .._options.servers import McpStdioServer
from .._protocol.control import requests
from .._session.session import Session


class Spare(NamedTuple):
    """A `parked` CLI is started with these options but for `cwd`, and is given its folder later."""

    options: Options
    parked: bool = False

    def to_start(self) -> Options:
        if not self.parked:
            return self.options
        flags = {**self.options.extra_args, requests.AWAIT_CLAIM: None}
        return self.options.replace(cwd="/", add_dirs=(), extra_args=flags)


class Forecast:
    def __init__(self, options: Options) -> None:
        self.spare: Spare | None = Spare(options)
        self.can_park = True
        self._base = self._last = options

    def note(self, wanted: Options) -> None:
        last, self._last = self._last, wanted
        if is_one_of_a_kind(wanted):
            self.spare = None
        elif wanted is self._base or wanted == last:
            self.spare = Spare(wanted)
        elif self.can_park and _can_wait_for_its_folder(wanted) and _alike(wanted, last):
            self.spare = Spare(wanted, parked=True)
        else:  # a wrong guess costs a whole start
            self.spare = None

    async def fit(self, spare: Spare, session: Session, wanted: Options) -> bool:
        """Make a running spare serve for `wanted`, if it can."""
        if not spare.parked:
            return spare.options is wanted or spare.options == wanted
        if not _alike(wanted, spare.options):
            return False
        try:
            cwd, more = absolute(wanted.cwd or "."), existing(wanted, "add_dirs")
            await session.control(*requests.claim(cwd, wanted.permission_mode, more))
        except ClaudeError as error:  # as for a folder whose settings it cannot take on late
            if isinstance(error, ControlError) and "Unsupported" in str(error):
                self.can_park = False
            return False
        return True


def is_one_of_a_kind(options: Options) -> bool:
    """Two sessions with these options would share a history or a file."""
    shares_history = options.continue_conversation or (options.resume and not options.fork_session)
    return bool(shares_history or options.session_id or options.record_to)


def _alike(one: Options, other: Options) -> bool:
    return one.replace(cwd=other.cwd) == other


def _can_wait_for_its_folder(options: Options) -> bool:
    """These are set up as the CLI starts, and so would be for the wrong folder."""
    servers = any(isinstance(each, McpStdioServer) for each in options.mcp_servers.values())
    early = (
        options.launcher or options.plugins or options.agent or options.sandbox or options.settings
    )
    return not (servers or early or has_history(options))
