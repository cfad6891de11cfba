"""Replaces a session's CLI with one that resumes its conversation.

A CLI goes on with a deferred call only as it starts. A running one can be handed a late answer
to a permission request, but then it skips the rules and the gate, and loses a call deferred again.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

import trio

from .._errors import ClaudeError, OptionsError
from .._options.options import Options
from .._process.actor import Actor
from .._process.launch import Launch, resuming
from .._protocol.control.requests import AWAIT_CLAIM
from .._protocol.state import End, State
from .ending import Ending
from .routing.requests import Requests
from .seam.runner import ExtensionRunner

_NOTHING_LEFT = 1e-9


class Next(NamedTuple):
    options: Options
    launch: Launch


class Restart:
    """`launch` is the first CLI's, before any extension has changed it."""

    def __init__(
        self,
        options: Options,
        launch: Launch,
        nursery: trio.Nursery,
        state: State,
        ending: Ending,
        requests: Requests,
        actor: Actor,
        shake_hands: Callable[[Options], Awaitable[object]],
    ) -> None:
        self.has_happened = False
        self._next: Next | None = None
        self._over = trio.Event()
        self._over.set()
        self._options = options
        self._launch = launch
        self._nursery = nursery
        self._state = state
        self._ending = ending
        self._requests = requests
        self._actor = actor
        self._shake_hands = shake_hands

    @property
    def is_under_way(self) -> bool:
        return not self._over.is_set()

    async def wait(self) -> None:
        """Wait for one that has begun. Otherwise this does not yield."""
        while self.is_under_way:
            await self._over.wait()

    def begin(self) -> None:
        """It goes on whatever becomes of the caller. If it fails, the session ends."""
        self.has_happened, self._over = True, trio.Event()
        self._nursery.start_soon(self._run)

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        try:
            await self._requests.wait_for_replies()
            options, _ = self._next = self.plan()
            # With no checkpoint before the handshake's line, the new CLI reads that first.
            self._actor.retire()
            await self._shake_hands(options)
            for request in self._requests.changes.requests():
                await self._requests.ask(request, options.control_timeout, "control_timeout")
        except ClaudeError as error:
            self._ending.stop(End.BROKEN, error)
        finally:
            self._state.expect_no_continuation()
            self._over.set()

    async def start_next(self, extensions: ExtensionRunner) -> bool:
        """The actor's child is reaped. Give it another, if one is to follow."""
        planned, self._next = self._next, None
        if planned and not self._state.end:
            try:
                launch = await extensions.reopen(planned.launch, self._state.session_id or "")
                self._actor.start(planned.options, launch)
            except ClaudeError as error:
                self._ending.stop(End.BROKEN, error)
            else:
                self._state.restarted()
                return True
        return False

    def plan(self) -> Next:
        """What would take the CLI's place, as the program has set it up by now. Or raise."""
        options, state, changes = self._options, self._state, self._requests.changes
        if changes.restriction:
            raise OptionsError(
                f"Going on starts another CLI, which would lack {changes.restriction}. "
                "Resume the conversation with that restriction in Options, and go on there."
            )
        if options.persist_session:
            options = options.replace(
                resume=state.session_id,
                continue_conversation=False,
                fork_session=False,
                resume_session_at=None,
                session_id=None,
                title=None,
            )
        elif state.has_had_a_turn:
            raise OptionsError(
                "A deferred call goes on from the transcript, and persist_session=False keeps "
                "none. Leave it on, or wait for the decision in the hook."
            )
        if changes.claim:
            flags = {k: v for k, v in options.extra_args.items() if k != AWAIT_CLAIM}
            cwd, more = changes.claim["cwd"], changes.claim.get("additional_directories", ())
            options = options.replace(cwd=cwd, add_dirs=more, extra_args=flags)
        cap = options.max_budget_usd  # which is on one process
        options = options.replace(
            model=state.changed_model or options.model,
            permission_mode=state.permission_mode or options.permission_mode,
            max_budget_usd=cap and max(cap - state.spent_usd, _NOTHING_LEFT),
        )
        call = state.deferral and state.deferral.deferred
        server = changes.server_of(call.name) if call else {}  # it is needed before any request
        launch = resuming(self._launch, self._options, options, server)
        # A request would come too late for the turn that it continues.
        return Next(options, replace(launch, env=launch.env | self._requests.added_env))
