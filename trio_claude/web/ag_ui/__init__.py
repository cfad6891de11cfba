"""AG-UI, which `@ag-ui/client` speaks."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from .._answer import Encoder, answers_in
from .._http import MAX_BODY_BYTES, OnDisconnect, history_of, respond_to
from .._owned import AnyChats, OwnedChats
from .._request import ChatRequest
from ._history import ag_ui_messages
from ._request import parse
from ._stream import RunEvents

__all__ = ["history", "respond"]


async def respond(
    request: Request,
    chats: AnyChats,
    *,
    owner: str,
    on_disconnect: OnDisconnect = "interrupt",
    max_body_bytes: int = MAX_BODY_BYTES,
) -> Response:
    """Take the run's newest prompt or decision into the chat `(owner, threadId)`, and stream it.

    If this call is cancelled, no turn is left running.
    """
    owned = OwnedChats(chats, owner)
    return await respond_to(request, owned, _begin_run, {}, on_disconnect, max_body_bytes)


async def history(chats: AnyChats, thread_id: str, *, owner: str) -> Response:
    """A JSON list of AG-UI messages. A call with no result waits for approval, or `isRunning`."""
    return await history_of(
        OwnedChats(chats, owner),
        thread_id,
        lambda view: ag_ui_messages(answers_in(view), marks_running=True),
    )


def _begin_run(body: bytes) -> tuple[ChatRequest, Encoder]:
    asked, run_id = parse(body)
    return asked, RunEvents(asked.chat_id, run_id)
