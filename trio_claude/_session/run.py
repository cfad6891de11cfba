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
from .._protocol.control.replies import ServerInfo
from .._protocol.state import End, State
from .ending import Ending
from .restart import Restart
from .routing.idle import IdleTimer
from .routing.requests import Requests
from .routing.router import Router
from .seam.extension import Extension, SessionHandle
from .seam.runner import ExtensionRunner
from .session import About, Session
from .starting.checks import TurnCheck
from .starting.handshake import shake_hands
from .turns.prompter import Prompter

# How long the end waits for a call to be deferred again. With the keeper's steps it is under 4 s.
_DEFER_GRACE = 1.0
_HOLD_GRACE = 0.15  # for extensions, within the 0.3 s in which a CLI that cooperates is gone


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
    dispatcher = Dispatcher(
        options,
        nursery,
        state,
        requests.answer,
        requests.tell,
        ending.fail,
        runner.before_call,
        runner.before_request,
    )
    idle = IdleTimer(options.idle_timeout, nursery, state, dispatcher)
    check, limit = TurnCheck(options).check, options.max_buffered_bytes
    router = Router(state, requests, dispatcher, runner, idle, check, limit, actor.wake)
    prepared = prepare(options)

    async def meet(now: Options) -> ServerInfo:
        return await shake_hands(now, prepared, state, requests, dispatcher, actor.stderr)

    restart = Restart(options, prepared, nursery, state, ending, requests, actor, meet)
    prompter = Prompter(options, state, ending, requests, dispatcher, runner, idle, router, restart)

    def stop_the_cli() -> None:
        router.defer_continued()
        held = runner.before_stop()
        if (router.is_deferring or held) and state.end is not End.EXITED:
            nursery.start_soon(stop_when_ready, held)
        else:
            actor.stop()

    @trio.lowlevel.enable_ki_protection
    async def stop_when_ready(held: list[trio.Event]) -> None:
        with trio.move_on_after(_HOLD_GRACE, shield=True):
            for event in held:
                await event.wait()
        with trio.move_on_after(_DEFER_GRACE, shield=True):
            await router.wait_until_deferred()
        actor.stop()

    ending.on_stop += [stop_the_cli, dispatcher.withdraw_all]

    def is_at_rest() -> bool:
        is_used = state.end or prompter.busy or dispatcher.busy or restart.has_happened
        return not is_used and actor.child.is_alone()

    handle = SessionHandle(
        request=partial(requests.ask, limit=math.inf),
        tell=requests.tell,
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
            info = await meet(options)
            await prompter.keep_deferred()
            about = About(options, lambda: actor.pid, info, list(dispatcher.servers))
            task_status.started(Session(about, state, ending, requests, prompter))
            await ending.stopping.wait()
        finally:
            ending.stop(End.CLOSED)
            nursery.cancel_scope.cancel()

    try:
        actor.start(options, await runner.open(handle, prepared))
        nursery.start_soon(start_then_stop)
        await actor.run(router, None if has_history(options) else 0.0)
        while await restart.start_next(runner):
            await actor.run(router, state.total_cost_usd)
    finally:
        code, unprompted = actor.exit or (None, False)
        ending.stop(End.EXITED)
        state.reaped(code, actor.stderr.tail, unprompted=unprompted)
        router.close()
        ending.reaped.set()
        await runner.close()
