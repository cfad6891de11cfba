"""What a chat's transcript says, and how it must change before the next turn. There is no I/O.

Chats add two kinds of entry, which the CLI passes over: a prompt's id, and a person's decision.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import force_setattr, replace

from .._extensions.once import MAY_HAVE_RUN, has_started
from .._protocol.callbacks.permissions import Allow, Deny
from .._protocol.messages.blocks import ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.envelope import Stored
from .._protocol.values.encoding import to_json
from ..conversations._branching import beginning, leaf_entry, line_of, turn_closer
from ..conversations._deferred import deferred_call
from ..conversations._files import entries_of, entry_line
from ..conversations._transcript import Transcript

PASSED_OVER = "The user sent a new message and did not approve this call, so it did not run."

_NAME, _DECISION = "trio-claude-prompt", "trio-claude-decision"
_NOT_OF_A_TURN = ("cost-state", "custom-title", "tag")  # of each, the last one counts


class _Name(msgspec.Struct):
    prompt: str
    id: str


class Decision(msgspec.Struct, frozen=True):
    call: str
    approved: bool
    reason: str | None = None

    @classmethod
    def of(cls, call: str, verdict: Allow | Deny) -> Decision:
        return cls(call, False, verdict.message) if isinstance(verdict, Deny) else cls(call, True)

    def entry(self) -> bytes:
        return to_json({"type": _DECISION, "version": 1, **msgspec.structs.asdict(self)}) + b"\n"


def name_entry(prompt_uuid: str, id: str) -> bytes:
    return to_json({"type": _NAME, "version": 1, "prompt": prompt_uuid, "id": id}) + b"\n"


class Change(NamedTuple):
    """To a transcript: keep so many bytes, and add these."""

    keep: int
    more: bytes = b""

    def applied_to(self, data: bytes) -> bytes:
        return data[: self.keep] + self.more


class Past:
    def __init__(self, conversation: str, data: bytes) -> None:
        self.data = data
        self._conversation = conversation
        self._transcript = Transcript(io.BytesIO(data))
        self.messages: Sequence[UserMessage | AssistantMessage] = [
            each
            for each in self._transcript.messages(whole=True)
            if isinstance(each, UserMessage | AssistantMessage) and not each.is_synthetic
        ]
        names = {name.prompt: name.id for name, _ in entries_of(data, _NAME, _Name)}
        self.prompts: dict[str, str] = {}  # their uuids, by id
        for prompt in self.messages:
            if isinstance(prompt, UserMessage) and is_prompt(prompt) and prompt.uuid:
                name(prompt, id := names.get(prompt.uuid, prompt.uuid))
                self.prompts[id] = prompt.uuid
        self._deferred = deferred_call(data, self.messages)

    @property
    def pending(self) -> list[ToolUseBlock]:
        call = self._deferred
        return [call] if call and not has_started(self.data, call.id) else []

    def call(self, id: str) -> ToolUseBlock:
        for call in self.pending:
            if call.id == id:
                return call
        raise not_pending(id)

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """By call. One that was cancelled before it took effect is none."""
        found = {each.call: each for each, _ in entries_of(self.data, _DECISION, Decision)}
        for call in self.pending:
            found.pop(call.id, None)
        return found

    def before_prompt(self, id: str | None) -> Change:
        """Make way for a prompt with this id: cut out what it replaces, or deny what waits."""
        keep, more = len(self.data), b"\n" * (self.data[-1:] not in b"\n")
        leaf = self._transcript.leaf
        if id in self.prompts:
            # The CLI goes by all of the file, so a branch would still have a later compaction.
            keep, _ = line_of(self.data, uuid := self.prompts[id]) or (keep, keep)
            leaf = self._transcript.entries[uuid].parent_uuid
            more = b"".join(
                line
                for kind in _NOT_OF_A_TURN
                for _, line in [*entries_of(self.data[keep:], kind, dict)][-1:]
            )
            if leaf:
                more += entry_line("last-prompt", self._conversation, leafUuid=leaf)
        elif self._deferred:
            more += self._result_for(self._deferred)
        if leaf is None:
            return Change(keep, more + beginning(self._conversation))
        return Change(keep, more + turn_closer(self.data[:keep] + more, self._conversation))

    def _result_for(self, call: ToolUseBlock) -> bytes:
        denial = Decision(call.id, False, PASSED_OVER).entry() if self.pending else b""
        result = ToolResultBlock(call.id, PASSED_OVER if denial else MAY_HAVE_RUN, is_error=True)
        message = {"role": "user", "content": [result]}
        leaf = self._transcript.leaf
        return denial + leaf_entry("user", self._conversation, leaf, message=message)


def has_named_prompt(data: bytes) -> bool:
    return any(line_of(data, name.prompt) for name, _ in entries_of(data, _NAME, _Name))


def is_prompt(message: UserMessage) -> bool:
    return not any(type(block) is ToolResultBlock for block in message.content)


def name(prompt: UserMessage, id: str | None) -> None:
    stored = getattr(prompt, "_stored", Stored(is_synthetic=False))
    force_setattr(prompt, "_stored", replace(stored, chat_id=id))


def not_pending(id: object) -> LookupError:
    return LookupError(
        f"The call {id!r} is not pending in this chat. It may have been decided. See pending()."
    )
