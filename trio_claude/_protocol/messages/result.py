"""The message that ends a turn, and what it says about the turn."""

from typing import Any, TypeVar, overload

import msgspec

from ..._errors import ClaudeError
from ..values.base import CamelValue, Value
from ..values.schema import unwrap_output
from ..values.user_types import convert
from .blocks import ToolUseBlock
from .envelope import Envelope, Findings
from .stream import Usage

T = TypeVar("T")

ABORTED = ("aborted_streaming", "aborted_tools")
# Our own `terminal_reason`, for a prompt that the CLI ended without a result.
UNANSWERED = "unanswered"


class ModelUsage(CamelValue, frozen=True):
    """The tokens and cost that went to one model, subagents included."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    thinking_tokens: int = 0
    cost_usd: float = msgspec.field(default=0.0, name="costUSD")


class PermissionDenial(Value, frozen=True):
    """A tool call that was refused."""

    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: dict[str, Any] = {}


class _DeferredCall(Value, frozen=True):
    id: str
    name: str
    input: dict[str, Any] = {}


class ResultMessage(Envelope, frozen=True, kw_only=True, tag="result"):
    """The end of a turn.

    `usage` counts this turn's main agent. `total_cost_usd` and `model_usage` are cumulative
    over the conversation; `cost_usd` is this turn alone.
    """

    result: str | None = None
    subtype: str = "success"
    is_error: bool = False
    num_turns: int = 0
    usage: Usage = Usage()
    total_cost_usd: float | None = None
    session_id: str | None = None
    uuid: str | None = None
    duration_ms: float = 0
    duration_api_ms: float = 0
    stop_reason: str | None = None
    terminal_reason: str | None = None
    errors: list[str] = []
    api_error_status: int | None = None
    structured_output: Any = None
    permission_denials: list[PermissionDenial] = []
    model_usage: dict[str, ModelUsage] = msgspec.field(default={}, name="modelUsage")
    model_usage_since_last_result: dict[str, ModelUsage] | None = None
    user_message_uuids: list[str] = []
    origin: dict[str, Any] | None = None
    local_command: str | None = None
    _deferred: _DeferredCall | None = msgspec.field(default=None, name="deferred_tool_use")

    @property
    def deferred(self) -> ToolUseBlock | None:
        """The call that a hook deferred, which ended this turn. See `Session.continue_turn`."""
        call = self._deferred
        return ToolUseBlock(call.id, call.name, call.input) if call else None

    @property
    def text(self) -> str:
        """The final answer, or `""` if there is none. `result` may hold only its last part."""
        return _findings(self).whole_answer or self.result or ""

    @property
    def interrupted(self) -> bool:
        """Whether an interrupt or a hook stopped the turn before it was done."""
        if self.terminal_reason == "stop_hook_prevented" or _findings(self).command_error:
            return not self.text
        return self.terminal_reason in ABORTED or self.terminal_reason == "hook_stopped"

    @property
    def cost_usd(self) -> float | None:
        """The cost of this turn alone, or `None` if the stream does not tell."""
        if self.model_usage_since_last_result is not None:
            return sum((u.cost_usd for u in self.model_usage_since_last_result.values()), 0.0)
        before = _findings(self).previous_total
        if before is None or self.total_cost_usd is None or self.total_cost_usd < before:
            return None
        return self.total_cost_usd - before

    @overload
    def output(self, type: type[T]) -> T: ...
    @overload
    def output(self, type: Any = ...) -> Any: ...
    def output(self, type: Any = Any) -> Any:
        """Return the structured output as a validated `type`, or raise `OutputError`."""
        if self.structured_output is None:
            why = "was interrupted" if self.interrupted else f"ended with {self.text[:200]!r}"
            raise OutputError(
                f"The turn gave no structured output: it {why}. Check that Options.output_type "
                "is set, and that the prompt asks for what it describes.",
                self,
            )
        try:
            return convert(unwrap_output(self.structured_output), type)
        except msgspec.ValidationError as error:
            raise OutputError(
                f"The structured output does not match {type}: {error}. "
                "Pass the same type as Options.output_type.",
                self,
            ) from error


def _findings(result: ResultMessage) -> Findings:
    return getattr(result, "_findings", Findings())


class TurnFailedError(ClaudeError):
    """A turn ended without an answer. `result` holds the details and the cost."""

    def __init__(self, message: str, result: ResultMessage) -> None:
        super().__init__(message)
        self.result = result


class OutputError(TurnFailedError):
    """A turn's structured output is missing, or does not match the type asked for."""


class TurnTimeoutError(ClaudeError):
    """A turn was interrupted for taking too long. `result` has its cost, if the CLI gave one."""

    def __init__(self, message: str, result: ResultMessage | None) -> None:
        super().__init__(message)
        self.result = result


