"""`rewind_on_failure`: undoes a turn's edits, even when its CLI is gone."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from .._callbacks.hooks import Hook
from .._errors import ClaudeError, ControlError, RewindError
from .._groups import lone_error
from .._options.options import Options
from .._protocol.callbacks.permissions import Defer
from .._protocol.control.frames import Reply
from .._protocol.control.requests import AWAIT_CLAIM, CLAIM, Request, rewind_files
from .._protocol.decoding.lines import Frame
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension
from .._session.session import Session

LIMIT = 20.0

_CAN_EDIT = ("Edit", "MultiEdit", "NotebookEdit", "Write", "Agent", "Task", "Skill")


class Undo(Extension):
    """`connect` opens the session that rewinds, if the turn's own has ended."""

    def __init__(
        self, options: Options, connect: Callable[[trio.Nursery, Options], Awaitable[Session]]
    ) -> None:
        self._options = options
        self._connect = connect
        self._watching = False
        self._edit: AssistantMessage | None = None  # without one, there is nothing to undo

    def on_input(self, sent: Request | Reply) -> None:
        if isinstance(sent, Request) and sent.subtype == CLAIM:  # the CLI gets its folder late
            flags = {k: v for k, v in self._options.extra_args.items() if k != AWAIT_CLAIM}
            cwd, more = sent.fields.get("cwd"), sent.fields.get("additional_directories", ())
            self._options = self._options.replace(cwd=cwd, add_dirs=more, extra_args=flags)

    async def before_turn(self, prompt: Prompt) -> None:
        if prompt.rewind_on_failure:
            self._watching, self._edit = True, None

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames if self._watching else ():
            if type(frame) is AssistantMessage and any(
                type(block) is ToolUseBlock and block.name in _CAN_EDIT for block in frame.content
            ):
                self._edit = frame

    async def after_block(self, prompt: Prompt, raised: BaseException | None) -> RewindError | None:
        if not prompt.rewind_on_failure:
            return None
        answered = prompt.result and not (prompt.result.interrupted or prompt.failure())
        why = f"it took more than {LIMIT:g} s"
        with trio.move_on_after(LIMIT):
            try:
                if raised is not None or not answered:
                    await self._rewind(rewind_files(prompt.id, False))
                return None
            except ClaudeError as error:
                why = str(error)
            finally:
                self._watching = False
        failure = RewindError(
            f"The turn failed, and its edits are still in place: {why}\nResume the session "
            f"{self._edit and self._edit.session_id} and call rewind_files({prompt.id!r})."
        )
        failure.__cause__ = raised
        return failure

    async def _rewind(self, request: Request) -> None:
        if not self.session.stopping.is_set():
            try:
                return _check(await self.session.request(request)) if self._edit else None
            except ClaudeError:
                if not self.session.stopping.is_set():
                    raise
        await self.session.finished.wait()
        if self._edit:
            options = _only_to_rewind(self._options, self._edit.session_id)
            with lone_error():
                async with trio.open_nursery() as nursery:
                    _check(await (await self._connect(nursery, options)).control(*request))
                    nursery.cancel_scope.cancel()


def _check(reply: Mapping[str, Any]) -> None:
    if reply.get("canRewind") is False:
        raise ControlError(f"The CLI cannot rewind: {reply.get('error')}")


def _only_to_rewind(options: Options, session_id: str | None) -> Options:
    """The same place and the same history, and nothing that acts."""
    return options.replace(
        resume=session_id,
        continue_conversation=False,
        fork_session=False,
        resume_session_at=None,
        session_id=None,
        record_to=None,
        stderr=None,
        mcp_servers={},
        strict_mcp_config=True,
        control_timeout=LIMIT,
        # A deferred call would otherwise run as the session resumes.
        hooks=[Hook("PreToolUse", lambda call: Defer())] if options.hooks else (),
    )
