"""A coding agent as an ordinary iterator, for scripts with no event loop.

The turn runs in the portal's thread, and is the same turn as `query` gives.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self, TypeAlias, runtime_checkable

import trio

from ._errors import OptionsError
from ._open import or_default, query
from ._options.options import Options
from ._portal.blocking import Blocking, run_blocking
from ._portal.bridge import Bridge, feed_from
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
        return AgentStream(_Run(prompt.user, _with_system(self._options, prompt.system)))


def _with_system(options: Options, system: str) -> Options:
    options = options.replace(include_partial_messages=False)  # only whole blocks are reported
    if not options.append_system_prompt and len(system.encode(errors="replace")) <= _ARGUMENT_BYTES:
        with suppress(OptionsError):  # raised for text that an argument cannot hold
            flags = {**options.extra_args, "append-system-prompt": system}
            return options.replace(extra_args=flags)
    appended = "\n\n".join(filter(None, (options.append_system_prompt, system)))
    return options.replace(append_system_prompt=appended)


class _Run(Iterator[StreamEvent]):
    """One task in the portal, which has no hold on this, so that dropping it finalises it."""

    def __init__(self, prompt: str, options: Options) -> None:
        sender, messages = trio.open_memory_channel[Message](_UNREAD_EVENTS)
        self._face = Blocking()
        self._task = self._face.task(partial(_converse, prompt, options, sender))
        self._messages = Bridge(self._face, feed_from(lambda: messages, 1))
        self._over = False
        self._task.start()

    def __next__(self) -> StreamEvent:
        try:
            event = None if self._over else run_blocking(self._next())
        except BaseException:
            self.close()
            raise
        if event is None or self._over:
            raise StopIteration
        self._over = isinstance(event, Done)
        return event

    async def _next(self) -> StreamEvent | None:
        async for message in self._messages:
            return message
        await self._face.join(self._task)
        if not self._over:
            self._task.failure.deliver()
        done: Done | None = self._task.value
        return done

    def close(self) -> None:
        self._face.check_process()
        self._over = True
        self._task.cancel()
        if self._face.can_wait():
            run_blocking(self._face.join(self._task))

    def __del__(self) -> None:
        if hasattr(self, "_task"):
            self._task.cancel()  # without waiting: the collector may be running in any thread


async def _converse(prompt: str, options: Options, texts: trio.MemorySendChannel[Message]) -> Done:
    with texts:
        async with query(prompt, options) as turn:
            async for message in turn:
                for text in _texts_in(message):
                    await texts.send(text)
            result = await turn.wait()
    tokens = result.usage.input_tokens + result.usage.output_tokens
    cost = result.total_cost_usd if result.cost_usd is None else result.cost_usd
    return Done(Response(result.text, result.num_turns, tokens, cost or 0.0))


def _texts_in(message: object) -> list[Message]:
    if not isinstance(message, AssistantMessage) or message.parent_tool_use_id or message.error:
        return []
    return [Message(block.text) for block in message.content if isinstance(block, TextBlock)]