def missing_result(
    prompt_id: str, session_id: str | None, total: float | None, reason: str, *errors: str
) -> ResultMessage:
    """Stands in for the result that the CLI leaves out, as for a prompt that never started."""
    result = ResultMessage(
        subtype="error_during_execution",
        is_error=True,
        terminal_reason=reason,
        errors=list(errors),
        user_message_uuids=[prompt_id],
        session_id=session_id,
        total_cost_usd=total,
        model_usage_since_last_result={},
    )
    msgspec.structs.force_setattr(result, "_line", result.raw)  # as if it had been decoded
    return result


def is_transient(result: ResultMessage) -> bool:
    """Whether a failure is the API's overload, rate limit or outage, and so may not recur."""
    if (status := result.api_error_status) is not None:
        return status in (408, 409, 429) or status >= 500
    return _api_error_says(result, "connect", "overload", "timed out", "server error", "mid-resp")


def is_about_the_account(result: ResultMessage) -> bool:
    """Whether a failure lies in the key or the balance, so that any other prompt would fail too."""
    return _is_about_the_key(result) or _is_about_the_balance(result)


def _is_about_the_key(result: ResultMessage) -> bool:
    signs = ("/login", "invalid api key", "disabled organization")
    return result.api_error_status == 401 or _api_error_says(result, *signs)


def _is_about_the_balance(result: ResultMessage) -> bool:
    signs = ("credit balance", "api usage limits")
    return result.api_error_status == 402 or _api_error_says(result, *signs)


def _api_error_says(result: ResultMessage, *signs: str) -> bool:
    return result.terminal_reason == "api_error" and any(s in result.text.lower() for s in signs)


def api_failure(interrupted: ResultMessage, status: int | None, kind: str | None) -> ClaudeError:
    """For a conversation's first turn, which we have stopped from trying the API again."""
    result = msgspec.structs.replace(
        interrupted,
        subtype="success",
        is_error=True,
        terminal_reason="api_error",
        api_error_status=status,
        result=f"API Error: {status or 'no status'} ({kind or 'unknown'})",
        errors=[],
    )
    msgspec.structs.force_setattr(result, "_findings", Findings(0.0))
    return failure_of(result) or TurnFailedError(result.text, result)


def failure_of(result: ResultMessage) -> TurnFailedError | None:
    """The error that this result stands for, if it is no answer."""
    detail = "; ".join(result.errors) or result.text or "no details"
    if result.subtype == "error_max_structured_output_retries":
        return OutputError(
            f"The model's output never matched the schema: {detail}. "
            "Simplify output_type, or describe it in the prompt.",
            result,
        )
    if error := _findings(result).command_error:
        return TurnFailedError(f"/{result.local_command} did not finish: {error}", result)
    cut_short = (
        result.terminal_reason not in (None, "completed", "hook_stopped") and not result.text
    )
    if result.is_error or result.subtype.startswith("error") or cut_short:
        reason = result.terminal_reason or result.subtype
        advice = _api_advice(result) if reason == "api_error" else _ADVICE.get(reason, _MORE)
        return TurnFailedError(f"The turn failed ({reason}): {detail}\n{advice}", result)
    # A blocked prompt is a `success` in which neither the model nor a /command ran.
    if result.num_turns == 0 and result.local_command is None and "num_turns" in result.data:
        by_hook = "hook" in detail.lower() or not result.text
        advice = "Check the UserPromptSubmit hooks." if by_hook else _COMMAND_ADVICE
        return TurnFailedError(f"The prompt did not reach the model: {detail}\n{advice}", result)
    return None


def _api_advice(result: ResultMessage) -> str:
    status = result.api_error_status
    if "Gateway" in result.text and status in (403, 413):  # which has said what to do
        return _MORE
    if status == 429:
        return "The account is at its rate limit. Wait, or run fewer sessions at once."
    if is_transient(result):
        return "The API is overloaded or out of reach. Try again later, or set fallback_model."
    if status == 404:
        return "Check the model's name."
    if _is_about_the_balance(result):
        return "Add credit to the account, or raise its spending limit."
    if status == 403 or _is_about_the_key(result):
        return "Check the API key or the login."
    return "The API refused the request, for the reason above."


_MORE = "See this error's .result for more."
_COMMAND_ADVICE = "Session.server_info.commands lists the /commands that work here."
_ADVICE = {
    "stop_hook_prevented": "A Stop hook ended it. Check the hooks in the CLI's settings.",
    "tool_deferred": "A hook deferred a tool call. Session.continue_turn goes on with it.",
    UNANSWERED: "A UserPromptSubmit hook may have denied it. The session is still usable.",
    "prompt_too_long": "Send less, or compact the conversation.",
    "max_turns": "Raise Options.max_turns, or ask for less at once.",
    "budget_exhausted": "Open a new session with a higher Options.max_budget_usd.",
}
