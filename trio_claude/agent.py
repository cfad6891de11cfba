"""A coding agent as an ordinary iterator, for scripts with no event loop.

The turn runs in a portal's thread, and is the same turn as `query` gives.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias, runtime_checkable

import trio

from ._errors import OptionsError
from ._open import or_default, query
from ._options.options import Options
from ._portal.thread import Portal
from ._protocol.control.prompts import check_prompt
from ._protocol.messages.blocks import TextBlock
from ._protocol.messages.conversation import AssistantMessage

__all__ = [
    "AgentStream",
    "ClaudeAgent",
    "CodingAgent",
    "Done",
    "Message",
    "Prompt",
    "Response",
    "StreamEvent",
]

# Linux allows 128 KiB for one argument; other systems limit all of them together.
_ARGUMENT_BYTES = 100_000
# Past this many, the reader's delay becomes the session's back-pressure.
_UNREAD_EVENTS = 8


@dataclass(frozen=True)
class Prompt:
    """A task: `system` is appended to the agent's system prompt, and `user` is what to do."""

    system: str
    user: str


@dataclass(frozen=True)
class Response:
    """The final answer. `tokens` is input plus output, and `cost` is in US dollars."""

    content: str
    turns: int
    tokens: int
    cost: float


@dataclass(frozen=True)
class Message:
    """One block of the agent's text."""

    text: str


@dataclass(frozen=True)
class Done:
    """The last event. By the time it comes, the CLI is gone."""

    response: Response


StreamEvent: TypeAlias = Message | Done


class AgentStream(Iterator[StreamEvent]):
    """The events of one run: `Message`s, then one `Done`, or an exception in its place.

    A `CodingAgent` of your own, such as a test double, can wrap any iterable of events in one.
    """

    def __init__(self, events: Iterable[StreamEvent]) -> None:
        self._events = iter(events)
        self._close = getattr(self._events, "close", None)

    def __next__(self) -> StreamEvent:
        return next(self._events)

    def close(self) -> None:
        """End the run. For `ClaudeAgent`, this waits (at most 4 s) until the CLI is gone."""
        self._events = iter(())
        if self._close:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


@runtime_checkable
class CodingAgent(Protocol):
    """Anything that turns a `Prompt` into an `AgentStream`."""

    def run(self, prompt: Prompt) -> AgentStream:
        """Start working on `prompt`."""


class ClaudeAgent:
    """A `CodingAgent` that runs each prompt in a new Claude Code session."""

    def __init__(self, options: Options | None = None) -> None:
        self._options = or_default(options)

    def run(self, prompt: Prompt) -> AgentStream:
        """Start working on `prompt` at once, and return the stream of events.

        Closing the stream, dropping it, Ctrl-C while waiting for an event and the interpreter's
        exit each end the run. Any thread may read or close the stream.
        """
        check_prompt(prompt.user)
        return AgentStream(_Reader(_Run(prompt.user, _with_system(self._options, prompt.system))))


def _with_system(options: Options, system: str) -> Options:
    options = options.replace(include_partial_messages=False)  # only whole blocks are reported
    if not options.append_system_prompt and len(system.encode(errors="replace")) <= _ARGUMENT_BYTES:
        with suppress(OptionsError):  # raised for text that an argument cannot hold
            flags = {**options.extra_args, "append-system-prompt": system}
            return options.replace(extra_args=flags)
    appended = "\n\n".join(filter(None, (options.append_system_prompt, system)))
    return options.replace(append_system_prompt=appended)


class _Reader(Iterator[StreamEvent]):
    """The caller's hold on a run. The thread has none on this, so dropping it finalises it."""

    def __init__(self, run: _Run) -> None:
        self._run = run

    def __next__(self) -> StreamEvent:
        try:
            return self._run.next_event()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._run.cancel()
        self._run.join()

    def __del__(self) -> None:
        self._run.cancel()  # without waiting: the collector may be running in any thread


class _Run:
    """One task in a portal of its own, which ends with it."""

    def __init__(self, prompt: str, options: Options) -> None:
        self._prompt = prompt
        self._options = options
        # `None` marks the end, and is always put back for the next reader.
        self._events = queue.SimpleQueue[StreamEvent | BaseException | None]()
        self._room = trio.Semaphore(_UNREAD_EVENTS)
        self._cancelled = False
        self._portal = Portal("trio-claude-agent")
        self._portal_task = self._portal.start(self._converse)
        self._portal_task.done.listen(self._portal.close)
        self._portal.ended.listen(self._report_end)

    def _report_end(self) -> None:
        self._events.put(self._portal_task.error or self._portal_task.value)
        self._events.put(None)

    def next_event(self) -> StreamEvent:
        event = None if self._cancelled else self._events.get()
        if event is None:
            self._events.put(None)
            raise StopIteration
        if isinstance(event, BaseException):
            raise event
        self._portal.soon(self._room.release)
        return event

    def cancel(self) -> None:
        self._cancelled = True
        self._portal_task.cancel()

    def join(self) -> None:
        if self._portal.thread is not threading.current_thread():  # as it is in a callback
            self._portal.thread.join()

    async def _converse(self) -> Done:
        async with query(self._prompt, self._options) as turn:
            async for message in turn:
                if isinstance(message, AssistantMessage):
                    await self._report(message)
            result = await turn.wait()
        tokens = result.usage.input_tokens + result.usage.output_tokens
        cost = result.total_cost_usd if result.cost_usd is None else result.cost_usd
        return Done(Response(result.text, result.num_turns, tokens, cost or 0.0))

    async def _report(self, message: AssistantMessage) -> None:
        if not (message.parent_tool_use_id or message.error):
            for block in message.content:
                if isinstance(block, TextBlock):
                    await self._room.acquire()
                    self._events.put(Message(block.text))
