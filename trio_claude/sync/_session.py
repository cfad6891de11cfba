"""The blocking `Session`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Self, overload

from .._portal.proxies import session
from .._protocol.control.prompts import PromptInput
from .._protocol.control.replies import ServerInfo
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import Message
from .._protocol.messages.result import ResultMessage
from ._controls import Controls
from ._scope import Scope
from ._turns import SharedTurn, Turn


class Session(Controls):
    """A conversation with one running CLI, from `open_session`, `connect` or a `Pool`.

    Any number of threads may share it. `with session` closes it at the end.
    """

    def __init__(self, proxy: session.Session, scope: Scope) -> None:
        self._proxy = proxy
        self._scope = scope

    @property
    def pid(self) -> int:
        """The CLI's process id. Continuing a deferred turn starts another CLI."""
        return self._proxy.pid

    @property
    def session_id(self) -> str | None:
        """The latest id seen, for `Options.resume`. There is none before the first prompt."""
        return self._proxy.session_id

    @property
    def total_cost_usd(self) -> float:
        """The conversation's cost as of the latest result, or 0 before the first."""
        return self._proxy.total_cost_usd

    @property
    def server_info(self) -> ServerInfo:
        """The CLI's version, commands, models and account."""
        return self._proxy.server_info

    @property
    def deferred(self) -> ToolUseBlock | None:
        """The call that waits for `continue_turn`, from this session or the one that it resumes."""
        return self._proxy.deferred

    def turn(
        self,
        prompt: PromptInput,
        *,
        expand: bool = False,
        rewind_on_failure: bool = False,
        timeout: float | None = None,
    ) -> AbstractContextManager[Turn, None]:
        """Send a prompt, once earlier ones have ended, and yield the `Turn` that answers it.

        Leaving the block before the result interrupts the agent, and waits for it to stop.
        `/commands` and `@path` act only with `expand`. With `rewind_on_failure`, what the file
        tools changed is restored if the turn fails or is interrupted, or the block raises.
        """
        block = self._proxy.turn(prompt, expand=expand, rewind_on_failure=rewind_on_failure)
        return self._scope.block(block, Turn, timeout)

    @overload
    def start_turn(
        self, prompt: PromptInput, *, expand: bool = False, timeout: float | None = None
    ) -> SharedTurn: ...
    @overload
    def start_turn(
        self,
        nursery: None,
        prompt: PromptInput,
        *,
        expand: bool = False,
        timeout: float | None = None,
    ) -> SharedTurn: ...
    def start_turn(  # type: ignore[misc] # a lone prompt arrives as `nursery`
        self,
        nursery: PromptInput | None = None,
        prompt: PromptInput | None = None,
        *,
        expand: bool = False,
        timeout: float | None = None,
    ) -> SharedTurn:
        """Send a prompt, once earlier ones have ended, and run its turn whether or not it is read.

        Call it as `start_turn(prompt)`: it needs no nursery, and runs until it or the session
        ends. `timeout` is for starting it.
        """
        content: Any = nursery if prompt is None else prompt
        started = self._scope.call(self._proxy.start_turn(content, expand=expand), timeout)
        return SharedTurn(started, self._scope)

    def start_continued_turn(
        self, nursery: None = None, *, timeout: float | None = None
    ) -> SharedTurn:
        """Run the rest of a turn whose tool call was deferred, whether or not it is read.

        It is to `continue_turn` as `start_turn` is to `turn`, and needs no nursery.
        """
        started = self._scope.call(self._proxy.start_continued_turn(), timeout)
        return SharedTurn(started, self._scope)

    def continue_turn(
        self, *, rewind_on_failure: bool = False, timeout: float | None = None
    ) -> AbstractContextManager[Turn, None]:
        """Yield the rest of a turn whose tool call was deferred, here or in the session resumed.

        The hook is asked again once this is entered; cancelled before that, the call stays
        deferred. It must come before any prompt, and raises `RuntimeError` if nothing is deferred.
        Leaving early and `rewind_on_failure` are as in `turn`, but edits that an earlier session
        made stay.
        """
        block = self._proxy.continue_turn(rewind_on_failure=rewind_on_failure)
        return self._scope.block(block, Turn, timeout)

    def ask(
        self,
        prompt: PromptInput,
        *,
        expand: bool = False,
        rewind_on_failure: bool = False,
        timeout: float | None = None,
    ) -> ResultMessage:
        """Run one turn and return its result, or raise `TurnFailedError`.

        A timeout interrupts the agent, and leaves the session ready for the next turn.
        """
        return self._scope.call(
            self._proxy.ask(prompt, expand=expand, rewind_on_failure=rewind_on_failure), timeout
        )

    def send(
        self,
        prompt: PromptInput | Iterator[PromptInput],
        *,
        expand: bool = False,
        timeout: float | None = None,
    ) -> str | None:
        """Write a prompt, or each that an iterator yields, without waiting for an answer.

        The output goes to `messages`. During a turn, the prompt joins that turn after its next
        tool call. `timeout` is for each prompt, which may be delivered all the same. Returns the
        id of the prompt, or of the last one, for `withdraw`.
        """
        prompt_id = None
        for each in prompt if isinstance(prompt, Iterator) else [prompt]:
            prompt_id = self._scope.call(self._proxy.send(each, expand=expand), timeout)
        return prompt_id

    def add_context(self, content: PromptInput, *, timeout: float | None = None) -> None:
        """Add to the conversation without starting a turn. The model sees it with the next one.

        It waits in the CLI's queue like a prompt, so an interrupt can drop it from there.
        """
        self._scope.call(self._proxy.add_context(content), timeout)

    def messages(self, *, timeout: float | None = None) -> Iterator[Message]:
        """Iterate over every message that belongs to no turn, until the session is closed.

        A crash is raised after the messages before it. A read that times out loses nothing, and
        another call carries on where the last left off.
        """
        return self._scope.items(self._proxy.messages(), timeout)

    def interrupt(self, *, timeout: float | None = None) -> None:
        """End the running turn and every prompt already written. Harmless when idle.

        Returns when the CLI has acknowledged it. One that times out may still take effect.
        """
        self._scope.call(self._proxy.interrupt(), timeout)

    def wait_idle(self, *, timeout: float | None = None) -> None:
        """Wait until every prompt has ended, and background subagents and their follow-up too.

        Background Bash commands are not waited for. A timeout stops only the waiting.
        """
        self._scope.call(self._proxy.wait_idle(), timeout)

    def close(self, *, timeout: float | None = None) -> None:
        """End the CLI and everything it started, and raise a crash that no call has reported.

        For a session from `connect`, a callback's exception comes out here. This waits, at most
        4 s, even past its timeout. Calling it again does nothing.
        """
        self._scope.call(self._proxy.aclose(), timeout)

    def aclose(self, *, timeout: float | None = None) -> None:
        """End the CLI and everything it started: `close`, under the name that it has in trio."""
        self.close(timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._scope.call(self._proxy.__aexit__(exc_type, exc_value, traceback))
