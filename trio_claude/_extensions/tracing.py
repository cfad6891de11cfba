"""`Options.tracing`: makes OpenTelemetry spans, by the GenAI conventions."""

from __future__ import annotations

import json
import os
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from .._callbacks.tools import read_only_tools
from .._options.options import Options
from .._process.launch import Launch
from .._protocol.control.frames import ControlRequest
from .._protocol.decoding.lines import Frame
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.envelope import Envelope
from .._protocol.messages.result import ResultMessage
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


class Tracing(Extension):
    def __init__(self, options: Options) -> None:
        provider = None if options.tracing is True else options.tracing
        self._tracer = trace.get_tracer("trio_claude", tracer_provider=provider)
        self._options = options
        self._with_content = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only")
        self._cli_traces = False
        self._tracker = ToolTracker(read_only_tools(options.python_tools))
        self._turns: dict[Prompt, Span] = {}
        self._tools: dict[str, Span] = {}
        self._subagents: dict[str, Span] = {}  # by the id of their call

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Launch]:
        self._cli_traces = bool(launch.env.get("CLAUDE_CODE_ENABLE_TELEMETRY"))
        return nullcontext(launch)

    async def before_turn(self, prompt: Prompt) -> None:
        if prompt.quiet:
            return
        span = self._turns[prompt] = self._agent_span(self._options.agent, None)
        _set(span, {"request.model": self._options.model})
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
            if isinstance(frame, InitMessage):
                for span in self._turns.values():
                    _set(span, {"request.model": frame.model, "conversation.id": frame.session_id})
            if isinstance(frame, AssistantMessage) and not frame.error:
                _set(self._owner(frame.parent_tool_use_id), {"response.model": frame.model})
            if isinstance(frame, Envelope):
                self._record(self._tracker.feed(frame))

    def on_callback(self, request: ControlRequest) -> None:
        span = self._owner(None)
        match request.request:
            case {"message": {"params": {"_meta": {"claudecode/toolUseId": str(id)}}}}:
                self._record(self._tracker.start(id))
                span = self._tools.get(id, span)
        if span:
            context.attach(trace.set_span_in_context(span))  # the context is the callback's alone

    def on_turn_end(self, prompt: Prompt) -> None:
        if (span := self._turns.pop(prompt, None)) is None:
            return
        if not self._turns:
            self._record(self._tracker.close())
        if prompt.result:
            self._describe(span, prompt.result)
        if failure := prompt.error_for_result() or prompt.failure():
            _fail(span, type(failure).__name__)
        elif prompt.result is None:
            _fail(span, "session_ended")
        span.end()

    def _describe(self, span: Span, result: ResultMessage) -> None:
        ending = "interrupted" if result.interrupted else result.stop_reason
        known = {
            "conversation.id": result.session_id,
            "usage.input_tokens": result.usage.all_input_tokens,
            "usage.output_tokens": result.usage.output_tokens,
            "usage.cache_read.input_tokens": result.usage.cache_read_input_tokens,
            "usage.cache_creation.input_tokens": result.usage.cache_creation_input_tokens,
            "usage.cost": result.cost_usd,
            "response.finish_reasons": ending and [ending],
            "output.messages": _messages("assistant", result.text) if self._with_content else None,
        }
        _set(span, known)

    def _owner(self, subagent: str | None) -> Span | None:
        return self._subagents.get(subagent or "") or next(iter(self._turns.values()), None)

    def _agent_span(self, name: str | None, parent: Span | None) -> Span:
        return self._start("invoke_agent", name, parent, {"agent.name": name})

    def _start(
        self, operation: str, name: str | None, parent: Span | None, more: dict[str, Any]
    ) -> Span:
        within = trace.set_span_in_context(parent) if parent else None
        span = self._tracer.start_span(f"{operation} {name or ''}".strip(), within)
        _set(span, {"operation.name": operation, "provider.name": "anthropic", **more})
        return span

    def _record(self, items: list[Activity]) -> None:
        for item in items:
            if isinstance(item, ToolStarted):
                self._start_tool(item)
            elif item.id in self._tools:
                self._end_tool(item)

    def _start_tool(self, call: ToolStarted) -> None:
        if (owner := self._owner(call.subagent)) is None:  # background work, in nobody's trace
            return
        about = {"tool.name": call.name, "tool.call.id": call.id}
        if self._with_content:
            about["tool.call.arguments"] = json.dumps(call.input)
        span = self._tools[call.id] = self._start("execute_tool", call.name, owner, about)
        if call.name in ("Agent", "Task"):
            kind = str(call.input.get("subagent_type", "general-purpose"))
            self._subagents[call.id] = self._agent_span(kind, span)

    def _end_tool(self, call: ToolFinished) -> None:
        for span in filter(None, (self._subagents.pop(call.id, None), self._tools.pop(call.id))):
            if call.error is not None:
                _fail(span, "tool_error")
            if self._with_content:
                _set(span, {"tool.call.result": call.output or call.error})
            span.end()


def _set(span: Span | None, known: dict[str, Any]) -> None:
    if span and span.is_recording():
        span.set_attributes({f"gen_ai.{k}": v for k, v in known.items() if v is not None})


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _messages(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
