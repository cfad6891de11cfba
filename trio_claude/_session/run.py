"""A session's life. This builds its parts, hands each what it needs, and owns their tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import trio

from .._callbacks.dispatcher import Dispatcher
from .._groups import lone_error
from .._options.conflicts import has_history
from .._options.options import Options
from .._process.actor import Actor
from .._process.launch import STATE_EVENTS, prepare
from .._protocol.state import End, State
from .ending import Ending
from .routing.idle import IdleTimer
from .routing.requests import Requests
from .routing.router import Router
from .seam.extension import Extension, SessionHandle
from .seam.runner import ExtensionRunner
from .session import About, Session
from .starting.checks import TurnCheck
from .starting.handshake import shake_hands
from .turns.prompter import Prompter


@trio.lowlevel.enable_ki_protection
async def run_session(
    options: Options, extensions: Sequence[Extension], task_status: trio.TaskStatus[Session]
) -> None:
    """It has started once the handshake is over, and returns once the CLI has been reaped."""
    await trio.lowlevel.checkpoint_if_cancelled()
    finished = trio.Event()
    try:
        with lone_error():
            async with trio.open_nursery() as nursery:
                await _run(options, extensions, nursery, finished, task_status)
    finally:
        finished.set()


async def _run(
    options: Options,
    extensions: Sequence[Extension],
    nursery: trio.Nursery,
    finished: trio.Event,
    task_status: trio.TaskStatus[Session],
) -> None:
    shows_state = options.background_tasks or STATE_EVENTS in options.env
    state = State(show_agent_state=shows_state, resumed=has_history(options))
    ending = Ending(state, nursery, finished)
    runner = ExtensionRunner(extensions, nursery, ending)
    actor = Actor(options, ending.stop, ending.fail)
    requests = Requests(actor.outbox, actor.wake, runner.on_input, state, ending)
    dispatcher = Dispatcher(options, nursery, state, requests.answer, requests.tell, ending.fail)
    idle = IdleTimer(options.idle_timeout, nursery, state, dispatcher)
    check, limit = TurnCheck(options).check, options.max_buffered_bytes
    router = Router(state, requests, dispatcher, runner, idle, check, limit, actor.wake)
    prompter = Prompter(options, state, ending, requests, dispatcher, runner, idle, router)
    ending.on_stop += [actor.stop, dispatcher.withdraw_all]

    def is_at_rest() -> bool:
        return not (state.end or prompter.busy or dispatcher.busy) and actor.child.is_alone()

    handle = SessionHandle(
        request=partial(requests.ask, limit=math.inf),
        command=prompter.command,
        set_env=requests.add_env,
        read_file=lambda path: actor.child.read_file(path),
        on_copy=lambda job, argument: actor.child.on_copy(job, argument),
        hold_input=actor.outbox.hold,
        is_at_rest=is_at_rest,
        end=partial(ending.stop, End.BROKEN),
        stopping=ending.stopping,
        reaped=ending.reaped,
        finished=finished,
    )

    @trio.lowlevel.enable_ki_protection
    async def start_then_stop() -> None:
        """The one task that a cancellation reaches first: it stops the CLI."""
        try:
            info = await shake_hands(options, launch, state, requests, dispatcher, actor.stderr)
            about = About(options, actor.pid, info, list(dispatcher.servers))
            task_status.started(Session(about, state, ending, requests, prompter))
            await ending.stopping.wait()
        finally:
            ending.stop(End.CLOSED)
            nursery.cancel_scope.cancel()

    try:
        launch = await runner.open(handle, prepare(options))
        actor.start(options, launch)
        nursery.start_soon(start_then_stop)
        await actor.run(router, None if has_history(options) else 0.0)
    finally:
        code, unprompted = actor.exit or (None, False)
        ending.stop(End.EXITED)
        state.reaped(code, actor.stderr.tail, unprompted=unprompted)
        router.close()
        ending.reaped.set()
        await runner.close()
