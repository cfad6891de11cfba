"""The CLI's answers to the host's control requests."""

from typing import Any

import msgspec

from ..messages.result import ModelUsage
from ..messages.system import McpServerStatus
from ..values.base import CamelValue, Value


class CommandInfo(CamelValue, frozen=True):
    """A `/command` that the CLI knows."""

    name: str
    description: str = ""
    argument_hint: str = ""


class ModelInfo(CamelValue, frozen=True):
    """A model on offer. `value` is the name to give `Options.model` or `set_model`."""

    value: str
    display_name: str = ""
    description: str = ""
    resolved_model: str | None = None


class AccountInfo(CamelValue, frozen=True):
    """How the CLI is signed in."""

    email: str | None = None
    organization: str | None = None
    subscription_type: str | None = None
    token_source: str | None = None
    api_key_source: str | None = None
    api_provider: str | None = None


class ServerInfo(Value, frozen=True):
    """What the CLI says of itself in the handshake. `version` is `None` if it will not say."""

    version: str | None = msgspec.field(default=None, name="claude_code_version")
    commands: list[CommandInfo] = []
    models: list[ModelInfo] = []
    account: AccountInfo = AccountInfo()


class ContextCategory(CamelValue, frozen=True):
    """One use of the context window, such as the system prompt or the messages."""

    name: str
    tokens: int = 0


class ContextUsage(CamelValue, frozen=True):
    """How full the context window is."""

    total_tokens: int = 0
    max_tokens: int = 0
    percentage: float = 0
    model: str | None = None
    categories: list[ContextCategory] = []


class RewindResult(CamelValue, frozen=True):
    """What rewinding did. Only a dry run lists the files and counts the lines."""

    can_rewind: bool = True
    error: str | None = None
    files_changed: list[str] = []
    insertions: int = 0
    deletions: int = 0


class SessionUsage(Value, frozen=True):
    """What the conversation has cost, up to the model's last finished reply."""

    total_cost_usd: float
    model_usage: dict[str, ModelUsage] = {}


class UsageReply(Value, frozen=True):
    session: SessionUsage


class McpChanges(Value, frozen=True):
    """What `set_mcp_servers` did. `errors` says why each server that failed to connect did."""

    added: list[str] = []
    removed: list[str] = []
    errors: dict[str, str] = {}


class McpStatus(CamelValue, frozen=True):
    mcp_servers: list[McpServerStatus]


class SettingsFault(Value, frozen=True):
    """Why the CLI has ignored all of `file`. `path` leads to the key."""

    file: str = ""
    path: str = ""
    message: str = ""


class Applied(Value, frozen=True):
    model: str | None = None
    effort: str | None = None


class Effective(Value, frozen=True):
    env: dict[str, Any] = {}


class SettingsSource(Value, frozen=True):
    source: str = ""
    settings: dict[str, Any] = {}


class SettingsReport(Value, frozen=True):
    sources: list[SettingsSource] | None = None
    errors: list[SettingsFault] = []
    effective: Effective = Effective()
    applied: Applied | None = None


class ModelAbilities(CamelValue, frozen=True):
    resolved_model: str | None = None
    supports_adaptive_thinking: bool = False
    supports_thinking_off: bool = True


class Setup(Value, frozen=True):
    """What the handshake says that only the library acts on."""

    current_permission_mode: str | None = None
    hook_on_failure_supported: bool = False
    agents: list[CommandInfo] | None = None
    models: list[ModelAbilities] = []
