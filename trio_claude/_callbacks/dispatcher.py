"""Runs a task for each request from the CLI, and cancels it when the CLI withdraws the request.

A callback that raises is never answered for. The CLI runs a tool when its hook answers with an
error, so the only safe course is to end the session with the question still open.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec
import trio

from .._errors import ToolError
from .._groups import is_cancellation
from .._protocol.callbacks import mcp
from .._protocol.callbacks.hook_answers import unreadable_answer
from .._protocol.callbacks.hooks import HookCall, HookInput, hook_input
from .._protocol.callbacks.permissions import permission_request
from .._protocol.control.frames import ControlRequest, Reply, refusal
from .._protocol.control.requests import Request, mcp_notification
from .._protocol.state import State
from .._protocol.values.base import present
from .._protocol.values.salvage import salvage
from .calling import acts_for, call
from .guards import Guards, Registration, for_any_call
from .holds import Hold, with_holds
from .mounted import MountedServer, is_server_object
from .options import CallbackOptions
from .tools import ToolServer

_Job: TypeAlias = Callable[[], Awaitable[Mapping[str, Any]]]


class Dispatcher:
    def __init__(
        self,
        callbacks: CallbackOptions,
        nursery: trio.Nursery,
        state: State,
        answer: Callable[[Reply], None],
        tell: Callable[[Request], object],
        on_error: Callable[[BaseException], None],
        before_call: Callable[[HookInput], Awaitable[Exception | None]],
        before_request: Hold | None,
    ) -> None:
        self.last_ended_at = -math.inf
        self._guard_times: dict[str, float] = {}
        self._callbacks = callbacks
        self._nursery = nursery
        self._guards = Guards(callbacks, state)
        self._any_call = for_any_call(before_call)
        self._before_request = before_request
        self._send = answer
        self._on_error = on_error
        registrations = self.registrations(resuming=True)
        self._hooks = {str(n): each.answer for n, each in enumerate(registrations)}
        self.servers: dict[str, ToolServer | MountedServer] = {
            name: MountedServer(server, self._start_task, partial(_notify, tell, name))
            for name, server in callbacks.mcp_servers.items()
            if is_server_object(server)
        }
        if callbacks.python_tools:
            self.servers[mcp.PYTHON_SERVER] = ToolServer(callbacks.python_tools)
        # By request id. An MCP call is withdrawn by server and JSON-RPC id, so it has both keys.
        self._running: dict[object, trio.CancelScope] = {}

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def unanswered(self) -> list[str]:
        return [key for key in self._running if isinstance(key, str)]

    def registrations(self, *, resuming: bool) -> list[Registration]:
        """A CLI that resumes gets one more, which gives the session a say in a deferred call."""
        any_call = [self._any_call] if resuming else []
        hooks, hold = self._guards.registrations, self._before_request
        return [*(with_holds(hooks, hold) if hold else hooks), *any_call]

    def time_guards(self) -> Mapping[str, float]:
        """From now on, gather in this how long the guards keep each call waiting, by its id."""
        self._guard_times = {}
        return self._guard_times

    def in_callback(self) -> bool:
        return acts_for(self._nursery)

    def start(self, frame: ControlRequest) -> None:
        """The callback runs in a copy of the current context."""
        try:
            job = self._job_for(frame.request)
        except (LookupError, msgspec.ValidationError) as error:
            if frame.request.get("subtype") == "hook_callback":
                self._send(Reply(frame.request_id, response=unreadable_answer(error)))
            else:
                self._send(refusal(frame.request_id, f"Unsupported request: {error}"))
            return
        keys: list[object] = [frame.request_id]
        if frame.request["subtype"] == "mcp_message":
            server, message = frame.request["server_name"], frame.request["message"]
            self.withdraw((server, mcp.cancelled_id(message)))
            if "id" in message:
                keys.append((server, message["id"]))
        # Registered now, not in the task: the withdrawal may be in the same read.
        scope = trio.CancelScope()
        self._running.update(dict.fromkeys(keys, scope))
        self._start_task(partial(self._answer, frame, job, scope, keys))

    def withdraw(self, key: object) -> None:
        if scope := self._running.get(key):
            scope.cancel()

    def withdraw_all(self) -> None:
        for scope in self._running.values():
            scope.cancel()

    def _start_task(self, work: Callable[[], Awaitable[None]]) -> None:
        async def loudly() -> None:
            try:
                await work()
            except BaseException as error:
                if is_cancellation(error):
                    raise
                self._on_error(error)

        self._nursery.start_soon(loudly, name="trio_claude callback")

    async def _answer(
        self, frame: ControlRequest, job: _Job, scope: trio.CancelScope, keys: list[object]
    ) -> None:
        began = trio.current_time()
        with scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._send(Reply(frame.request_id, response=dict(await job())))
        for key in keys:
            self._running.pop(key, None)
        self.last_ended_at = trio.current_time()
        match frame.request:
            case {"subtype": "can_use_tool", "tool_use_id": str(id)} | {
                "input": {"hook_event_name": "PreToolUse", "tool_use_id": str(id)}
            }:
                self._guard_times[id] = self._guard_times.get(id, 0) + self.last_ended_at - began
        if scope.cancelled_caught and len(keys) > 1:
            # The CLI withdrew the MCP call, but still holds open the request that carried it.
            gone = mcp.rpc_error(frame.request["message"], mcp.REQUEST_CANCELLED, "Cancelled.")
            self._send(Reply(frame.request_id, response={"mcp_response": gone}))

    def _job_for(self, request: dict[str, Any]) -> _Job:
        match request["subtype"]:
            case "can_use_tool":
                return partial(self._guards.permission, permission_request(request))
            case "hook_callback":
                hook = msgspec.convert(request, HookCall)
                return partial(self._hooks[hook.callback_id], hook_input(hook.input))
            case "mcp_message":
                carried = msgspec.convert(request, mcp.McpCall)
                return partial(self._mcp, self.servers[carried.server_name], carried.message)
            case "elicitation":
                return partial(self._elicit, salvage(request, mcp.ElicitationRequest))
            case other:
                raise LookupError(other)

    async def _mcp(self, server: ToolServer | MountedServer, message: mcp.Rpc) -> Mapping[str, Any]:
        answer = await server.answer(message)
        if message.get("method") == "tools/call":
            mcp.refuse_if_cut(message.get("params", {}).get("name"), answer.get("result", {}))
        return {"mcp_response": answer}

    async def _elicit(self, request: mcp.ElicitationRequest) -> Mapping[str, Any]:
        reply = mcp.ElicitationReply("decline")
        if self._callbacks.on_elicitation:
            with suppress(ToolError):
                reply = await call(self._callbacks.on_elicitation, request)
        if not isinstance(reply, mcp.ElicitationReply):
            raise TypeError(f"on_elicitation returned {reply!r}. Return an ElicitationReply.")
        return present(msgspec.structs.asdict(reply))


def _notify(tell: Callable[[Request], object], server: str, message: mcp.Rpc) -> None:
    tell(mcp_notification(server, message))
