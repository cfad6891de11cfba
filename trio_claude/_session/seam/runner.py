"""Calls a session's extensions: in order, within limits, and ending the session if one fails."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import trio

from ..._errors import ClaudeError, SessionClosedError, log
from ..._groups import is_cancellation, lone_error
from ..._process.launch import Launch
from ..._protocol.callbacks.hooks import HookInput, ToolHookInput
from ..._protocol.control.frames import ControlRequest, Reply
from ..._protocol.control.requests import Request
from ..._protocol.decoding.lines import Frame
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import Prompt
from ..._waiting import Pending
from ..ending import Ending
from .extension import Extension, SessionHandle

LIMIT = 60.0  # for entering, and for each hold
CLOSE_LIMIT = 1.5  # for all holds and all leaving together, once the CLI is reaped

_METHODS = [name for name in vars(Extension) if not name.startswith("_")]


class ExtensionRunner:
    def __init__(
        self, extensions: Sequence[Extension], nursery: trio.Nursery, ending: Ending
    ) -> None:
        self._extensions = extensions
        self._nursery = nursery
        self._ending = ending
        self._methods: dict[str, list[Any]] = {
            name: [getattr(each, name) for each in extensions if _overrides(each, name)]
            for name in _METHODS
        }
        # By `open` method: when to leave it, and when it has been left.
        self._entered: dict[Any, tuple[trio.Event, trio.Event]] = {}
        # By id. Each has the result too, which keeps that id from being used again.
        self._held: dict[int, tuple[Pending[ClaudeError], ResultMessage]] = {}
        self._holds_results = bool(self._methods["before_result"])  # even after it has failed
        self._scopes: set[trio.CancelScope] = set()  # those that closing cuts short
        self._close_by = math.inf

    # Entering and leaving

    async def open(self, session: SessionHandle, launch: Launch) -> Launch:
        """Call `close` afterwards, even if this fails."""
        for each in self._extensions:
            each.session = session
        for method in self._methods["open"]:
            launch = await self._nursery.start(self._stay_inside, method, launch)
        return launch

    async def reopen(self, launch: Launch, session_id: str) -> Launch:
        with trio.move_on_after(LIMIT):
            for method, (leave, left) in reversed([*self._entered.items()]):
                if not _overrides(method.__self__, "reopen"):
                    leave.set()
                    await left.wait()
                    del self._entered[method]
            for each in self._extensions:
                await trio.lowlevel.checkpoint_if_cancelled()
                if _overrides(each, "reopen"):
                    launch = await each.reopen(launch, session_id)
                elif each.open in self._methods["open"]:
                    launch = await self._nursery.start(self._stay_inside, each.open, launch)
            return launch
        raise _hung(self.reopen)

    @trio.lowlevel.enable_ki_protection
    async def _stay_inside(
        self, method: Any, launch: Launch, task_status: trio.TaskStatus[Launch]
    ) -> None:
        leave, left = events = trio.Event(), trio.Event()
        try:
            with trio.move_on_after(LIMIT) as scope, lone_error():
                async with method(launch) as changed:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    # Shielded, since it must outlast the CLI. `close` sets its deadline.
                    scope.shield, scope.deadline = True, math.inf
                    self._scopes.add(scope)
                    self._entered[method] = events
                    task_status.started(changed)
                    await leave.wait()
            if method not in self._entered:
                raise _hung(method)
            if scope.cancelled_caught:
                log.warning("%s was not left within %g s.", method.__qualname__, CLOSE_LIMIT)
        except BaseException as error:
            if method not in self._entered or is_cancellation(error):
                raise
            self._fail(method, error)
        finally:
            left.set()

    async def close(self) -> None:
        self._close_by = trio.current_time() + CLOSE_LIMIT
        for scope in self._scopes:
            scope.deadline = min(scope.deadline, self._close_by)
        if self._held or self._entered:
            with trio.CancelScope(shield=True):  # bounded by those deadlines
                for refusal, _ in list(self._held.values()):
                    await refusal.settled.wait()
                for leave, left in reversed(self._entered.values()):
                    leave.set()
                    await left.wait()
        # Only a turn that was cut short has anything more to tell them.
        self._extensions = ()
        for name in self._methods.keys() - {"on_turn_end", "after_block"}:
            self._methods[name] = []

    # Seeing

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        self._show("on_output", data, frames)

    def on_input(self, sent: Request | Reply) -> None:
        self._show("on_input", sent)

    def on_callback(self, request: ControlRequest) -> None:
        self._show("on_callback", request)

    def on_turn_end(self, prompt: Prompt) -> None:
        self._show("on_turn_end", prompt)

    def _show(self, name: str, *args: object) -> None:
        for method in self._methods[name]:
            try:
                method(*args)
            except Exception as error:
                self._fail(method, error)

    # Holding

    def before_stop(self) -> list[trio.Event]:
        events = []
        for method in self._methods["before_stop"]:
            try:
                events.append(method())
            except Exception as error:
                self._fail(method, error)
        return [each for each in events if isinstance(each, trio.Event)]

    async def before_turn(self, prompt: Prompt) -> None:
        """Raises the first refusal, or the session's error if it has ended meanwhile."""
        refusal = await self._hold("before_turn", prompt)
        await self._ending.check_open()
        if refusal:
            raise refusal

    async def before_call(self, call: HookInput) -> ClaudeError | None:
        return await self._hold("before_call", call) if isinstance(call, ToolHookInput) else None

    @property
    def before_request(self) -> Callable[[HookInput], Awaitable[ClaudeError | None]] | None:
        """`None` if no extension holds it, since that costs the CLI hooks."""
        return partial(self._hold, "before_request") if self._methods["before_request"] else None

    def hold_result(self, result: ResultMessage) -> None:
        if self._holds_results:
            self._held[id(result)] = Pending(), result
            self._nursery.start_soon(self._before_result, result)

    @trio.lowlevel.enable_ki_protection
    async def _before_result(self, result: ResultMessage) -> None:
        with trio.CancelScope(shield=True):  # a cancelled session's last result counts too
            error = await self._hold("before_result", result) or self._ending.fault()
        self._held[id(result)][0].settle(error)
        if error is None:
            del self._held[id(result)]

    def is_holding(self, result: ResultMessage) -> bool:
        return id(result) in self._held

    async def released(self, result: ResultMessage) -> ClaudeError | None:
        """Wait until the program may have this result, or return the error in its place."""
        if not self.is_holding(result):
            return None
        refusal = self._held[id(result)][0]
        await refusal.settled.wait()
        error = await self._ending.error() if self._ending.fault() else refusal.value
        self._held.pop(id(result), None)
        return error

    async def after_block(self, prompt: Prompt, raised: BaseException | None) -> None:
        if self._methods["after_block"]:
            with trio.CancelScope(shield=True):  # being cancelled is a reason to be called
                if error := await self._hold("after_block", prompt, raised, past_close=True):
                    raise error

    async def _hold(self, name: str, *args: object, past_close: bool = False) -> ClaudeError | None:
        """Returns the first refusal. Once a turn has run, that spares no other extension."""
        first = None
        for method in self._methods[name]:
            scope = trio.CancelScope(deadline=trio.current_time() + LIMIT)
            if not past_close:
                scope.deadline = min(scope.deadline, self._close_by)
                self._scopes.add(scope)
            try:
                with scope:
                    if (refusal := await method(*args)) is None:
                        continue
                    if not isinstance(refusal, ClaudeError):
                        raise TypeError(f"A hold returned {refusal!r}, not None or a ClaudeError.")
                    if name == "before_turn":
                        return refusal
                    first = first or refusal
                    continue
                if scope.deadline == self._close_by:
                    return first or SessionClosedError(
                        f"The session ended while {method.__qualname__} was still at work."
                    )
                raise _hung(method)
            except Exception as error:
                self._fail(method, error)
            finally:
                self._scopes.discard(scope)
        return first

    def _fail(self, method: Any, error: BaseException) -> None:
        """That extension is not called again, so its error comes out once."""
        for name, methods in self._methods.items():
            self._methods[name] = [each for each in methods if each.__self__ is not method.__self__]
        error.add_note(f"It came out of the extension {method.__qualname__}.")
        self._ending.fail(error)


def _overrides(extension: Extension, name: str) -> bool:
    return getattr(type(extension), name) is not getattr(Extension, name)


def _hung(method: Callable[..., object]) -> TimeoutError:
    return TimeoutError(f"{method.__qualname__} took more than {LIMIT:g} s.")
