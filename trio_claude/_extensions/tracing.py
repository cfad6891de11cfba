"""`Options.tracing`: makes OpenTelemetry spans, by the GenAI conventions."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from .._callbacks.tools import read_only_tools
from .._options.conflicts import has_history
from .._options.options import Options
from .._process.launch import Launch
from .._protocol.control.frames import ControlRequest
from .._protocol.decoding.lines import Frame
from .._protocol.messages.conversation import (
    AssistantMessage,
    ConversationResetMessage,
    UserMessage,
)
from .._protocol.messages.envelope import Envelope
from .._protocol.messages.result import ModelUsage, ResultMessage
from .._protocol.messages.stream import Usage
from .._protocol.messages.system import InitMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension
from ..events._activity import Activity, ToolFinished, ToolStarted, ToolTracker

try:
    from opentelemetry import context, trace
    from opentelemetry.trace import Span
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'Tracing needs opentelemetry-api. Run `pip install "trio-claude[otel]"`.'
    ) from error

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ON_SPANS = ("true", "span_only", "span_and_event")


class Tracing(Extension):
    def __init__(self, options: Options) -> None:
        provider = None if options.tracing is True else options.tracing
        self._tracer = trace.get_tracer("trio_claude", tracer_provider=provider)
        self._options = options
        self._with_content = os.environ.get(_CAPTURE, "").strip().lower() in _ON_SPANS
        self._cli_traces = False
        self._tracker = ToolTracker(read_only_tools(options.python_tools))
        self._conversation: str | None = None
        self._all_tokens: Counter[str] | None = None if has_history(options) else Counter()
        self._tokens: dict[str | None, dict[str, int]] = {}  # by the uuid of their result
        self._turns: dict[Prompt, Span] = {}
        self._tools: dict[str, Span] = {}
        self._subagents: dict[str, Span] = {}  # by the id of their call

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Launch]:
        self._cli_traces = bool(launch.env.get("CLAUDE_CODE_ENABLE_TELEMETRY"))
        return nullcontext(launch)

    async def before_turn(self, prompt: Prompt) -> None:
        if prompt.quiet:
            return
        options = self._options
        asked = {
            "request.model": options.model,
            "output.type": None if options.output_type is None else "json",
        }
        span = self._turns[prompt] = self._agent_span(options.agent, None, asked)
        if self._with_content and prompt.content:
            sent: Any = prompt.content
            _set(span, {"input.messages": _messages("user", UserMessage(sent).text)})
        ids = span.get_span_context()
        if self._cli_traces and ids.is_valid and len(self._turns) == 1:
            # In the environment it would parent every turn of the process.
            parent = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
            self.session.set_env({"TRACEPARENT": parent})

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames:
            if isinstance(frame, ResultMessage):
                self._count(frame)
            if isinstance(frame, ConversationResetMessage):
                self._all_tokens = Counter()
            if isinstance(frame, InitMessage):
                self._conversation = frame.session_id
                for span in self._turns.values():
                    _set(span, {"request.model": frame.model, "conversation.id": frame.session_id})
            if isinstance(frame, AssistantMessage) and not frame.error:
                _set(self._owner(frame.parent_tool_use_id), {"response.model": frame.model})
            if isinstance(frame, Envelope) and (items := self._tracker.feed(frame)):
                defers = isinstance(frame, ResultMessage) and frame.deferred is not None
                interrupts = any(prompt.interrupt_expected for prompt in self._turns)
                self._record(items, stopped=defers or interrupts)

    def on_callback(self, request: ControlRequest) -> None:
        span = self._owner(None)
        match request.request:
            case {"message": {"params": {"_meta": {"claudecode/toolUseId": str(id)}}}}:
                self._record(self._tracker.start(id))
                span = self._tools.get(id, span)
            case {"input": {"hook_event_name": "PreToolUse", "tool_use_id": str(id)}}:
                for call in (p.call for p in self._turns if p.call and p.call.id == id):
                    self._record(self._tracker.go_on(call))
        if span:
            context.attach(trace.set_span_in_context(span))  # the context is the callback's alone

    def on_turn_end(self, prompt: Prompt) -> None:
        if (span := self._turns.pop(prompt, None)) is None:
            return
        if prompt.result:
            self._describe(span, prompt.result)
        if not self._turns:
            self._record(self._tracker.close())
            self._tokens.clear()
        if failure := prompt.error_for_result() or prompt.failure():
            _fail(span, type(failure).__name__)
        elif prompt.result is None:
            _fail(span, "session_ended")
        span.end()

    def _count(self, result: ResultMessage) -> None:
        """`result.usage` leaves out subagents, and older CLIs give only running totals of all."""
        before, self._all_tokens = self._all_tokens, _tokens(result.model_usage.values())
        if result.model_usage_since_last_result:
            self._tokens[result.uuid] = _tokens(result.model_usage_since_last_result.values())
        elif before is not None and result.model_usage:
            self._tokens[result.uuid] = {k: n - before[k] for k, n in self._all_tokens.items()}

    def _describe(self, span: Span, result: ResultMessage) -> None:
        ending = "interrupted" if result.interrupted else result.stop_reason
        known: dict[str, Any] = {
            "conversation.id": result.session_id,
            **(self._tokens.get(result.uuid) or _tokens([result.usage])),
            "usage.cost": result.cost_usd,
            "response.finish_reasons": ending and [ending],
        }
        if self._with_content:
            known["output.messages"] = _answer(result.text, ending)
        _set(span, known)

    def _owner(self, subagent: str | None) -> Span | None:
        return self._subagents.get(subagent or "") or next(iter(self._turns.values()), None)

    def _agent_span(self, name: str | None, parent: Span | None, more: dict[str, Any]) -> Span:
        return self._start("invoke_agent", name, parent, {"agent.name": name, **more})

    def _start(
        self, operation: str, name: str | None, parent: Span | None, more: dict[str, Any]
    ) -> Span:
        within = trace.set_span_in_context(parent) if parent else None
        known = {"operation.name": operation, "provider.name": "anthropic", **more}
        # Given at the start, where a sampler sees them.
        attributes = _attributes({"conversation.id": self._conversation, **known})
        return self._tracer.start_span(
            f"{operation} {name or ''}".strip(), within, attributes=attributes
        )

    def _record(self, items: list[Activity], *, stopped: bool = False) -> None:
        """A call that was `stopped` on purpose has not failed."""
        for item in items:
            if isinstance(item, ToolStarted):
                self._start_tool(item)
            elif item.id in self._tools:
                self._end_tool(item, stopped)

    def _start_tool(self, call: ToolStarted) -> None:
        if (owner := self._owner(call.subagent)) is None:  # background work, in nobody's trace
            return
        about = {"tool.name": call.name, "tool.call.id": call.id, "tool.type": "function"}
        if self._with_content:
            about["tool.call.arguments"] = json.dumps(call.input)
        span = self._tools[call.id] = self._start("execute_tool", call.name, owner, about)
        if call.name in ("Agent", "Task"):
            kind = str(call.input.get("subagent_type", "general-purpose"))
            task = _messages("user", str(call.input.get("prompt", "")))
            told = {"input.messages": task} if self._with_content else {}
            self._subagents[call.id] = self._agent_span(kind, span, told)

    def _end_tool(self, call: ToolFinished, stopped: bool) -> None:
        subagent, tool = self._subagents.pop(call.id, None), self._tools.pop(call.id)
        if self._with_content:
            _set(tool, {"tool.call.result": call.output or call.error})
            _set(subagent, {"output.messages": call.output and _answer(call.output, "end_turn")})
        for span in filter(None, (subagent, tool)):
            if call.error is not None and not stopped:
                _fail(span, "tool_error")
            span.end()


def _set(span: Span | None, known: dict[str, Any]) -> None:
    if span and span.is_recording():
        span.set_attributes(_attributes(known))


def _attributes(known: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in known.items() if value is not None}


def _tokens(usages: Iterable[Usage | ModelUsage]) -> Counter[str]:
    total: Counter[str] = Counter()
    for usage in usages:
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        counts = {
            "usage.input_tokens": usage.input_tokens + read + written,
            "usage.output_tokens": usage.output_tokens,
            "usage.reasoning.output_tokens": usage.thinking_tokens,
            "usage.cache_read.input_tokens": read,
            "usage.cache_write.input_tokens": written,
            "usage.cache_creation.input_tokens": written,  # its earlier name, which many still read
        }
        total.update(counts)
    return total


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _messages(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])


def _answer(text: str, ending: str | None) -> str:
    return _messages("assistant", text, finish_reason=ending or "error")
