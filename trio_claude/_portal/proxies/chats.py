"""`Chats`, held outside trio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from ..._protocol.callbacks.permissions import Allow, Deny
from ..._protocol.control.prompts import PromptInput
from ..._protocol.messages.blocks import ToolUseBlock
from ..._protocol.messages.conversation import AssistantMessage, UserMessage
from ..._protocol.messages.result import ResultMessage
from ..._session.turns import shared
from ...chats import _chats as real
from ...chats._chats import IfBusy
from ...chats._keys import Key
from ..faces import Face
from .shared import SharedTurn


class Chats:
    """Conversations by key, from `open_chats`. A key is a `str`, or a tuple of them."""

    def __init__(self, face: Face, chats: real.Chats) -> None:
        self._face = face
        self._real = chats

    def conversation_id(self, key: Key) -> str:
        """The chat's id for `Conversations`. It follows from the key alone."""
        return self._real.conversation_id(key)

    async def start_turn(
        self, key: Key, prompt: PromptInput, *, id: str | None = None, if_busy: IfBusy = "wait"
    ) -> SharedTurn:
        """Send a prompt, once the chat's earlier ones have ended, and run its turn, read or not.

        `id` is your own name for the prompt. Using one again replaces that prompt and all after
        it. `if_busy` may instead `"interrupt"` the earlier ones, or `"refuse"` this one with
        `ConversationBusyError`. If this call is cancelled, no turn is left running.
        """
        return await self._share(lambda: self._real.start_turn(key, prompt, id=id, if_busy=if_busy))

    async def ask(
        self, key: Key, prompt: PromptInput, *, id: str | None = None, if_busy: IfBusy = "wait"
    ) -> ResultMessage:
        """Run one turn as `start_turn` does, and return its result, or raise `TurnFailedError`.

        Cancelling this interrupts the turn. The exception of a callback comes out here.
        """
        return await self._face.call(lambda: self._real.ask(key, prompt, id=id, if_busy=if_busy))

    def running(self, key: Key) -> SharedTurn | None:
        """The turn that this host is running in the chat, if there is one."""
        self._face.check_process()
        turn = self._real.running(key)
        return SharedTurn(self._face, turn) if turn else None

    async def interrupt(self, key: Key) -> None:
        """Stop the turn that this host is running or starting in the chat, and wait for its end.

        Harmless when there is none. A cancelled call still takes effect.
        """
        await self._face.call(lambda: self._real.interrupt(key))

    async def pending(self, key: Key) -> Sequence[ToolUseBlock]:
        """Return the calls that wait for `decide`."""
        return await self._face.call(lambda: self._real.pending(key))

    async def decide(self, key: Key, call_id: str, decision: Allow | Deny) -> SharedTurn:
        """Allow or deny a pending call, and run the rest of its turn, read or not.

        Raises `LookupError` if the call is not pending. Cancelled before the turn has gone on, it
        leaves the call pending.
        """
        return await self._share(lambda: self._real.decide(key, call_id, decision))

    async def history(self, key: Key) -> Sequence[UserMessage | AssistantMessage]:
        """Return the messages to show: all of the chat, without the CLI's own notices.

        While this host runs a turn in it, they end where the messages of `running` begin.
        """
        return await self._face.call(lambda: self._real.history(key))

    async def delete(self, key: Key) -> None:
        """Interrupt the chat's turns, and remove it. Its key then begins a new one.

        A cancelled call may still take effect.
        """
        await self._face.call(lambda: self._real.delete(key))

    async def _share(self, start: Callable[[], Awaitable[shared.SharedTurn]]) -> SharedTurn:
        return SharedTurn(self._face, await self._face.call(start, undo=shared.SharedTurn.cancel))
