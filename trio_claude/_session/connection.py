"""One running CLI: ties the actor to the router, the callbacks and the open control requests."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from .._callbacks.dispatcher import Dispatcher
from .._errors import ClaudeError, ControlError
from .._groups import lone_error
from .._options.options import Options
from .._process.actor import Actor, Outgoing
from .._process.child import spawn
from .._process.launch import prepare
from .._protocol.control import (
    ControlCancel,
    ControlRequest,
    ControlResponse,
    Lifecycle,
    Reply,
    request_line,
)
from .._protocol.envelope import Envelope
from .._protocol.frames import Frame
from .._protocol.messages import Message, PartialMessage
from .._protocol.requests import INTERRUPT, Request
from .._protocol.result import ResultMessage
from .._protocol.system import InitMessage, SessionStateMessage
from . import trace
from .ending import Ending, closed
from .router import Router

_ROUTED_ALONE = (ResultMessage, SessionStateMessage, InitMessage)


class _OpenRequest:
    def __init__(self) -> None:
        self.reply: Reply | None = None
        self.settled = trio.Event()


class Connection:
    """Building one starts the CLI, so `run` must follow with no checkpoint in between."""

    dispatcher: Dispatcher

    def __init__(self, options: Options) -> None:
        self.options = options
        self.launch = prepare(options)
        self.child = spawn(options, self.launch)
        self.actor = Actor(self.child, options, self)
        self.router = Router(options.max_buffered_bytes, self.actor.wake)
        self.ending = Ending()
        self.finished = trio.Event()  # no task is left
        self._requests: dict[str, _OpenRequest] = {}
        self._failed_servers: set[str] = set()
        self._request_ids = map("req-{}".format, itertools.count(1))

    @trio.lowlevel.enable_ki_protection
    async def run(self, start: Callable[[], Awaitable[None]]) -> None:
        """Call `start`, then run until stopped or cancelled and the CLI has been reaped."""
        try:
            with lone_error():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._run_actor)
                    await self._run_callbacks(start)
        finally:
            self._announce_end()
            self.finished.set()

    async def _run_callbacks(self, start: Callable[[], Awaitable[None]]) -> None:
        with lone_error():
            async with trio.open_nursery() as nursery:
                try:
                    self.dispatcher = Dispatcher(self.options, self, nursery)
                    await start()
                    await self.ending.begun.wait()
                finally:
                    self.stop(closed())
                    nursery.cancel_scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def _run_actor(self) -> None:
        try:
            await self.actor.run()
        finally:
            self.ending.settle(self.actor.exit, self.actor.stderr.tail, busy=self.router.busy)
        # A callback's error must first cancel the caller's block, or it would come out in a
        # group with the SessionClosedError of whoever was waiting.
        if not self.ending.callback_error:
            self._announce_end()

    def _announce_end(self) -> None:
        self.router.close()
        for request in self._requests.values():
            request.settled.set()
        self.ending.announced.set()

    def stop(self, cause: ClaudeError | None) -> None:
        """Start ending the session, without waiting. `None`: the CLI left by itself."""
        self.ending.note(cause)
        if not self.actor.stopping:
            self.actor.stop()
            self.dispatcher.withdraw_all()

    def callback_failed(self, error: BaseException, /) -> None:
        self.ending.callback_error = self.ending.callback_error or error
        self.stop(closed())

    # To the CLI

    async def check_open(self) -> None:
        """Raise if cancelled, or if the session is over. Otherwise this does not yield."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.ending.begun.is_set():
            await self.ending.raise_error()

    def write(self, line: bytes, /) -> Outgoing:
        if trace.log.isEnabledFor(logging.DEBUG):
            trace.sent(self.child.pid, line)
        return self.actor.write(line)

    def expect_interrupt(self) -> None:
        self.router.expect_interrupt()

    def request_nowait(self, request: Request) -> str:
        """Write a request, and return its id."""
        request_id = next(self._request_ids)
        self.write(request_line(request_id, *request))
        if request.subtype == INTERRUPT.subtype:
            self.expect_interrupt()
        return request_id

    async def request(self, request: Request, limit: float, limit_name: str) -> dict[str, Any]:
        await self.check_open()
        request_id = self.request_nowait(request)
        self._requests[request_id] = pending = _OpenRequest()
        self.actor.wake()
        try:
            with trio.move_on_after(limit):
                await pending.settled.wait()
        finally:
            self._requests.pop(request_id, None)
        if pending.reply is None:
            await self.check_open()
            raise ControlError(
                f"The CLI did not answer {request.subtype!r} within {limit:g} s. "
                f"If it is only slow, raise {limit_name}."
            )
        if pending.reply.subtype != "success":
            raise ControlError(f"The CLI refused {request.subtype!r}: {pending.reply.error}")
        return pending.reply.response or {}

    # From the CLI

    def is_full(self) -> bool:
        return self.router.is_full()

    def reply_due(self) -> bool:
        return bool(self._requests)

    def accept(self, frames: list[Frame]) -> None:
        """Pass each run of ordinary messages on as one batch, and act on the frames between."""
        if trace.log.isEnabledFor(logging.DEBUG):
            trace.received(self.child.pid, frames)
        batch: list[Message] = []
        for frame in frames:
            if type(frame) is PartialMessage or (
                isinstance(frame, Envelope) and not isinstance(frame, _ROUTED_ALONE)
            ):
                batch.append(frame)
            else:
                self.router.deliver(batch)
                batch = []
                self._act_on(frame)
        self.router.deliver(batch)

    def _act_on(self, frame: Frame) -> None:
        match frame:
            case ResultMessage():
                self.router.on_result(frame)
            case Lifecycle():
                self.router.on_lifecycle(frame)
            case InitMessage():
                self._warn_of_failed_servers(frame)
                self.router.deliver([frame])
            case SessionStateMessage():
                self.router.on_state(frame)
            case ControlResponse(reply):  # a late or repeated reply finds nobody
                if pending := self._requests.pop(reply.request_id, None):
                    pending.reply = reply
                    pending.settled.set()
            case ControlRequest() if not self.ending.begun.is_set():
                self.dispatcher.start(frame)
            case ControlCancel(request_id):
                self.dispatcher.withdraw(request_id)

    def _warn_of_failed_servers(self, init: InitMessage) -> None:
        """The CLI carries on without them, and a caller of `ask` never sees this message."""
        failed = {server.name for server in init.mcp_servers if server.status == "failed"}
        for name in sorted(failed - self._failed_servers):
            trace.log.warning("The MCP server %r failed; Session.mcp_status() says why.", name)
        self._failed_servers = failed
