"""A structured-concurrency client for the Claude Code CLI.

Most programs need only these ten names:

- `ask`, `query`, `open_session`, `open_pool`: one answer, one stream, a conversation, many.
- `Options`: everything that shapes a session.
- `Allow`, `Deny`, `Hook`: what the agent may do.
- `ResultMessage`, `ClaudeError`: how a turn ends.

The rest are types to match on or to annotate with, and their endings say which kind: `Message`,
`Block`, `Delta`, `HookInput`, `Server` and `Error`.
"""

import typing as _typing

from ._callbacks.hooks import Hook
from ._callbacks.tools import tool
from ._errors import (
    BudgetError,
    CassetteError,
    ClaudeError,
    CLINotFoundError,
    CLIVersionError,
    ControlError,
    JournalError,
    OptionsError,
    ProcessError,
    RewindError,
    SessionClosedError,
    ToolError,
)
from ._open import ask, connect, open_session, query
from ._options.agents import AgentDefinition
from ._options.budget import Budget
from ._options.options import Options
from ._options.servers import McpHttpServer, McpSseServer, McpStdioServer
from ._protocol.callbacks.hooks import (
    CompactHookInput,
    HookEvent,
    HookInput,
    HookReply,
    NotificationHookInput,
    PromptHookInput,
    StopHookInput,
    ToolHookInput,
    ToolResultHookInput,
)
from ._protocol.callbacks.mcp import ElicitationReply, ElicitationRequest
from ._protocol.callbacks.people import Plan, Question, QuestionOption
from ._protocol.callbacks.permissions import (
    Allow,
    Ask,
    Defer,
    Deny,
    PermissionMode,
    PermissionRequest,
    PermissionRule,
    PermissionUpdate,
)
from ._protocol.control.prompts import PromptInput
from ._protocol.control.replies import (
    AccountInfo,
    CommandInfo,
    ContextCategory,
    ContextUsage,
    McpChanges,
    ModelInfo,
    RewindResult,
    ServerInfo,
    SessionUsage,
)
from ._protocol.decoding.decoder import Decoder
from ._protocol.decoding.lines import encode
from ._protocol.errors import (
    BufferLimitError,
    ConversationBusyError,
    ConversationNotFoundError,
    JSONDecodeError,
    MessageParseError,
    StoreError,
    StreamError,
    TooManyWaitingError,
)
from ._protocol.messages.blocks import (
    ContentBlock,
    DocumentBlock,
    ImageBlock,
    RedactedThinkingBlock,
    ServerToolUseBlock,
    Source,
    TextBlock,
    ThinkingBlock,
    ToolReferenceBlock,
    ToolResultBlock,
    ToolUseBlock,
    UnknownBlock,
    attachment,
)
from ._protocol.messages.conversation import (
    AbandonedBlocks,
    AssistantMessage,
    ConversationResetMessage,
    Message,
    PartialMessage,
    RateLimitInfo,
    RateLimitMessage,
    ToolProgressMessage,
    UnknownMessage,
    UserMessage,
)
from ._protocol.messages.result import (
    ModelUsage,
    OutputError,
    PermissionDenial,
    ResultMessage,
    TurnFailedError,
    TurnTimeoutError,
)
from ._protocol.messages.stream import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    InputJsonDelta,
    MessageDelta,
    MessageStart,
    MessageStop,
    SignatureDelta,
    TextDelta,
    ThinkingDelta,
    UnknownDelta,
    UnknownEvent,
    Usage,
)
from ._protocol.messages.system import (
    ApiRetryMessage,
    CompactBoundaryMessage,
    HookFinishedMessage,
    HookStartedMessage,
    InformationalMessage,
    InitMessage,
    McpServerStatus,
    McpToolInfo,
    ModelFallbackMessage,
    PermissionDeniedMessage,
    SessionStateMessage,
    StatusMessage,
    SystemMessage,
    TaskNotificationMessage,
    TaskPatch,
    TaskProgressMessage,
    TaskStartedMessage,
    TaskUpdatedMessage,
)
from ._session.session import Session
from ._session.turns.shared import SharedTurn
from ._session.turns.turn import Turn
from .events._activity import ToolFinished, ToolStarted, activity

