"""One running CLI: builds the parts of a session, and owns the tasks that they run in."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Sequence

import trio

from .._callbacks.dispatcher import Dispatcher
from .._groups import lone_error
from .._options.conflicts import has_history
from .._options.options import Options
from .._process.actor import Actor
from .._process.child import spawn
from .._process.launch import STATE_EVENTS, Launch
from .._process.reports import Exit
from .._protocol.control.replies import ServerInfo
from .._protocol.messages.result import ResultMessage
from .._protocol.state import End, State
from .ending import Ending
from .routing.idle import Silence
from .routing.requests import Requests
from .routing.router import Router
from .seam.extension import Handle, Observer


class Connection:
    """Holds the parts, none of which knows of it. Output flows from `actor` through `router`.

    Building one starts the CLI, so `run` must follow with no checkpoint in between.
    """

    server_info: ServerInfo
    nursery: trio.Nursery  # for tasks that end with the session
    dispatcher: Dispatcher
    router: Router

    def __init__(self, options: Options, launch: Launch, observers: Sequence[Observer]) -> None:
        self.options = options
        self.launch = launch
        self.silence = Silence() if options.idle_timeout else None
        self.observers = [*observers, *filter(None, [self.silence])]
        self.state = State(
            show_agent_state=options.background_tasks or STATE_EVENTS in options.env,
            resumed=has_history(options),
        )
        self.ending = Ending(self.state)
        self.child = spawn(options, launch)
        self.actor = Actor(self.child, options, self.ending.begin)
        self.requests = Requests(self.actor, self.state, self.ending)

    @trio.lowlevel.enable_ki_protection
    async def run(self, start: Callable[[], Awaitable[None]]) -> None:
        """Call `start`, then run until stopped or cancelled and the CLI has been reaped."""
        with lone_error():
            async with trio.open_nursery() as outer:
                with lone_error():
                    async with trio.open_nursery() as self.nursery:
                        self._wire_up()
                        outer.start_soon(self._run_actor)
                        try:
                            await start()
                            self._start_observers()
                            await self.ending.begun.wait()
                        finally:
                            self.ending.begin(End.CLOSED)
                            self.nursery.cancel_scope.cancel()

    def finish(self) -> None:
        """Call this last, once `run` is over and the observers are closed."""
        self._announce_end()
        self.ending.finished.set()

    def closed_copy(self) -> Connection:
        """What a `Session` is left with when its CLI goes on to another user."""
        closed = copy.copy(self)
        closed.state = State()
        closed.state.session_id = self.state.session_id
        closed.state.total_cost_usd = self.state.total_cost_usd
        closed.ending = Ending(closed.state)
        closed.ending.begin(End.CLOSED)
        closed.requests = Requests(self.actor, closed.state, closed.ending)
        closed.router = Router(closed.state, closed.requests, self.dispatcher, [], 1, lambda: None)
        closed.finish()
        return closed

    async def release(self, result: ResultMessage) -> None:
        """Wait until no observer holds this result back."""
        for observer in self.observers:
            if observer.holds_back(result):
                await observer.release(result)

    def _start_observers(self) -> None:
        handle = Handle(self.child.read_file, self.requests.tell, self.ending.begin)
        for observer in self.observers:
            observer.session = handle
            if type(observer).run is not Observer.run:
                self.nursery.start_soon(observer.run)

    def _wire_up(self) -> None:
        options, actor, state = self.options, self.actor, self.state
        self.dispatcher = Dispatcher(
            options, self.nursery, state, actor.outbox.write, self.requests.tell, self.ending.begin
        )
        limit = options.max_buffered_bytes
        self.router = Router(
            state, self.requests, self.dispatcher, self.observers, limit, actor.wake
        )
        self.ending.on_begin += [actor.stop, self.dispatcher.withdraw_all]

    @trio.lowlevel.enable_ki_protection
    async def _run_actor(self) -> None:
        try:
            await self.actor.run(self.router)
        finally:
            code, unprompted = self.actor.exit or Exit(None, unprompted=False)
            self.state.reaped(code, self.actor.stderr.tail, unprompted=unprompted)
        # A callback's error must first cancel the caller's block, or it would come out in a
        # group with the SessionClosedError of whoever was waiting.
        if self.state.end is not End.CALLBACK_FAILED:
            self._announce_end()

    def _announce_end(self) -> None:
        self.router.close()
        self.ending.announced.set()
