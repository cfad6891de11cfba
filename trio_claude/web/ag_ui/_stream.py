"""An answer as the events of one AG-UI run."""

from __future__ import annotations

from collections.abc import Sequence

from ..._protocol.messages.blocks import TextBlock, ThinkingBlock
from ..._protocol.messages.result import ResultMessage
from ...chats._past import PASSED_OVER
from .._answer import Answer, CallPart, Encoder, Json, Part
from ._history import ag_ui_messages, arguments_of, result_of

_PAYLOAD = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class RunEvents(Encoder):
    needs_history = True  # as only a snapshot of the whole thread takes text back
    cut_off = b'data: {"type":"RUN_ERROR","message":"The server is stopping."}\n\n'

    def __init__(self, thread_id: str, run_id: str) -> None:
        super().__init__()
        self._run = {"threadId": thread_id, "runId": run_id}
        self._answers: Sequence[Answer] = ()
        self.send("RUN_STARTED", **self._run)

    def start(self, answers: Sequence[Answer]) -> None:
        self._answers = answers
        if len(answers) > 1 and not answers[-1].parts:
            for call in answers[-2].calls.values():
                if call.decision and call.decision.reason == PASSED_OVER:  # by this prompt
                    self.settle(call)

    def begin(self, part: Part) -> None:
        if isinstance(part, CallPart):
            about = {"toolCallId": part.block.id, "toolCallName": part.block.name}
            self.send("TOOL_CALL_START", **about, parentMessageId=part.id)
        elif part.kind is TextBlock:
            self.send("TEXT_MESSAGE_START", messageId=part.id, role="assistant")
        else:
            self.send("REASONING_START", messageId=part.id)
            self.send("REASONING_MESSAGE_START", messageId=part.id, role="reasoning")

    def extend(self, part: Part, piece: str) -> None:
        if part.kind is TextBlock:
            self.send("TEXT_MESSAGE_CONTENT", messageId=part.id, delta=piece)
        elif part.kind is ThinkingBlock:
            self.send("REASONING_MESSAGE_CONTENT", messageId=part.id, delta=piece)

    def end(self, part: Part) -> None:
        if isinstance(part, CallPart):
            # Whole, since the input that runs and is stored may not be the one that was streamed.
            self.send("TOOL_CALL_ARGS", toolCallId=part.block.id, delta=arguments_of(part))
            self.send("TOOL_CALL_END", toolCallId=part.block.id)
        elif part.kind is TextBlock:
            self.send("TEXT_MESSAGE_END", messageId=part.id)
        else:
            self.send("REASONING_MESSAGE_END", messageId=part.id)
            self.send("REASONING_END", messageId=part.id)

    def settle(self, call: CallPart) -> None:
        if call.result:
            self.send("TOOL_CALL_RESULT", messageId=f"{call.id}-result", **result_of(call.result))

    def withdraw(self, part: Part) -> None:
        if not part.is_done:
            self.end(part)
        messages = ag_ui_messages(self._answers)
        if part.kind is ThinkingBlock and all(each["role"] != "reasoning" for each in messages):
            # A client keeps its reasoning unless the snapshot has some.
            messages.append({"id": part.id, "role": "reasoning", "content": ""})
        self.send("MESSAGES_SNAPSHOT", messages=messages)

    def finish(self, result: ResultMessage | None) -> None:
        outcome: Json = {"type": "success"}
        if result is None or result.interrupted:
            outcome = {"type": "cancelled"}
        elif call := result.deferred:
            about = {"id": call.id, "reason": "tool_call", "toolCallId": call.id}
            asking = {"message": f"Allow {call.name}?", "responseSchema": _PAYLOAD}
            outcome = {"type": "interrupt", "interrupts": [about | asking]}
        self.send("RUN_FINISHED", **self._run, outcome=outcome)

    def fail(self, text: str, code: str) -> None:
        self.send("RUN_ERROR", message=text, code=code)
