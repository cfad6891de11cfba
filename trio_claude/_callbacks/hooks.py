"""`Hook`: a callback registered for one of the CLI's events."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, get_args

from .._errors import OptionsError, nearest
from .._protocol.callbacks.hooks import HookEvent, HookReply
from .._protocol.callbacks.patterns import matcher_problem, tool_matcher_problem
from .._protocol.callbacks.permissions import Allow, Ask, Defer, Deny

_Answer: TypeAlias = Allow | Deny | Ask | Defer | HookReply | None


@dataclass(frozen=True)
class Hook:
    """Call `callback` with a `HookInput` at each `event`.

    `matcher` is whole tool names joined by `|`, or a regular expression that is searched for in
    the name. After `timeout` seconds (by default, the CLI's own limit) the callback is cancelled,
    and what it guards is blocked.
    """

    event: HookEvent
    callback: Callable[[Any], Awaitable[_Answer] | _Answer]
    _: KW_ONLY
    matcher: str | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        events = get_args(HookEvent)
        if self.event not in events:
            close = nearest(str(self.event), events, most=3) or events
            raise OptionsError(f"{self.event!r} is not a hook event. Try {', '.join(close)}.")
        if not callable(self.callback):
            raise OptionsError(f"A hook's callback must be a function, not {self.callback!r}.")
        if not isinstance(self.matcher, str | None):
            raise OptionsError(
                f"A hook's matcher must be a str such as 'Edit|Write', not {self.matcher!r}."
            )
        if self.matcher and (problem := self._matcher_problem(self.matcher)):
            raise OptionsError(f"The matcher {self.matcher!r} {problem}")
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf
        ):
            raise OptionsError(f"A hook's timeout must be seconds above 0, not {self.timeout!r}.")

    def _matcher_problem(self, matcher: str) -> str | None:
        about_tools = "Tool" in self.event or self.event.startswith("Permission")
        return matcher_problem(matcher) or (tool_matcher_problem(matcher) if about_tools else None)
