"""What the frames before a result say about it, which the result itself leaves out."""

from __future__ import annotations

from msgspec.structs import force_setattr

from ..messages.blocks import TextBlock
from ..messages.conversation import AssistantMessage, UserMessage
from ..messages.envelope import Findings
from ..messages.result import ResultMessage
from ..messages.system import SystemMessage

# In the notices with which the CLI has the model go on, after the token cap or a broken stream.
_GO_ON = "Resume directly"


class ResultTracker:
    def __init__(self, total_cost_usd: float | None) -> None:
        self.total_cost_usd = total_cost_usd
        self._earlier: list[AssistantMessage] = []  # the replies that the latest one continues
        self._latest: list[AssistantMessage] = []
        self._compact_error: str | None = None

    def assistant(self, message: AssistantMessage) -> None:
        if message.parent_tool_use_id is None:
            if message.supersedes:
                self.retract(message.supersedes)
            reply = message.message_id
            if reply and self._latest and self._latest[0].message_id == reply:
                self._latest.append(message)
            else:
                self._latest = [message]

    def user(self, message: UserMessage, line: bytes) -> None:
        if message.parent_tool_use_id is None:
            first = message.content[0] if message.content else None
            goes_on = type(first) is TextBlock and _GO_ON in first.text and b"isSynthetic" in line
            self._earlier, self._latest = [*self._earlier, *self._latest] if goes_on else [], []

    def retract(self, uuids: list[str]) -> None:
        for messages in (self._earlier, self._latest):
            messages[:] = [message for message in messages if message.uuid not in uuids]

    def status(self, message: SystemMessage) -> None:
        if b'"compact_result"' in message.raw and message.data.get("compact_result") == "failed":
            self._compact_error = str(message.data.get("compact_error") or "Compaction failed.")

    def result(self, result: ResultMessage) -> None:
        findings = Findings(self.total_cost_usd, self._answer(result), self._command_error(result))
        force_setattr(result, "_findings", findings)
        if result.total_cost_usd is not None:
            self.total_cost_usd = result.total_cost_usd
        self._earlier, self._latest, self._compact_error = [], [], None

    def _answer(self, result: ResultMessage) -> str | None:
        """The CLI reports only the last block of the last reply."""
        if result.is_error or result.structured_output is not None:
            return None
        text = "".join(part.text for part in (*self._earlier, *self._latest) if not part.error)
        completes = text.endswith(result.result) if result.result else self._earlier
        return text if completes else None

    def _command_error(self, result: ResultMessage) -> str | None:
        if result.local_command is None:
            return None
        for message in self._latest:
            if str(message.data.get("local_command_source")).startswith("<local-command-stderr>"):
                return message.text
        return self._compact_error
