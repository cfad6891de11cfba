"""The one way from a prompt to the CLI, so that no way of starting a turn skips a step."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from ..._callbacks.caller import caller_of
from ..._callbacks.dispatcher import Dispatcher
from ..._options.options import Options
from ..._protocol.messages.blocks import ToolUseBlock
from ..._protocol.messages.result import ResultMessage
from ..._protocol.state import Phase, Prompt, State
from ..ending import Ending
from ..restart import Restart
from ..routing.idle import IdleTimer
from ..routing.mailbox import TurnMailbox
from ..routing.requests import Requests
from ..routing.router import Router
from ..seam.runner import ExtensionRunner
from .active import ActiveTurn
from .unclaimed import Unclaimed


class Prompter:
    def __init__(
        self,
        options: Options,
        state: State,
        ending: Ending,
        requests: Requests,
        dispatcher: Dispatcher,
        extensions: ExtensionRunner,
        idle: IdleTimer,
        router: Router,
        restart: Restart,
    ) -> None:
        self.in_callback = dispatcher.in_callback
        self._options = options
        self._state = state
        self._ending = ending
        self._requests = requests
        self._dispatcher = dispatcher
        self._extensions = extensions
        self._idle = idle
        self._router = router
        self._restart = restart
        # Turns run one at a time, in order. Not a Lock: whichever task reads a result frees it.
        self._vacancy = trio.Semaphore(1)
        self._holder: object = None
        self._continuing = trio.Lock()
        self._inherited = False  # whether an earlier session deferred the call that is waiting
        self._going_on: ToolUseBlock | None = None

    @property
    def deferred(self) -> ToolUseBlock | None:
        """It still waits while a CLI that nobody wants any more is deferring it again."""
        if self._state.deferral:
            return self._state.deferral.deferred
        return self._going_on if self._restart.is_under_way or self._router.is_deferring else None

    @property
    def busy(self) -> bool:
        return self._state.busy or not self._vacancy.value

    def refuse_deadlock(self, action: str) -> None:
        if self.in_callback():
            raise RuntimeError(
                f"A callback cannot {action}: the CLI is waiting for the callback. "
                "Use send(), or open another session."
            )
        if self._holder is caller_of().identity:
            raise RuntimeError(
                f"This task cannot {action} while its own turn is unfinished. "
                "Read that turn to its result or leave its block first; send() steers it."
            )

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def turn(self, prompt: Prompt) -> AsyncIterator[ActiveTurn]:
        """A turn for that prompt, or for a continuation, the rest of the one that was deferred."""
        line = b"" if prompt.is_continuation else prompt.line()
        free = await self._wait_in_line()
        try:
            mailbox = await (
                self._open_turn(prompt, line) if line else self._take_continued(prompt)
            )
            if mailbox is None:
                raise RuntimeError(
                    "There is no deferred turn to continue. Call this after a result that has "
                    "`deferred` and before any prompt, in its session or one that resumes it."
                )
            active = ActiveTurn(
                mailbox,
                self._options,
                self._state,
                self._ending,
                self._requests,
                self._extensions,
                guard_times=self._dispatcher.time_guards(),
                # The next turn may not start while this one's edits may still be undone.
                free=None if mailbox.prompt.rewind_on_failure else free,
                sent=len(line),
            )
            self._idle.watch(mailbox, active.stop)
            raised = None
            try:
                yield active
            except BaseException as error:
                raised = error
                raise
            finally:
                await active.abandon()
                await self._extensions.after_block(mailbox.prompt, raised)
        finally:
            free()

    async def _wait_in_line(self) -> Callable[[], None]:
        """Returns the function that lets the next turn start, which is idempotent."""
        await self._vacancy.acquire()
        self._holder = caller_of().identity
        freed = False

        def free() -> None:
            nonlocal freed
            if not freed:
                freed, self._holder = True, None
                self._vacancy.release()

        return free

    async def _open_turn(self, prompt: Prompt, line: bytes) -> TurnMailbox:
        await self._pass_over_continued()
        await self._router.wait_until_free()
        await self._admit(prompt, alone=True)
        mailbox = self._router.open_turn(prompt)
        self._requests.write_prompt(line)
        return mailbox

    async def send(self, prompt: Prompt) -> None:
        line = prompt.line()
        if not prompt.quiet:
            await self._pass_over_continued()
        await self._admit(prompt, alone=False)
        self._router.send(prompt)
        written = self._requests.write_prompt(line)
        await written.settled.wait()
        if not written.value:
            await self._ending.raise_error()

    async def command(self, text: str) -> ResultMessage:
        await self.send(prompt := Prompt.new(text, expand=True, quiet=True))
        await self._router.wait_until_free()
        if prompt.result is None:
            await self._ending.raise_error()
        if error := await self._extensions.released(prompt.result):
            raise error
        return prompt.result

    async def _admit(self, prompt: Prompt, *, alone: bool) -> None:
        """The prompt must be sent with no checkpoint after this."""
        await self._ending.check_open()
        try:
            await self._extensions.before_turn(prompt)
            # Another task may have begun something meanwhile.
            while self._restart.is_under_way or (alone and self._state.busy):
                await self._restart.wait()
                if alone:
                    await self._router.wait_until_free()
                await self._ending.check_open()
        except BaseException:
            self._extensions.on_turn_end(prompt)
            raise

    async def keep_deferred(self) -> None:
        """A CLI goes on with a deferred call as it starts. Nobody has asked for that yet."""
        with trio.move_on_after(self._options.startup_timeout):
            await self._router.wait_until_deferred()
        await self._ending.check_open()
        self._inherited = self._state.deferral is not None

    async def settle(self) -> None:
        """Wait until a deferred call is not in mid-air. Otherwise this does not yield."""
        await self._restart.wait()
        await self._router.wait_until_deferred()

    async def _take_continued(
        self, prompt: Prompt, *, only_inherited: bool = False
    ) -> TurnMailbox | None:
        """If this is refused or cancelled, the call stays deferred."""
        async with self._continuing:
            await self.settle()
            await self._ending.check_open()
            if turn := self._router.continued:  # it got past its call without asking a hook
                if not turn.ended.is_set():
                    turn.prompt.rewind_on_failure = prompt.rewind_on_failure
                    await self._extensions.before_turn(turn.prompt)
            elif self._inherited or not only_inherited:
                await self._router.wait_until_free()
                await self._ending.check_open()
                if self._state.deferral:
                    prompt.call = self._going_on = self._state.deferral.deferred
                    await self._go_on(prompt)
            self._inherited = False
            if turn := self._router.continued:
                self._router.take_continued(turn)
            return turn

    async def _go_on(self, prompt: Prompt) -> None:
        self._restart.plan()  # here, a refusal leaves the session usable
        await self._admit(prompt, alone=True)
        try:
            if self._state.deferral:
                self._router.want_continued(prompt)
                self._restart.begin()
                await self._restart.wait()
                await self._ending.check_open()
        except BaseException:
            self._router.defer_continued()
            raise
        finally:
            if prompt.phase is Phase.QUEUED:  # no CLI took it up
                self._extensions.on_turn_end(prompt)

    async def _pass_over_continued(self) -> None:
        """The program does something else, so an earlier session's turn goes on as if sent."""
        if not (self._inherited or self._router.continued):
            return
        if turn := await self._take_continued(Prompt.continuation(), only_inherited=True):
            self._router.disown(turn)

    async def wait_idle(self) -> None:
        await self._pass_over_continued()
        await self._router.wait_idle()
        await self._ending.check_open()

    def unclaimed(self) -> Unclaimed:
        return Unclaimed(
            self._state, self._ending, self._extensions, self._router, self._pass_over_continued
        )
