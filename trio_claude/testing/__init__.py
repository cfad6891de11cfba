"""Test your agent code without a key: a scripted model, a fake CLI, and checks for leaks."""

from ._cancel import cancel_everywhere
from ._fake.cli import FakeCLI
from ._fake.faults import (
    ControlReply,
    Crash,
    Daemon,
    Dribble,
    Emit,
    Flood,
    Hang,
    IgnoreSignals,
    StopReading,
)
from ._leaks import assert_no_leaks
from ._model.model import ScriptedModel, open_scripted_model
from ._model.server import ModelRequest
from ._script import (
    Delay,
    Disconnect,
    Echo,
    HttpError,
    RedactedThinking,
    Reply,
    Resume,
    Step,
    StructuredOutput,
    Text,
    Thinking,
    TokenCap,
    ToolCall,
)
from ._stores import check_store

__all__ = [
    "ControlReply",
    "Crash",
    "Daemon",
    "Delay",
    "Disconnect",
    "Dribble",
    "Echo",
    "Emit",
    "FakeCLI",
    "Flood",
    "Hang",
    "HttpError",
    "IgnoreSignals",
    "ModelRequest",
    "RedactedThinking",
    "Reply",
    "Resume",
    "ScriptedModel",
    "Step",
    "StopReading",
    "StructuredOutput",
    "Text",
    "Thinking",
    "TokenCap",
    "ToolCall",
    "assert_no_leaks",
    "cancel_everywhere",
    "check_store",
    "open_scripted_model",
]
