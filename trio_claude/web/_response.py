"""Sends a turn's frames, on the server's own loop, and watches for the client to leave."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from .._groups import lone_error
from ._frames import LastFrames

_UNBUFFERED = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}
_LAST_SEND = 0.2


class TurnResponse(StreamingResponse):
    """Calls `on_close` at its end. Starlette's own may see a client leave only as it sends.

    `cut_off` is sent if the server cancels it.
    """

    def __init__(
        self,
        frames: AsyncIterator[bytes],
        cut_off: bytes,
        headers: Mapping[str, str],
        on_close: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(frames, 200, {**_UNBUFFERED, **headers}, "text/event-stream")
        self._cut_off = cut_off
        self._on_close = on_close
        self._is_open = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._stream_until_the_client_leaves(receive, send)
        finally:
            if self._on_close:
                self._on_close()
            if self._is_open:
                # Shielded, as this is how a server that stops ends its streams.
                with anyio.move_on_after(_LAST_SEND, shield=True), suppress(Exception):
                    await send({"type": "http.response.body", "body": self._cut_off})
        if self.background:
            await self.background()

    async def _stream_until_the_client_leaves(self, receive: Receive, send: Send) -> None:
        async def send_and_note(message: Message) -> None:
            if isinstance(message.get("body"), LastFrames):
                self._is_open, message["body"] = False, bytes(message["body"])
            await send(message)
            self._is_open = self._is_open or message["type"] == "http.response.start"

        async def listen() -> None:
            await self.listen_for_disconnect(receive)
            tasks.cancel_scope.cancel()

        with lone_error():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(listen)
                with suppress(OSError):  # which is how some servers say that it has left
                    await self.stream_response(send_and_note)
                tasks.cancel_scope.cancel()
        self._is_open = False
