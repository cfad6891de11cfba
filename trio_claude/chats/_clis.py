"""The live CLIs: at most `size`, each for one chat, and each closed once it has long been idle."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from .._callbacks.calling import acts_for
from .._errors import ClaudeError, log
from .._extensions.once import approval_entry
from .._groups import lone_error
from .._open import connect_with
from .._options.options import Options
from .._pool.slots import Slots
from .._protocol.messages.result import ResultMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension
from .._session.session import Session
from ..conversations._saver import Saver
from ._past import Decision, name_entry
from ._storage import ChatStorage
from ._turn import ChatTurn


class ChatCLI(Extension):
    """As an extension, it ties the storage to the moments of a turn. `ids` are its prompts'."""

    program: Session

    def __init__(self, storage: ChatStorage, ids: set[str], turn: ChatTurn) -> None:
        self.storage = storage
        self.ids = ids
        self.turn: ChatTurn | None = turn
        self.is_at_rest = False  # its last turn is saved, and waits for no decision
        self.error: Exception | None = None  # out of a callback
        self.life = trio.CancelScope()
        self.gone = trio.Event()
        self.nursery: trio.Nursery | None = None
        self._prompt: Prompt | None = None

    @property
    def is_leaving(self) -> bool:
        return self.life.cancel_called

    async def aclose(self) -> None:
        self.life.cancel()
        with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
            await self.gone.wait()

    async def before_turn(self, prompt: Prompt) -> ClaudeError | None:
        if (turn := self.turn) is None or prompt.is_continuation != bool(turn.verdict):
            return None
        self.ids.add(prompt.id if turn.id is None else turn.id)
        if turn.verdict:
            self.storage.add(Decision.of(str(turn.id), turn.verdict).entry())
        elif turn.id is not None:
            self.storage.add(name_entry(prompt.id, turn.id))
        try:
            await self.storage.flush()
        except ClaudeError as error:
            return error
        self._prompt = prompt
        self.storage.expect(prompt.id)
        return None

    def on_turn_end(self, prompt: Prompt) -> None:
        if not (self.turn and prompt is self._prompt):
            return
        self.turn.is_over = True
        if (result := prompt.result) and result.num_turns and not result.interrupted:
            self.storage.confirm()
        if result and result.deferred:
            self.storage.add(approval_entry(result.deferred.id))

    async def before_result(self, result: ResultMessage) -> None:
        """Whoever is told of the result may go straight to another host."""
        if self._prompt and result is self._prompt.result:
            self.is_at_rest = await self.storage.give_back() and not result.deferred


class CLIs:
    def __init__(self, slots: Slots, nursery: trio.Nursery, idle_timeout: float) -> None:
        self._slots = slots
        self._nursery = nursery
        self._idle_timeout = idle_timeout
        self._all: dict[str, ChatCLI] = {}  # by conversation, the least recently used first

    def is_calling(self, conversation: str) -> bool:
        """Whether the current task runs one of that chat's callbacks."""
        cli = self._all.get(conversation)
        return bool(cli and cli.nursery and acts_for(cli.nursery))

    def caller(self) -> str | None:
        """The chat whose callback the current task runs."""
        return next((id for id, cli in self._all.items() if cli.turn and self.is_calling(id)), None)

    def wake(self, turn: ChatTurn) -> ChatCLI | None:
        """Its chat's idle one, if there is one. It is no longer idle."""
        cli = self._all.get(turn.conversation)
        if cli is None or cli.is_leaving or cli.session.stopping.is_set():
            return None
        cli.turn, cli.is_at_rest, cli.life.deadline = turn, False, math.inf
        return cli

    def rest(self, cli: ChatCLI) -> None:
        cli.turn, cli.life.deadline = None, trio.current_time() + self._idle_timeout
        if self._all.get(id := cli.storage.id) is cli:
            self._all[id] = self._all.pop(id)

    async def close(self, conversation: str) -> None:
        if cli := self._all.get(conversation):
            await cli.aclose()

    async def start(self, cli: ChatCLI, options: Options, saver: Saver | None) -> None:
        """At most `size` turns run, and this is for one. So if no slot is free, a CLI is idle."""
        staying = [each for each in self._all.values() if not each.is_leaving]
        if len(staying) >= self._slots.size:
            next(each for each in staying if each.turn is None).life.cancel()
        self._all[cli.storage.id] = cli
        decided = cli.turn.id if cli.turn and cli.turn.verdict else None

        async def connect(nursery: trio.Nursery) -> Session:
            return await connect_with(nursery, options, cli, saver=saver, decided=decided)

        try:
            await self._nursery.start(self._run, cli, connect)
        except BaseException:
            await self._forget(cli)
            raise

    async def _run(
        self,
        cli: ChatCLI,
        connect: Callable[[trio.Nursery], Awaitable[Session]],
        task_status: trio.TaskStatus[None],
    ) -> None:
        loan = await self._slots.take()
        try:
            with lone_error():
                async with trio.open_nursery() as nursery:
                    start = partial(self._slots.run_for_borrower, connect)
                    cli.program = await nursery.start(start)
                    async with cli.program:
                        cli.nursery = nursery
                        task_status.started()
                        with cli.life:
                            await cli.session.stopping.wait()
                        cli.life.cancel()
        except Exception as error:
            if cli.nursery is None:
                raise
            cli.error = error
            log.error("The session of the chat %s has failed.", cli.storage.id, exc_info=error)
        finally:
            loan.returned.set()
            await self._forget(cli)

    async def _forget(self, cli: ChatCLI) -> None:
        cli.life.cancel()
        await cli.storage.close()
        if not cli.gone.is_set():
            del self._all[cli.storage.id]
            cli.nursery = None
            cli.gone.set()
