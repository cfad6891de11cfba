"""The Open Responses objects and streaming events, as Structs that encode to their JSON."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import msgspec

Status: TypeAlias = Literal["in_progress", "completed", "incomplete"]


class _Tagged(msgspec.Struct, frozen=True, gc=False):
    @property
    def type(self) -> str:
        """The object's `type` in JSON."""
        return str(self.__struct_config__.tag)


class OutputText(_Tagged, frozen=True, tag="output_text"):
    """The text of a `MessageItem`."""

    text: str
    annotations: tuple[Any, ...] = ()
    logprobs: tuple[Any, ...] = ()


class ReasoningText(_Tagged, frozen=True, tag="reasoning_text"):
    """The text of a `ReasoningItem`."""

    text: str


class MessageItem(_Tagged, frozen=True, tag="message"):
    """One block of the main agent's text."""

    id: str
    status: Status
    content: list[OutputText] = []
    role: Literal["assistant"] = "assistant"


class ReasoningItem(_Tagged, frozen=True, tag="reasoning"):
    """One block of thinking. Redacted thinking has `encrypted_content` and no `content`."""

    id: str
    status: Status
    content: list[ReasoningText] = []
    summary: tuple[Any, ...] = ()
    encrypted_content: str | None = None


class FunctionCallItem(_Tagged, frozen=True, tag="function_call"):
    """A tool call, which the CLI runs itself. `arguments` is JSON text."""

    id: str
    status: Status
    call_id: str
    name: str
    arguments: str = ""


class FunctionCallOutputItem(_Tagged, frozen=True, tag="function_call_output"):
    """The text that a tool returned. `is_error` is an addition to Open Responses."""

    id: str
    status: Status
    call_id: str
    output: str = ""
    is_error: bool = False


Item: TypeAlias = MessageItem | ReasoningItem | FunctionCallItem | FunctionCallOutputItem


class ResponseUsage(msgspec.Struct, frozen=True):
    """The main agent's tokens. `input_tokens` includes the cached ones."""

    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens_details: dict[str, int]


class ResponseError(msgspec.Struct, frozen=True):
    """Why a response failed. `code` is the CLI's reason, or the name of the error's class."""

    code: str
    message: str


class IncompleteDetails(msgspec.Struct, frozen=True):
    """Why a response is incomplete."""

    reason: str


class Response(msgspec.Struct, frozen=True, kw_only=True):
    """A whole turn. `metadata` holds its `session_id` and `cost_usd`, where they are known."""

    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    status: Literal["in_progress", "completed", "incomplete", "failed"] = "in_progress"
    model: str
    output: list[Item] = []
    usage: ResponseUsage | None = None
    error: ResponseError | None = None
    incomplete_details: IncompleteDetails | None = None
    metadata: dict[str, str] = {}

    # Open Responses requires these echoes of a request's settings. They hold neutral values.
    previous_response_id: str | None = None
    instructions: str | None = None
    tools: tuple[Any, ...] = ()
    tool_choice: str = "auto"
    truncation: str = "auto"
    parallel_tool_calls: bool = True
    text: dict[str, Any] = msgspec.field(default_factory=lambda: {"format": {"type": "text"}})
    top_p: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    top_logprobs: int = 0
    temperature: float = 1.0
    reasoning: None = None
    max_output_tokens: int | None = None
    max_tool_calls: int | None = None
    store: bool = False
    background: bool = False
    service_tier: str = "default"
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None

    @property
    def output_text(self) -> str:
        """The text of every message item, joined."""
        messages = (item for item in self.output if isinstance(item, MessageItem))
        return "".join(part.text for item in messages for part in item.content)


class _Event(_Tagged, frozen=True):
    sequence_number: int


class _ResponseEvent(_Event, frozen=True):
    response: Response


class ResponseCreated(_ResponseEvent, frozen=True, tag="response.created"):
    """The first event of every turn."""


class ResponseCompleted(_ResponseEvent, frozen=True, tag="response.completed"):
    """Terminal: the turn ended with an answer."""


class ResponseIncomplete(_ResponseEvent, frozen=True, tag="response.incomplete"):
    """Terminal: the turn was interrupted."""


class ResponseFailed(_ResponseEvent, frozen=True, tag="response.failed"):
    """Terminal: the turn failed, or the CLI went away."""


class OutputItemAdded(_Event, frozen=True, tag="response.output_item.added"):
    """An item opens."""

    output_index: int
    item: Item


class OutputItemDone(_Event, frozen=True, tag="response.output_item.done"):
    """An item closes, as `completed` or `incomplete`."""

    output_index: int
    item: Item


class _ItemEvent(_Event, frozen=True):
    item_id: str
    output_index: int


class ContentPartAdded(_ItemEvent, frozen=True, tag="response.content_part.added"):
    """The text of a message or reasoning item begins."""

    part: OutputText | ReasoningText
    content_index: int = 0


class ContentPartDone(_ItemEvent, frozen=True, tag="response.content_part.done"):
    """The text of a message or reasoning item ends."""

    part: OutputText | ReasoningText
    content_index: int = 0


class OutputTextDelta(_ItemEvent, frozen=True, tag="response.output_text.delta"):
    """More of a message."""

    delta: str
    content_index: int = 0
    logprobs: tuple[Any, ...] = ()


class OutputTextDone(_ItemEvent, frozen=True, tag="response.output_text.done"):
    """The whole text of a message."""

    text: str
    content_index: int = 0
    logprobs: tuple[Any, ...] = ()


class ReasoningDelta(_ItemEvent, frozen=True, tag="response.reasoning.delta"):
    """More thinking."""

    delta: str
    content_index: int = 0


class ReasoningDone(_ItemEvent, frozen=True, tag="response.reasoning.done"):
    """The whole text of a block of thinking."""

    text: str
    content_index: int = 0


class ArgumentsDelta(_ItemEvent, frozen=True, tag="response.function_call_arguments.delta"):
    """More of a tool call's arguments."""

    delta: str


class ArgumentsDone(_ItemEvent, frozen=True, tag="response.function_call_arguments.done"):
    """A tool call's whole arguments."""

    arguments: str


TerminalEvent: TypeAlias = ResponseCompleted | ResponseIncomplete | ResponseFailed
Event: TypeAlias = (
    ResponseCreated
    | OutputItemAdded
    | ContentPartAdded
    | ReasoningDelta
    | ReasoningDone
    | OutputTextDelta
    | OutputTextDone
    | ArgumentsDelta
    | ArgumentsDone
    | ContentPartDone
    | OutputItemDone
    | TerminalEvent
)
