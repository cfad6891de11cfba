"""Which spare to start next. The best guess is that the next borrower is like the last two."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._errors import ClaudeError, ControlError
from .._options.conflicts import has_history
from .._options.declaring import absolute, existing
from .._options.launching import is_far
from .._options.options import Options
from .._options.servers import McpStdioServer
from .._protocol.control import requests
from .._session.session import Session
from .._session.starting.checks import check_folder


class Spare(NamedTuple):
    """A `parked` CLI is started with these options but for `cwd`, and is given its folder later."""

    options: Options
    parked: bool = False

    @property
    def waits_afar(self) -> bool:
        return self.parked and is_far(self.options.launcher)

    def to_start(self) -> Options:
        if not self.parked:
            return self.options
        flags = {**self.options.extra_args, requests.AWAIT_CLAIM: None}
        return self.options.replace(cwd="/", add_dirs=(), extra_args=flags)


class Forecast:
    def __init__(self, options: Options) -> None:
        # It shows that the options work, even if it cannot be lent.
        self.first = Spare(options, is_far(options.launcher) and _can_wait_for_its_folder(options))
        self.spare: Spare | None = self.first
        self.can_park = True
        self._base = self._last = options

    def note(self, wanted: Options) -> None:
        last, self._last = self._last, wanted
        if is_one_of_a_kind(wanted):
            self.spare = None
        elif is_far(wanted.launcher):  # where only one that has read no folder is sure to be fresh
            is_likely = wanted is self._base or _alike(wanted, last)
            can_wait = self.can_park and _can_wait_for_its_folder(wanted)
            self.spare = Spare(wanted, parked=True) if is_likely and can_wait else None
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
        if not (_alike(wanted, spare.options) and _can_wait_for_its_folder(wanted)):
            return False
        try:
            cwd, more = absolute(wanted.cwd or "."), existing(wanted, "add_dirs")
            await session.control(*requests.claim(cwd, wanted.permission_mode, more))
            await check_folder(wanted, lambda request: session.control(*request))
        except ClaudeError as error:  # as for a folder whose settings it cannot take on late
            would_recur = "Unsupported" in str(error) or (spare.waits_afar and wanted is self._base)
            if isinstance(error, ControlError) and would_recur:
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
    early = options.plugins or options.agent or options.sandbox or options.settings
    paths = (options.cwd or "", *options.add_dirs)
    # A sandbox is built around the folder, and another machine's cannot be resolved from here.
    if options.launcher and not (is_far(options.launcher) and all(map(os.path.isabs, paths))):
        return False
    return not (servers or early or has_history(options))
