"""The blocking `Chats`."""

from __future__ import annotations

from collections.abc import Sequence

from .._portal.proxies import chats
from .._protocol.callbacks.permissions import Allow, Deny
from .._protocol.control.prompts import PromptInput
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.result import ResultMessage
from ..chats._chats import IfBusy
from ..chats._keys import Key
from ._scope import Scope
from ._turns import SharedTurn


class Chats:
    """Conversations by key, from `open_chats`. Any number of threads may share them."""

    def __init__(self, proxy: chats.Chats, scope: Scope) -> None:
        self._proxy = proxy
        self._scope = scope

    def conversation_id(self, key: Key) -> str:
        """The chat's id for `Conversations`. It follows from the key alone."""
        return self._proxy.conversation_id(key)

    def start_turn(
        self,
        key: Key,
        prompt: PromptInput,
        *,
        id: str | None = None,
        if_busy: IfBusy = "wait",
        timeout: float | None = None,
    ) -> SharedTurn:
        """Send a prompt, once the chat's earlier ones have ended, and run its turn, read or not.

        `id` is your own name for the prompt. Using one again replaces that prompt and all after
        it. `if_busy` may instead `"interrupt"` the earlier ones, or `"refuse"` this one with
        `ConversationBusyError`. After a timeout, no turn is left running.
        """
        turn = self._scope.call(
            self._proxy.start_turn(key, prompt, id=id, if_busy=if_busy), timeout
        )
        return SharedTurn(turn, self._scope)

    def ask(
        self,
        key: Key,
        prompt: PromptInput,
        *,
        id: str | None = None,
        if_busy: IfBusy = "wait",
        timeout: float | None = None,
    ) -> ResultMessage:
        """Run one turn as `start_turn` does, and return its result, or raise `TurnFailedError`.

        A timeout interrupts the turn. The exception of a callback comes out here.
        """
        return self._scope.call(self._proxy.ask(key, prompt, id=id, if_busy=if_busy), timeout)

    def running(self, key: Key) -> SharedTurn | None:
        """The turn that this host is running in the chat, if there is one."""
        turn = self._proxy.running(key)
        return SharedTurn(turn, self._scope) if turn else None

    def interrupt(self, key: Key, *, timeout: float | None = None) -> None:
        """Stop the turn that this host is running or starting in the chat, and wait for its end.

        Harmless when there is none. A call that times out still takes effect.
        """
        self._scope.call(self._proxy.interrupt(key), timeout)

    def pending(self, key: Key, *, timeout: float | None = None) -> Sequence[ToolUseBlock]:
        """Return the calls that wait for `decide`."""
        return self._scope.call(self._proxy.pending(key), timeout)

    def decide(
        self, key: Key, call_id: str, decision: Allow | Deny, *, timeout: float | None = None
    ) -> SharedTurn:
        """Allow or deny a pending call, and run the rest of its turn, read or not.

        Raises `LookupError` if the call is not pending. A timeout before the turn has gone on
        leaves the call pending.
        """
        turn = self._scope.call(self._proxy.decide(key, call_id, decision), timeout)
        return SharedTurn(turn, self._scope)

    def history(
        self, key: Key, *, timeout: float | None = None
    ) -> Sequence[UserMessage | AssistantMessage]:
        """Return the messages to show: all of the chat, without the CLI's own notices.

        While this host runs a turn in it, they end where the messages of `running` begin.
        """
        return self._scope.call(self._proxy.history(key), timeout)

    def delete(self, key: Key, *, timeout: float | None = None) -> None:
        """Interrupt the chat's turns, and remove it. Its key then begins a new one.

        A call that times out may still take effect.
        """
        self._scope.call(self._proxy.delete(key), timeout)
