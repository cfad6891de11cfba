"""The messages of a conversation, and the `Message` union."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec

from ..values.base import CamelValue, Value
from .blocks import ContentBlock, TextBlock, text_of
from .envelope import Envelope
from .result import ResultMessage
from .stream import PartialEvent, Usage
from .system import SystemMessage

UNMARKED_NOTICES = (
    *("[Request interrupted by user", "<task-notification>"),
    *("<command-name>", "<command-message>", "<local-command-"),
)


class _Spoken(Envelope, frozen=True):
    content: Sequence[ContentBlock]
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None

    def __post_init__(self) -> None:
        if type(self.content) is not list:
            content: Any = self.content
            blocks = [TextBlock(content)] if isinstance(content, str) else list(content)
            msgspec.structs.force_setattr(self, "content", blocks)

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return text_of(self.content)


class UserMessage(_Spoken, frozen=True):
    """What the model is told: tool results, and notices from the CLI.

    `parent_tool_use_id` is set inside a subagent.
    """

    @property
    def is_synthetic(self) -> bool:
        """Whether it is a notice from the CLI, such as a summary, and no prompt or tool result."""
        if (stored := getattr(self, "_stored", None)) is not None:
            return bool(stored.is_synthetic)
        flag = self.data.get("isSynthetic")
        return self.text.startswith(UNMARKED_NOTICES) if flag is None else bool(flag)

    @property
    def id(self) -> str | None:
        """In a chat's history, the `id` that its prompt was given. Otherwise its `uuid`."""
        given: str | None = getattr(getattr(self, "_stored", None), "chat_id", None)
        return self.uuid if given is None else given

    @property
    def tool_use_result(self) -> Any:
        """The tool's own account of its result. It repeats `content`, so it is decoded late."""
        data = self.data
        return data.get("tool_use_result", data.get("toolUseResult"))  # as a transcript spells it

    def _to_wire(self) -> "UserFrame":
        body = _WrittenBody(list(self.content), role="user")
        return UserFrame(body, self.parent_tool_use_id, self.session_id, self.uuid)


class AssistantMessage(_Spoken, frozen=True):
    """A finished block of the model's reply. The blocks of one reply share `message_id`.

    `parent_tool_use_id` is set inside a subagent. `aborted` marks a block that an interrupt cut
    short. With `error` set, the text is the CLI's account of a failure, not the model's.
    `supersedes` holds the uuids of earlier messages that this one withdraws.
    """

    message_id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    error: str | None = None
    aborted: bool = False
    supersedes: list[str] | None = None

    @property
    def is_synthetic(self) -> bool:
        """Whether the CLI wrote it in the model's place."""
        return self.model == "<synthetic>"

    def _to_wire(self) -> "AssistantFrame":
        body = _WrittenBody(
            list(self.content),
            self.message_id,
            self.model,
            self.usage,
            self.stop_reason,
            "assistant",
        )
        return AssistantFrame(
            body,
            self.parent_tool_use_id,
            self.session_id,
            self.uuid,
            self.error,
            self.aborted,
            self.supersedes,
        )


class Body(Value, frozen=True):
    content: str | list[ContentBlock]
    id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None


class _WrittenBody(Body, frozen=True):
    role: str | None = None  # the frame's type says the same, so it is not decoded


class UserFrame(Value, frozen=True, tag="user"):
    message: Body
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None

    def flatten(self) -> UserMessage:
        content: Any = self.message.content
        return UserMessage(content, self.parent_tool_use_id, self.session_id, self.uuid)


class AssistantFrame(Value, frozen=True, tag="assistant"):
    message: Body
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    error: str | None = None
    aborted: bool = False
    supersedes: list[str] | None = None

    def flatten(self) -> AssistantMessage:
        body: Any = self.message
        return AssistantMessage(
            body.content,
            self.parent_tool_use_id,
            self.session_id,
            self.uuid,
            body.id,
            body.model,
            body.usage,
            body.stop_reason,
            self.error,
            self.aborted,
            self.supersedes,
        )


class AbandonedBlocks(Value, frozen=True):
    """The blocks of a reply, from `from_block_index` on, that the CLI has thrown away."""

    from_block_index: int = 0


class PartialMessage(Envelope, frozen=True, tag="stream_event"):
    """One streaming event of the reply that the model is writing."""

    event: PartialEvent
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    abandoned_blocks: AbandonedBlocks | None = None


class ConversationResetMessage(Envelope, frozen=True, tag="conversation_reset"):
    """`/clear` emptied the history. The session id changes and the total cost starts again."""

    new_conversation_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None


class RateLimitInfo(CamelValue, frozen=True):
    """A subscription's limit: `status` is `allowed`, `allowed_warning` or `rejected`."""

    status: str = ""
    rate_limit_type: str | None = None
    resets_at: float | None = None
    utilization: float | None = None


class RateLimitMessage(Envelope, frozen=True, tag="rate_limit_event"):
    """The state of a rate limit changed."""

    rate_limit_info: RateLimitInfo = RateLimitInfo()
    session_id: str | None = None
    uuid: str | None = None


class ToolProgressMessage(Envelope, frozen=True, tag="tool_progress"):
    """A tool call is still running. The CLI says so about every 30 s."""

    tool_use_id: str = ""
    tool_name: str = ""
    elapsed_time_seconds: float = 0
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None


class UnknownMessage(Envelope, frozen=True):
    """A message this release does not know. `fields` is its JSON object, apart from `type`."""

    type: str
    fields: dict[str, Any] = {}

    def _to_wire(self) -> dict[str, Any]:
        return {"type": self.type, **self.fields}


Message: TypeAlias = (
    UserMessage
    | AssistantMessage
    | SystemMessage
    | ResultMessage
    | PartialMessage
    | ConversationResetMessage
    | RateLimitMessage
    | ToolProgressMessage
    | UnknownMessage
)
