"""`Extension`: something that runs beside a session. The core calls it, and knows none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, NamedTuple

import trio

from ..._errors import ClaudeError
from ..._process.launch import Launch
from ..._protocol.callbacks.hooks import HookInput, ToolHookInput
from ..._protocol.control.frames import ControlRequest, Reply
from ..._protocol.control.requests import Request
from ..._protocol.decoding.lines import Frame
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import Prompt


class SessionHandle(NamedTuple):
    """All that an extension may do to its session. While it opens, there is no CLI yet."""

    request: Callable[[Request], Awaitable[dict[str, Any]]]
    tell: Callable[[Request], str]  # returns its id, and `on_output` sees the reply
    command: Callable[[str], Awaitable[ResultMessage]]  # a /command that the program does not see
    set_env: Callable[[Mapping[str, str]], None]  # beside the program's own, from the next prompt
    read_file: Callable[[str], Awaitable[bytes | None]]  # where the CLI runs
    on_copy: Callable[[bytes, bytes], Awaitable[bytes | None]]  # as `Child.on_copy`
    hold_input: Callable[[Callable[[], Awaitable[None]]], None]  # the CLI's next line waits for it
    is_at_rest: Callable[[], bool]  # open, with no prompt, callback or process of the agent's
    end: Callable[[ClaudeError], None]  # the program's calls then raise that error
    stopping: trio.Event
    reaped: trio.Event  # the CLI is gone, and all its output has been seen
    finished: trio.Event  # every extension has been left


class Extension:
    """Each method does nothing by default.

    One that raises ends the session, as a callback does, and so does one that hangs. To refuse
    something and let the session go on, return the error.
    """

    session: SessionHandle  # from before `open`

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Launch]:
        """Entered before the CLI starts, and left once it is reaped. Yields what to launch.

        It runs in a task of its own, so it may hold a nursery. An error on entering is the
        error of opening the session.
        """
        return nullcontext(launch)

    async def reopen(self, launch: Launch, session_id: str) -> Launch:
        """Return what to launch in place of a CLI that has been reaped, as for a deferred call.

        Without this, `open` is left and entered again. An error from either ends the session.
        """
        return launch

    # Seeing. These must not block.

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        """`data` was read from the CLI, and completed `frames`. Take out any that are yours."""

    def on_input(self, sent: Request | Reply) -> None:
        """A control request is on its way to the CLI, or the answer to one of the CLI's."""

    def on_callback(self, request: ControlRequest) -> None:
        """Called in the context that the callback is about to run in."""

    def on_turn_end(self, prompt: Prompt) -> None:
        """Called once for each prompt, even one that was refused or that the CLI began itself."""

    # Holding

    def before_stop(self) -> trio.Event | None:
        """The session is ending. Its CLI is stopped once the event is set, or after 0.15 s."""
        return None

    async def before_turn(self, prompt: Prompt) -> ClaudeError | None:
        """Awaited in the sender's task, however the prompt was given, before the CLI gets it."""
        return None

    async def before_call(self, call: ToolHookInput) -> ClaudeError | None:
        """Awaited beside the hooks, once the CLI has resumed. A refusal is the model's to read."""
        return None

    async def before_request(self, given: HookInput) -> ClaudeError | None:
        """Awaited before a request that tools or a Stop hook led to. A refusal stops that agent."""
        return None

    async def before_result(self, result: ResultMessage) -> ClaudeError | None:
        """Awaited for each result, read or not. The program gets it only afterwards."""
        return None

    async def after_block(self, prompt: Prompt, raised: BaseException | None) -> ClaudeError | None:
        """Awaited, shielded, as the program leaves a turn's block. The session may be over."""
        return None