if _typing.TYPE_CHECKING:
    from ._options.changes import OptionChanges
    from ._pool.jobs import Job, Outcome
    from ._pool.pool import Pool, open_pool
else:

    def __getattr__(name):
        """A program without a pool does not pay for importing one."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._options import changes
        from ._pool import jobs, pool

        homes = {"OptionChanges": changes, "Job": jobs, "Outcome": jobs}
        return getattr(homes.get(name, pool), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "AbandonedBlocks",
    "AccountInfo",
    "AgentDefinition",
    "Allow",
    "ApiRetryMessage",
    "Ask",
    "AssistantMessage",
    "Budget",
    "BudgetError",
    "BufferLimitError",
    "CLINotFoundError",
    "CLIVersionError",
    "CassetteError",
    "ClaudeError",
    "CommandInfo",
    "CompactBoundaryMessage",
    "CompactHookInput",
    "ContentBlock",
    "ContentBlockDelta",
    "ContentBlockStart",
    "ContentBlockStop",
    "ContextCategory",
    "ContextUsage",
    "ControlError",
    "ConversationBusyError",
    "ConversationNotFoundError",
    "ConversationResetMessage",
    "Decoder",
    "Defer",
    "Deny",
    "DocumentBlock",
    "ElicitationReply",
    "ElicitationRequest",
    "Hook",
    "HookEvent",
    "HookFinishedMessage",
    "HookInput",
    "HookReply",
    "HookStartedMessage",
    "ImageBlock",
    "InformationalMessage",
    "InitMessage",
    "InputJsonDelta",
    "JSONDecodeError",
    "Job",
    "JournalError",
    "McpChanges",
    "McpHttpServer",
    "McpServerStatus",
    "McpSseServer",
    "McpStdioServer",
    "McpToolInfo",
    "Message",
    "MessageDelta",
    "MessageParseError",
    "MessageStart",
    "MessageStop",
    "ModelFallbackMessage",
    "ModelInfo",
    "ModelUsage",
    "NotificationHookInput",
    "OptionChanges",
    "Options",
    "OptionsError",
    "Outcome",
    "OutputError",
    "PartialMessage",
    "PermissionDenial",
    "PermissionDeniedMessage",
    "PermissionMode",
    "PermissionRequest",
    "PermissionRule",
    "PermissionUpdate",
    "Plan",
    "Pool",
    "ProcessError",
    "PromptHookInput",
    "PromptInput",
    "Question",
    "QuestionOption",
    "RateLimitInfo",
    "RateLimitMessage",
    "RedactedThinkingBlock",
    "ResultMessage",
    "RewindError",
    "RewindResult",
    "ServerInfo",
    "ServerToolUseBlock",
    "Session",
    "SessionClosedError",
    "SessionStateMessage",
    "SessionUsage",
    "SharedTurn",
    "SignatureDelta",
    "Source",
    "StatusMessage",
    "StopHookInput",
    "StoreError",
    "StreamError",
    "SystemMessage",
    "TaskNotificationMessage",
    "TaskPatch",
    "TaskProgressMessage",
    "TaskStartedMessage",
    "TaskUpdatedMessage",
    "TextBlock",
    "TextDelta",
    "ThinkingBlock",
    "ThinkingDelta",
    "TooManyWaitingError",
    "ToolError",
    "ToolFinished",
    "ToolHookInput",
    "ToolProgressMessage",
    "ToolReferenceBlock",
    "ToolResultBlock",
    "ToolResultHookInput",
    "ToolStarted",
    "ToolUseBlock",
    "Turn",
    "TurnFailedError",
    "TurnTimeoutError",
    "UnknownBlock",
    "UnknownDelta",
    "UnknownEvent",
    "UnknownMessage",
    "Usage",
    "UserMessage",
    "activity",
    "ask",
    "attachment",
    "connect",
    "encode",
    "open_pool",
    "open_session",
    "query",
    "tool",
]
