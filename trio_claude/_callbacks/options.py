"""The callbacks that a program may give, and the part of `Options` that holds them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from .._protocol.callbacks.mcp import ElicitationReply, ElicitationRequest
from .._protocol.callbacks.people import Plan, Question
from .._protocol.callbacks.permissions import Allow, Deny, PermissionRequest
from .hooks import Hook

Q = TypeVar("Q")
A = TypeVar("A")

_Callback: TypeAlias = Callable[[Q], Awaitable[A] | A]
PermissionCallback: TypeAlias = _Callback[PermissionRequest, Allow | Deny]
QuestionCallback: TypeAlias = _Callback[Question, str | Sequence[str] | Deny]
PlanCallback: TypeAlias = _Callback[Plan, Allow | Deny]
ElicitationCallback: TypeAlias = _Callback[ElicitationRequest, ElicitationReply]


class CallbackOptions(Protocol):
    @property
    def can_use_tool(self) -> PermissionCallback | None: ...
    @property
    def on_question(self) -> QuestionCallback | None: ...
    @property
    def on_plan(self) -> PlanCallback | None: ...
    @property
    def on_elicitation(self) -> ElicitationCallback | None: ...
    @property
    def hooks(self) -> Sequence[Hook]: ...
    @property
    def allowed_tools(self) -> Sequence[str]: ...
    @property
    def python_tools(self) -> Sequence[Callable[..., Any]]: ...
    @property
    def mcp_servers(self) -> Mapping[str, Any]: ...


def takes_requests(options: CallbackOptions) -> bool:
    """Whether the CLI is to send us its permission requests."""
    return bool(options.can_use_tool or options.on_question or options.on_plan)
