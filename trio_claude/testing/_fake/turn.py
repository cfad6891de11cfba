"""One turn of the fake CLI: the script's replies as frames, then the result."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

import trio

from ..._protocol.values.encoding import to_json
from .._api import INPUT_TOKENS, OUTPUT_TOKENS, ApiReply, Json
from .._script import Disconnect, HttpError, Step, refusal_in
from .faults import RecordedTurn
from .tools import DEFERRED, Stopped, Tools
from .wire import Wire

MODEL = "claude-fake"
COST_PER_REPLY = 0.001


class Stage(Protocol):
    """What lasts from turn to turn: the part of the engine that a turn uses."""

    argv: Sequence[str]
    wire: Wire
    tools: Tools
    replies: deque[list[Step]]
    queued: deque[Json]
    flags: dict[str, str]
    max_retries: int
    resumed_cost_usd: float
    total_cost_usd: float
    was_cut_short: bool

    def mark(self, id: str | None = None) -> None: ...
    def next_reply(self) -> list[Step]: ...
    def lifecycle(self, prompt: Json, state: str) -> None: ...
    async def perform(self, step: Step) -> None: ...
    async def exit(self, code: int, stderr: str = "") -> NoReturn: ...


class FakeTurn:
    """With `deferred`, it has no prompt, and goes on with that call."""

    def __init__(self, engine: Stage, deferred: Json | None = None) -> None:
        self.scope = trio.CancelScope()
        self._engine = engine
        self._wire = engine.wire
        self._prompts: list[Json] = []
        self._replies = 0
        self._streaming: ApiReply | None = None
        self._call = deferred  # the latest tool call

    @property
    def cost_usd(self) -> float:
        """Of the replies that are complete."""
        return (self._replies - bool(self._streaming)) * COST_PER_REPLY

    async def run(self) -> None:
        waiting, self._wire.history.deferred = self._wire.history.deferred, None
        if self._call and not self._engine.tools.is_available(self._call["name"]):
            self._defer("tool_deferred_unavailable", is_error=True)
            return
        if not self._call:
            self._take_prompts()
            if waiting and all(prompt.get("shouldQuery") is False for prompt in self._prompts):
                self._wire.history.deferred = waiting
                self._finish(result="", num_turns=0)
                return
            if waiting:
                self._engine.tools.drop(waiting)
            self._engine.tools.begin_turn(self._prompts[0].get("uuid"))
        script = self._engine.replies
        if script and script[0] and isinstance(recorded := script[0][0], RecordedTurn):
            await self._replay(recorded)
            return
        if self._prompts:
            self._wire.emit("system", subtype="init", model=MODEL)
        if self._prompt == "/clear" and "client_composed" not in self._prompts[-1]:
            self._wire.emit("conversation_reset")
            self._wire.history.clear()
            self._engine.total_cost_usd = self._engine.resumed_cost_usd = 0.0
            self._finish(result="", local_command="clear", num_turns=0)
            return
        try:
            with self.scope:
                self._finish(**await self._converse())
                return
            reason = "aborted_streaming" if self._streaming else "aborted_tools"
        except Stopped as stop:
            reason = stop.args[0]
        if reason == DEFERRED:
            self._defer(reason)
            return
        if reason == "hook_stopped":
            self._finish(result="", terminal_reason=reason)
            return
        self._engine.was_cut_short = True
        self._break_off(keep_text=True)
        self._wire.emit("user", message={"content": "[Request interrupted by user]"})
        self._finish(subtype="error_during_execution", is_error=True, terminal_reason=reason)

    def _defer(self, reason: str, **more: Any) -> None:
        self._wire.defer(self._call or {})
        self._finish(result="", terminal_reason=reason, deferred_tool_use=self._call, **more)

    def _take_prompts(self) -> None:
        """Prompts that are waiting merge into one turn, or fold into it after a tool call."""
        while self._engine.queued:
            self._prompts.append(prompt := self._engine.queued.popleft())
            self._engine.lifecycle(prompt, "started")
            self._wire.mirror("user", prompt["message"], prompt.get("uuid"))

    @property
    def _prompt(self) -> str:
        content = self._prompts[-1]["message"]["content"] if self._prompts else ""
        return content if isinstance(content, str) else content[-1].get("text", "")

    async def _converse(self) -> Json:
        """Play replies until one calls no tool. Returns the result's own fields."""
        tools = self._engine.tools
        if self._call:
            await tools.run(self._call)
            self._wire.emit("system", subtype="init", model=MODEL)
        else:
            for answer in await tools.hooks("UserPromptSubmit", prompt=self._prompt):
                if answer.get("decision") == "block":
                    return {"result": f"Blocked by hook: {answer.get('reason')}", "num_turns": 0}
        attempts = itertools.count(1)
        while not self._is_over_budget():
            steps = self._engine.next_reply()
            reply = ApiReply(steps, MODEL, self._prompt, tools.handshake.get("jsonSchema"))
            if failure := refusal_in(steps) or await self._stream(reply):
                if (fields := self._retry_or_fail(failure, next(attempts))) is not None:
                    return fields
                continue
            calls = [block for block in reply.blocks if block["type"] == "tool_use"]
            if self._is_over_budget():
                break
            for call in calls:
                self._call = call
                await tools.run(call)
                if call["name"] == "StructuredOutput":
                    text = to_json(call["input"]).decode()
                    return {"result": text, "structured_output": call["input"]}
            if reply.capped:
                notice = {"content": "Output token limit hit. Resume directly."}
                self._wire.emit("user", message=notice, isSynthetic=True)
            if calls or reply.capped:
                self._take_prompts()
                continue
            answers = await tools.hooks("Stop", stop_hook_active=False)
            if not any(answer.get("decision") == "block" for answer in answers):
                return {"result": reply.blocks[-1].get("text", "") if reply.blocks else ""}
        spent = {"terminal_reason": "budget_exhausted", "errors": ["Reached maximum budget"]}
        return {"subtype": "error_max_budget_usd", "is_error": True, **spent}

    def _is_over_budget(self) -> bool:
        cap = float(self._engine.flags.get("--max-budget-usd", "inf"))
        return self._engine.total_cost_usd + self.cost_usd >= cap

    async def _stream(self, reply: ApiReply) -> Step | None:
        """Returns the step that broke the stream, if one did."""
        self._streaming = reply
        self._replies += 1
        for part in reply:
            if isinstance(part, dict):
                if part["type"] == "content_block_stop":
                    self._wire.emit(
                        "assistant", message=reply.head | {"content": reply.blocks[-1:]}
                    )
                self._stream_event(part)
            elif isinstance(part, HttpError | Disconnect):
                self._break_off(keep_text=False)
                return part
            else:
                await self._engine.perform(part)
        self._streaming = None
        return None

    def _break_off(self, *, keep_text: bool) -> None:
        reply, self._streaming = self._streaming, None
        if reply is None:
            return
        kept = max(len(reply.blocks) - 1, 0)
        if reply.blocks:
            if keep_text and reply.blocks[-1]["type"] == "text":
                message = reply.head | {"content": reply.blocks[-1:]}
                self._wire.emit("assistant", message=message, aborted=True)
                kept += 1
            self._stream_event({"type": "content_block_stop", "index": len(reply.blocks) - 1})
        self._stream_event({"type": "message_stop"}, abandoned_blocks={"from_block_index": kept})

    def _retry_or_fail(self, failure: Step, attempt: int) -> Json | None:
        status = failure.status if isinstance(failure, HttpError) else None
        transient = not isinstance(failure, HttpError) or failure._is_transient()
        if transient and attempt <= self._engine.max_retries:
            retry = {
                "attempt": attempt,
                "max_retries": self._engine.max_retries,
                "error_status": status,
            }
            self._wire.emit("system", subtype="api_retry", **retry)
            return None
        text = f"API Error: {status} {getattr(failure, 'message', 'Connection lost')}"
        message = {"model": "<synthetic>", "content": [{"type": "text", "text": text}]}
        self._wire.emit("assistant", message=message, error="unknown")
        fields = {"is_error": True, "terminal_reason": "api_error", "api_error_status": status}
        return {"result": text, **fields}

    def _stream_event(self, event: Json, **fields: Any) -> None:
        if "--include-partial-messages" in self._engine.argv:
            self._wire.emit("stream_event", event=event, **fields)

    def _finish(self, **own: Any) -> None:
        cost = self._replies * COST_PER_REPLY
        self._engine.total_cost_usd += cost
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        self._conclude(
            {
                "subtype": "success",
                "is_error": False,
                "terminal_reason": "completed",
                "num_turns": max(self._replies, 1),
                "usage": {key: tokens * self._replies for key, tokens in usage.items()},
                "total_cost_usd": self._engine.resumed_cost_usd + self._engine.total_cost_usd,
                "model_usage_since_last_result": {MODEL: {"costUSD": cost}},
                **own,
            }
        )

    def _conclude(self, result: Json) -> None:
        self._engine.mark()
        prompt_ids = [prompt.get("uuid") for prompt in self._prompts]
        self._wire.emit("result", **{**result, "user_message_uuids": [*filter(None, prompt_ids)]})
        for prompt in self._prompts:
            self._engine.lifecycle(prompt, "cancelled" if result.get("is_error") else "completed")

    async def _replay(self, recorded: RecordedTurn) -> None:
        history, result = self._wire.history, dict(recorded.result or {})
        self._engine.replies.popleft()
        if history.bookmark:  # so that a second fork of it gets the recording's next session
            self._engine.mark(history.bookmark.id)
        if self._wire.mirrors:
            result.pop("session_id", None)
        else:
            history.id = recorded.session_id or history.id
        self._engine.mark()
        for line in recorded.before:
            self._wire.replay(line)
            await self._wire.drain()
        if recorded.result is None:
            await self._engine.exit(0)
        self._conclude(result)
        for line in recorded.after:
            self._wire.replay(line)
