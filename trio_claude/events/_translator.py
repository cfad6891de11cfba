"""A turn's messages to Open Responses events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from .._errors import ClaudeError, ProcessError
from .._protocol.messages.blocks import TextBlock
from .._protocol.messages.conversation import Message
from .._protocol.messages.result import ResultMessage, TurnFailedError, failure_of
from . import _types as t
from ._blocks import BlockReader
from ._output import Output


class Translator:
    """Turns one turn's messages into events, with no I/O and no clock.

    Call `start`, then `feed` for each message. A `ResultMessage` or `fail` gives the one terminal
    event, after which `ended` is true and nothing more comes out. `response` is the latest state.
    """

    def __init__(self, *, id: str = "resp_0", model: str = "claude", created_at: int = 0) -> None:
        self.response = t.Response(id=id, model=model, created_at=created_at)
        self.ended = False
        self._output = Output(id)
        self._output.events.append(t.ResponseCreated(self._output.next_number(), self.response))
        self._blocks = BlockReader(self._output, model)

    def start(self) -> list[t.Event]:
        """Return `response.created`. If this is not called, the first `feed` returns it."""
        return self._output.take_events()

    def feed(self, message: Message) -> list[t.Event]:
        """Return the events that this message gives rise to."""
        if self.ended:
            pass
        elif isinstance(message, ResultMessage):
            self._on_result(message)
        else:
            self._blocks.feed(message)
        return self._output.take_events()

    def fail(self, error: ClaudeError) -> list[t.Event]:
        """End with `response.failed`, because no result will come or the result is a failure."""
        if not self.ended:
            self._fail(error)
        return self._output.take_events()

    def _on_result(self, result: ResultMessage) -> None:
        if result.interrupted or result.deferred:
            self._blocks.close("incomplete")
            details = t.IncompleteDetails("deferred" if result.deferred else "interrupted")
            self._end(t.ResponseIncomplete, result, status="incomplete", incomplete_details=details)
        elif failure := failure_of(result):
            self._fail(failure)
        else:
            self._blocks.close("completed")
            if result.text and not any(type(i) is t.MessageItem for i in self._output.items):
                self._blocks.add_whole(TextBlock(result.text))  # such as structured output
            completed_at = self.response.created_at + int(result.duration_ms / 1000)
            self._end(t.ResponseCompleted, result, status="completed", completed_at=completed_at)

    def _fail(self, error: ClaudeError) -> None:
        result = error.result if isinstance(error, TurnFailedError) else None
        code = (result and result.terminal_reason) or type(error).__name__
        # Events are forwarded to clients, and the lines after the first may be the CLI's stderr.
        cause = t.ResponseError(code, str(error).partition("\n")[0])
        self._blocks.close("incomplete")
        self._end(t.ResponseFailed, result, status="failed", error=cause)

    def _end(self, event: type[t.TerminalEvent], result: ResultMessage | None, **own: Any) -> None:
        if result:
            known = {"session_id": result.session_id, "cost_usd": result.cost_usd}
            own["metadata"] = {key: str(value) for key, value in known.items() if value is not None}
            own["usage"] = _usage(result)
        self.response = msgspec.structs.replace(
            self.response, model=self._blocks.model, output=self._output.items, **own
        )
        self.ended = True
        self._output.events.append(event(self._output.next_number(), self.response))


def translate(messages: Iterable[Message]) -> Iterator[t.Event]:
    """Yield the events of the first turn in `messages`, such as a decoded capture.

    If the messages run out before a result, the last event is `response.failed`.
    """
    translator = Translator()
    yield from translator.start()
    for message in messages:
        yield from translator.feed(message)
        if translator.ended:
            return
    yield from translator.fail(ProcessError("The stream ended before the turn's result."))


def _usage(result: ResultMessage) -> t.ResponseUsage:
    usage = result.usage
    return t.ResponseUsage(
        input_tokens=usage.all_input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.all_input_tokens + usage.output_tokens,
        input_tokens_details={
            "cached_tokens": usage.cache_read_input_tokens,
            "cache_write_tokens": usage.cache_creation_input_tokens,
        },
        output_tokens_details={"reasoning_tokens": usage.thinking_tokens},
    )
