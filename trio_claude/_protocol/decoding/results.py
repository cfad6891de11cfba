"""What the frames before a result say about it, which the result itself leaves out."""

from __future__ import annotations

from msgspec.structs import force_setattr

from ..messages.blocks import TextBlock
from ..messages.conversation import AssistantMessage, ConversationResetMessage, UserMessage
from ..messages.envelope import Envelope, Findings
from ..messages.result import ResultMessage
from ..messages.system import ModelFallbackMessage, StatusMessage

# In the notices with which the CLI has the model go on, after the token cap or a broken stream.
_GO_ON = "Resume directly"
_SPOKEN = (AssistantMessage, UserMessage)


class ResultTracker:
    """User and assistant messages are only gathered in `spoken`, since few of them matter."""

    def __init__(self, total_cost_usd: float | None) -> None:
        self.spoken: list[AssistantMessage | UserMessage] = []
        self._total_cost_usd = total_cost_usd
        self._earlier: list[AssistantMessage] = []  # the replies that the latest one continues
        self._latest: list[AssistantMessage] = []
        self._compact_error: str | None = None

    def catch_up(self) -> None:
        """Keep what can still be part of the answer: all since the model was last told anything."""
        recent = []
        for message in reversed(self.spoken):
            if message.parent_tool_use_id is None:
                if type(message) is UserMessage and not _goes_on(message):
                    self._earlier, self._latest = [], []
                    break
                recent.append(message)
        self.spoken.clear()
        for message in reversed(recent):
            if isinstance(message, UserMessage):
                self._earlier, self._latest = [*self._earlier, *self._latest], []
                continue
            if message.supersedes:
                self._retract(message.supersedes)
            reply = message.message_id
            if reply and self._latest and self._latest[0].message_id == reply:
                self._latest.append(message)
            else:
                self._latest = [message]

    def note(self, message: Envelope) -> None:
        if isinstance(message, _SPOKEN):
            self.spoken.append(message)
        elif type(message) is ResultMessage:
            self.catch_up()
            self._complete(message)
        elif type(message) is ModelFallbackMessage:
            self.catch_up()
            self._retract(message.retracted_message_uuids)
        elif type(message) is ConversationResetMessage:
            self._total_cost_usd = 0.0
        elif type(message) is StatusMessage and b'"compact_result"' in message.raw:
            status = message.data
            if status.get("compact_result") == "failed":
                self._compact_error = str(status.get("compact_error") or "Compaction failed.")

    def _retract(self, uuids: list[str]) -> None:
        for messages in (self._earlier, self._latest):
            messages[:] = [message for message in messages if message.uuid not in uuids]

    def _complete(self, result: ResultMessage) -> None:
        findings = Findings(self._total_cost_usd, self._answer(result), self._command_error(result))
        force_setattr(result, "_findings", findings)
        if result.total_cost_usd is not None:
            self._total_cost_usd = result.total_cost_usd
        self._earlier, self._latest, self._compact_error = [], [], None

    def _answer(self, result: ResultMessage) -> str | None:
        """The CLI reports only the last block of the last reply."""
        if result.is_error or result.structured_output is not None:
            return None
        text = "".join([part.text for part in self._earlier + self._latest if not part.error])
        completes = text.endswith(result.result) if result.result else self._earlier
        return text if completes else None

    def _command_error(self, result: ResultMessage) -> str | None:
        if result.local_command is None:
            return None
        for message in self._latest:
            if str(message.data.get("local_command_source")).startswith("<local-command-stderr>"):
                return message.text
        return self._compact_error


def _goes_on(message: UserMessage) -> bool:
    first = message.content[0] if message.content else None
    return type(first) is TextBlock and _GO_ON in first.text and b"isSynthetic" in message.raw
