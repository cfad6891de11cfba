"""A transcript's entries to messages, in the order that the model sees them.

Entries form a tree by `parentUuid`, and the conversation is one branch of it. Two things lie off
that branch: the rest of a reply with parallel tool calls, and what a compaction preserved.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from sys import intern
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from .._errors import log
from .._protocol.decoding.lines import UNREADABLE
from .._protocol.messages.blocks import ContentBlock, ToolResultBlock, ToolUseBlock, text_of
from .._protocol.messages.conversation import (
    UNMARKED_NOTICES,
    AssistantFrame,
    Body,
    Message,
    UserFrame,
    UserMessage,
)
from .._protocol.messages.envelope import Stored
from .._protocol.messages.system import CompactBoundaryMessage
from .._protocol.values.salvage import salvage
from .._protocol.values.surrogates import mend_surrogates


class _Attachment(msgspec.Struct, rename="camel", gc=False):
    type: str = ""
    prompt: str | list[ContentBlock] | None = None
    command_mode: str = "prompt"
    is_meta: bool = False


class _Origin(msgspec.Struct, gc=False):
    kind: str = "human"


class _Entry(msgspec.Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    leaf_uuid: str | None = None
    session_id: str | None = None
    is_sidechain: bool = False
    message: Body | None = None
    attachment: _Attachment | None = None
    compact_metadata: dict[str, Any] | None = None
    is_api_error_message: bool = False
    error: str | None = None
    timestamp: str | None = None
    is_aborted_mid_stream: bool = False
    is_meta: bool = False
    is_compact_summary: bool = False
    origin: _Origin | None = None
    permission_mode: str | None = None  # only a prompt has one
    tool_ends_turn: bool = False
    line: Any = msgspec.field(default=b"", name="")


_decode = msgspec.json.Decoder(_Entry).decode


class Transcript:
    def __init__(
        self, lines: Iterable[bytes], *, subagent: bool = False, raw: bool = False
    ) -> None:
        self.entries: dict[str, _Entry] = {}  # in the file's order
        self.leaf: str | None = None
        self._inline: list[_Entry] = []  # of subagents, as CLI 1.0 wrote them
        self._compacted: dict[str | None, str | None] = {}  # by a boundary, the leaf before it
        for entry in filter(None, map(_read, lines)):
            if not raw:  # the line takes more memory than the message
                entry.line = b""
            if entry.uuid and (subagent or not entry.is_sidechain):
                if is_boundary := entry.subtype == "compact_boundary":
                    named = entry.logical_parent_uuid  # often an entry that was never written
                    self._compacted.setdefault(
                        entry.uuid, named if named in self.entries else self.leaf
                    )
                if entry.parent_uuid == self.leaf:
                    entry.parent_uuid = self.leaf  # one string for both
                self.entries[entry.uuid] = entry
                if entry.parent_uuid or entry.message or is_boundary:
                    self.leaf = entry.uuid  # a killed CLI has not named it
            elif entry.uuid:
                self._inline.append(entry)
            elif entry.type == "last-prompt" and entry.leaf_uuid in self.entries:
                self.leaf = entry.leaf_uuid

    def messages(self, *, whole: bool = False, parent: str | None = None) -> list[Message]:
        branch = self._branch(self.leaf)
        if whole:
            while branch and (before := self._branch(self._compacted.get(branch[0].uuid), branch)):
                branch = before + branch
        elif branch and branch[0].compact_metadata:
            branch = self._with_preserved(branch, branch[0].compact_metadata)
        return [m for entry in self._regrouped(branch) if (m := _message(entry, parent))]

    def inline_subagents(self) -> dict[str, tuple[Transcript, str | None]]:
        """By the uuid of its first entry, each with the id of the call that started it."""
        calls = [
            block
            for entry in self.entries.values()
            for block in (entry.message.content if entry.message else ())
            if type(block) is ToolUseBlock and block.name == "Task"
        ]
        found: dict[str, tuple[Transcript, str | None]] = {}
        owners: dict[str | None, Transcript] = {}
        for entry in self._inline:
            uuid = str(entry.uuid)
            if (owner := owners.get(entry.parent_uuid)) is None:
                text = _text_of(entry)
                call = next((each for each in calls if each.input.get("prompt") == text), None)
                calls = [each for each in calls if each is not call]
                found[uuid] = (owner := Transcript(())), call.id if call else None
            owners[uuid], owner.entries[uuid], owner.leaf = owner, entry, uuid
        return found

    def end_of_output(self, uuid: str) -> str | None:
        """If that entry delivers a turn's typed output, the tool result that then ends the turn."""
        if self.entries[uuid].tool_ends_turn:
            return uuid
        content = (message := self.entries[uuid].message) and message.content
        calls = {block.id for block in content or () if type(block) is ToolUseBlock}
        for entry in self.entries.values():
            if (
                entry.tool_ends_turn
                and (result := _result_in(entry))
                and result.tool_use_id in calls
            ):
                return entry.uuid
        return None

    def _branch(self, uuid: str | None, known: Iterable[_Entry] = ()) -> list[_Entry]:
        branch, seen = [], {entry.uuid for entry in known}
        while uuid in self.entries and uuid not in seen:
            seen.add(uuid)
            branch.append(entry := self.entries[uuid])
            uuid = entry.parent_uuid
            if uuid and uuid not in self.entries and entry.uuid != next(iter(self.entries)):
                uuid = self._before(entry)
        return branch[::-1]

    def _before(self, entry: _Entry) -> str:
        """Its parent's line is damaged. The history before that is still the conversation."""
        log.warning("A transcript lacks the entry before %s, so a message is missing.", entry.uuid)
        order = list(self.entries)
        return order[order.index(str(entry.uuid)) - 1]

    def _with_preserved(self, branch: list[_Entry], metadata: dict[str, Any]) -> list[_Entry]:
        match metadata:
            case {"preservedMessages": {"anchorUuid": anchor, "uuids": list(uuids)}}:
                kept = [self.entries[uuid] for uuid in map(str, uuids) if uuid in self.entries]
            case {"preservedSegment": {"anchorUuid": anchor, "headUuid": head, "tailUuid": tail}}:
                kept = self._branch(str(tail))
                kept = kept[next((n for n, e in enumerate(kept) if e.uuid == head), len(kept)) :]
            case _:
                return branch
        after = next((n + 1 for n, entry in enumerate(branch) if entry.uuid == anchor), 1)
        return [*branch[:after], *kept, *branch[after:]]

    def _regrouped(self, branch: list[_Entry]) -> Iterable[_Entry]:
        """Put each reply's blocks together, and the results of its calls after them."""
        replies: dict[str, list[_Entry]] = defaultdict(list)
        results: dict[str, list[_Entry]] = defaultdict(list)
        reply_of: dict[str | None, str] = {}  # by the uuid of a block, or of a result
        for entry in self.entries.values():
            if entry.type == "assistant" and entry.message and entry.message.id:
                replies[reply_of.setdefault(entry.uuid, entry.message.id)].append(entry)
            elif _result_in(entry) and (reply := reply_of.get(entry.parent_uuid)):
                results[reply_of.setdefault(entry.uuid, reply)].append(entry)
        ordered: dict[str | None, _Entry] = {}
        for entry in branch:
            reply = reply_of.get(entry.uuid, "") if entry.type == "assistant" else ""
            for each in (*replies.pop(reply, [entry]), *results.pop(reply, ())):
                ordered.setdefault(each.uuid, each)
        return ordered.values()


