"""Learns how long the API wants a batch to wait.

The CLI tells a `retry-after` only by waiting it out, and gives up in silence on one over a minute.
Its retry watchdog waits for any length, but tries a 429 or 529 for ever. So a job's turn has that
switched on, and we keep to the limit on retries in the CLI's place.
"""

from __future__ import annotations

import contextvars
import os
import time

import msgspec
import trio

from .._options.options import Options
from .._protocol.control.frames import ControlRequest
from .._protocol.messages.conversation import (
    Message,
    RateLimitInfo,
    RateLimitMessage,
    ToolProgressMessage,
)
from .._protocol.messages.system import ApiRetryMessage
from .._protocol.state import Prompt
from .._protocol.values.salvage import salvage
from .._session.seam.extension import Extension
from .brake import Brake

_WATCHDOG, _MAX_RETRIES = "CLAUDE_CODE_RETRY_WATCHDOG", "CLAUDE_CODE_MAX_RETRIES"
_USUAL_RETRIES = 10  # the watchdog would make it 300
_RETRIES_OF_A_KEY = 2  # enough to refresh a login. Ten take three minutes.
_LONGEST_BACK_OFF = 60.0  # without the watchdog


class ApiWaits:
    """Those of one attempt at a job, which must end by `deadline`."""

    def __init__(self, brake: Brake, deadline: float) -> None:
        self.given_up_at: ApiRetryMessage | None = None
        self.watchdog: Watchdog | None = None  # unless the program has set that itself
        self._brake = brake
        self._deadline = deadline

    def is_too_much(self, message: Message) -> bool:
        """Takes note of any wait. Returns true, once, if the attempt should not wait it out."""
        match message:
            case RateLimitMessage(RateLimitInfo("rejected", resets_at=float(reset))):
                if not message.data["rate_limit_info"].get("isUsingOverage"):
                    self._brake.apply(reset - time.time())
            case ApiRetryMessage():
                return self._on_retry(message)
            case ToolProgressMessage() if retry := message.data.get("subagent_retry"):
                try:
                    return self._on_retry(salvage(retry, ApiRetryMessage))
                except msgspec.ValidationError:
                    pass
        return False

    def _on_retry(self, retry: ApiRetryMessage) -> bool:
        status, seconds = retry.error_status, retry.retry_delay_ms / 1000
        is_for_all = status == 429 or seconds > _LONGEST_BACK_OFF
        is_over = is_for_all and trio.current_time() + seconds > self._deadline
        if self.watchdog:
            most = retry.max_retries
            is_over |= retry.attempt > (min(most, _RETRIES_OF_A_KEY) if status == 401 else most)
            self.watchdog.step_aside_for(status)
        if is_for_all or (is_over and status != 401):
            self._brake.apply(seconds)
        if is_first := is_over and self.given_up_at is None:
            self.given_up_at = retry
        return is_first


# Set while a job's prompt is sent.
api_waits = contextvars.ContextVar[ApiWaits | None]("api_waits", default=None)


class Watchdog(Extension):
    """On for a batch's turns, and off for any other borrower's."""

    def __init__(self, options: Options) -> None:
        given = {**(os.environ if options.inherit_env else {}), **options.env}
        # With no retry in which to switch it off, it would keep the CLI from falling back.
        is_in_the_way = options.fallback_model and options.max_retries == 0
        self._is_ours = not (given.get(_WATCHDOG) or is_in_the_way)
        has_limit = options.max_retries is not None or given.get(_MAX_RETRIES)
        self._limit = {} if has_limit else {_MAX_RETRIES: str(_USUAL_RETRIES)}
        self._is_on = False

    async def before_turn(self, prompt: Prompt) -> None:
        if self._is_ours and not prompt.quiet:
            if waits := api_waits.get():
                waits.watchdog = self
            self._set(waits is not None)

    def on_callback(self, request: ControlRequest) -> None:
        api_waits.set(None)  # a session that a tool borrows is no job

    def step_aside_for(self, status: int | None) -> None:
        """The CLI has its own ways with all but a rate limit, such as a fallback model.

        After a 529 it would count its retries anew, and so pass a limit that the program gave.
        """
        if status != 429 and (status != 529 or self._limit):
            self._set(False)

    def _set(self, on: bool) -> None:
        if on != self._is_on:
            self._is_on = on
            self.session.set_env({_WATCHDOG: str(int(on)), **self._limit})
