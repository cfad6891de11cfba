"""An answer as UI message chunks. A step is one reply of the model's."""

from __future__ import annotations

from collections.abc import Sequence

from ..._protocol.messages.blocks import TextBlock
from ..._protocol.messages.result import ResultMessage
from ...events._sse import SSE_DONE
from .._answer import Answer, CallPart, Encoder, Part
from ._history import approval_of

_OURS = {"providerExecuted": True, "dynamic": True}  # the client neither runs nor types the tool


def encoder_for(sdk_version: int) -> Encoder:
    if sdk_version not in (6, 7):
        raise ValueError(f"sdk_version must be 6 or 7, not {sdk_version!r}.")
    return _Version6() if sdk_version == 6 else _Version7()


class _Chunks(Encoder):
    cut_off = b'data: {"type":"error","errorText":"The server is stopping."}\n\n' + SSE_DONE

    def __init__(self) -> None:
        super().__init__()
        self._has_started = False
        self._step: list[Part] | None = None

    def start(self, answers: Sequence[Answer]) -> None:
        self._has_started = True
        self.send("start", messageId=answers[-1].id)

    def begin(self, part: Part) -> None:
        if self._step is None or (self._step and self._step[-1].reply_id != part.reply_id):
            self._finish_step()
            self._step = []
            self.send("start-step")
        self._step.append(part)
        if isinstance(part, CallPart):
            self._send_call("tool-input-start", part)
        else:
            self.send(f"{_kind(part)}-start", id=part.id)

    def extend(self, part: Part, piece: str) -> None:
        if isinstance(part, CallPart):
            self.send("tool-input-delta", toolCallId=part.block.id, inputTextDelta=piece)
        else:
            self.send(f"{_kind(part)}-delta", id=part.id, delta=piece)

    def end(self, part: Part) -> None:
        if isinstance(part, CallPart):
            self._send_call("tool-input-available", part, input=part.block.input)
        else:
            self.send(f"{_kind(part)}-end", id=part.id)

    def settle(self, call: CallPart) -> None:
        id = call.block.id
        if call.result is None:
            self.send("tool-approval-request", toolCallId=id, approvalId=id)
        elif call.decision and not call.decision.approved:
            self.send("tool-output-denied", toolCallId=id)
        elif call.result.is_error:
            self.send("tool-output-error", toolCallId=id, errorText=call.result.text, **_OURS)
        else:
            self.send("tool-output-available", toolCallId=id, output=call.result.text, **_OURS)

    def finish(self, result: ResultMessage | None) -> None:
        if result is None or result.interrupted:
            self._end_with("abort")
        else:
            self._end_with("finish", finishReason="tool-calls" if result.deferred else "stop")

    def fail(self, text: str, code: str) -> None:
        self._end_with("error", errorText=text)

    def _end_with(self, type: str, **fields: object) -> None:
        if not self._has_started:
            self.send("start")
        self._finish_step()
        self.send(type, **fields)
        self.frames.append(SSE_DONE)

    def _finish_step(self) -> None:
        if self._step is not None:
            self.send("finish-step")

    def _send_call(self, type: str, call: CallPart, **more: object) -> None:
        self.send(type, toolCallId=call.block.id, toolName=call.block.name, **more, **_OURS)

    def _strike(self, part: Part) -> None:
        """For a withdrawn part that has to stay on screen."""
        if isinstance(part, CallPart):
            text = "This call was withdrawn."
            self.send("tool-output-error", toolCallId=part.block.id, errorText=text, **_OURS)
        elif not part.is_done:
            marked = {"trioClaude": {"withdrawn": True}}
            self.send(f"{_kind(part)}-end", id=part.id, providerMetadata=marked)


class _Version7(_Chunks):
    def end(self, part: Part) -> None:
        super().end(part)
        if isinstance(part, CallPart) and part.decision:  # for a client that rejoins
            id = part.block.id
            self.send("tool-approval-request", toolCallId=id, approvalId=id)
            self.send("tool-approval-response", approvalId=id, **approval_of(part.decision))

    def withdraw(self, part: Part) -> None:
        if not self._step or part not in self._step:
            return self._strike(part)
        kept, self._step = [each for each in self._step if each is not part], []
        self.send("reset-step")
        for each in kept:
            self.begin(each)
            self.extend(each, each.text)
            if each.is_done:
                self.end(each)
            if isinstance(each, CallPart) and each.result:
                self.settle(each)


class _Version6(_Chunks):
    """It cannot take text back. So a retry that repeats a cut-off text goes on where that ended."""

    _broken: Part | None = None  # which the client still has open
    _unrepeated = ""

    def withdraw(self, part: Part) -> None:
        if self._broken is None and not (part.is_done or isinstance(part, CallPart)):
            self._broken = part
        elif part.is_done or self._broken is None:
            self._strike(part)

    def begin(self, part: Part) -> None:
        if self._broken and self._broken.kind is part.kind:
            self._unrepeated = self._broken.text
        else:
            self._give_up()
            super().begin(part)

    def extend(self, part: Part, piece: str) -> None:
        if self._broken is None:
            super().extend(part, piece)
        elif piece.startswith(self._unrepeated):
            assert self._step
            self._step[-1], part.id, self._broken = part, self._broken.id, None
            if rest := piece.removeprefix(self._unrepeated):
                super().extend(part, rest)
        elif self._unrepeated.startswith(piece):
            self._unrepeated = self._unrepeated.removeprefix(piece)
        else:
            self._give_up(part)

    def end(self, part: Part) -> None:
        self._give_up(part)
        super().end(part)

    def _end_with(self, type: str, **fields: object) -> None:
        self._give_up()
        super()._end_with(type, **fields)

    def _give_up(self, held: Part | None = None) -> None:
        if broken := self._broken:
            self._broken = None
            self._strike(broken)
            if held:
                super().begin(held)
                super().extend(held, held.text)


def _kind(part: Part) -> str:
    return "text" if part.kind is TextBlock else "reasoning"