def _read(line: bytes) -> _Entry | None:
    entry: _Entry
    try:
        entry = _decode(line)
    except UNREADABLE:
        line = mend_surrogates(line.removeprefix(b"\xef\xbb\xbf"))
        try:
            entry = salvage(msgspec.json.decode(line), _Entry)
        except UNREADABLE:  # blank, or torn by a crash
            return None
    if entry.attachment and entry.attachment.type != "queued_command":
        entry.attachment = None
    # Every entry repeats these, and would hold a copy of each.
    entry.type, entry.session_id = intern(entry.type), entry.session_id and intern(entry.session_id)
    entry.line = line if entry.message or entry.attachment or entry.compact_metadata else b""
    return entry


def _result_in(entry: _Entry) -> ToolResultBlock | None:
    content = entry.message.content if entry.type == "user" and entry.message else ""
    return content[0] if content and type(content[0]) is ToolResultBlock else None


def _text_of(entry: _Entry) -> str:
    content = entry.message.content if entry.message else ""
    return content if isinstance(content, str) else text_of(content)


def _is_notice(entry: _Entry) -> bool:
    if entry.attachment:
        return entry.attachment.is_meta or entry.attachment.command_mode != "prompt"
    if entry.is_meta or entry.is_compact_summary:
        return True
    if entry.origin:
        return entry.origin.kind != "human"
    return not entry.permission_mode and _text_of(entry).startswith(UNMARKED_NOTICES)


def _message(entry: _Entry, parent: str | None) -> Message | None:
    about = parent, entry.session_id, entry.uuid
    message: Message
    if entry.type == "assistant" and entry.message:
        error = (entry.error or "unknown") if entry.is_api_error_message else None
        message = AssistantFrame(
            entry.message, *about, error, entry.is_aborted_mid_stream
        ).flatten()
    elif entry.type == "user" and entry.message:
        message = UserFrame(entry.message, *about).flatten()
    elif entry.attachment and entry.attachment.prompt:  # a prompt that was folded into a turn
        message = UserFrame(Body(entry.attachment.prompt), *about).flatten()
    elif entry.subtype == "compact_boundary":
        message = CompactBoundaryMessage(
            session_id=entry.session_id,
            uuid=entry.uuid,
            compact_metadata=entry.compact_metadata or {},
        )
    else:
        return None
    is_notice = _is_notice(entry) if type(message) is UserMessage else None
    force_setattr(message, "_stored", Stored(entry.timestamp, is_notice))
    if entry.line:
        force_setattr(message, "_line", entry.line)
    return message
