"""The fake CLI's end of the wire: buffered output, and its own requests to the host."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
import trio

from ..._protocol.control.frames import request_line
from ..._protocol.values.encoding import to_json
from .._api import Json
from .faults import Dribble
from .history import FakeHistory

_BUFFER_BYTES = 64 * 1024


class Wire:
    def __init__(
        self, flags: Mapping[str, str], history: FakeHistory, note: Callable[[Json], None]
    ) -> None:
        self.history = history
        self._note = note
        self._epoch = time.time() - trio.current_time()
        self.mirrors = "--session-mirror" in flags
        self.dribble = Dribble(_BUFFER_BYTES)
        self.muted = False
        self._closed = False
        self._buffer = bytearray()
        self._changed = trio.lowlevel.ParkingLot()
        self._answers: dict[str, trio.MemorySendChannel[Json]] = {}
        self._numbers = itertools.count(1)

    def write(self, data: bytes) -> None:
        """Only buffers, so that an interrupt never cuts a line in two."""
        if not self.muted:
            self._buffer += data
            if self._changed:
                self._changed.unpark_all()

    def emit(self, kind: str, **fields: Any) -> None:
        if kind in ("user", "assistant"):  # by trio's clock, which may be virtual
            fields["timestamp"] = datetime.fromtimestamp(self._epoch + trio.current_time(), UTC)
            fields["uuid"] = str(uuid.uuid4())
        self.write(to_json({"type": kind, "session_id": self.history.id, **fields}) + b"\n")
        if kind in ("user", "assistant"):
            self.mirror(kind, fields["message"], fields["uuid"])

    def mirror(self, kind: str, message: Json, its_uuid: str | None) -> None:
        """Report an entry of the transcript, which the fake keeps nowhere."""
        self._note({"role": kind, **message})
        if self.mirrors:
            self._mirror_entries(self.history.add(kind, message, its_uuid))

    def defer(self, call: Json) -> None:
        self.history.deferred = call
        if self.mirrors:
            self._mirror_entries([self.history.deferral(call)])

    def _mirror_entries(self, entries: list[Json]) -> None:
        self.emit("transcript_mirror", filePath=f"/{self.history.id}.jsonl", entries=entries)

    def replay(self, line: bytes) -> None:
        """For a store it joins this session's conversation, as the recorded one may be there."""
        if not self.mirrors:
            self.write(line)
            return
        frame = msgspec.json.decode(line, type=Json)
        self.write(to_json(frame | {"session_id": self.history.id}) + b"\n")
        is_new = not (frame.get("parent_tool_use_id") or frame.get("isReplay"))
        if frame.get("type") in ("user", "assistant") and is_new:
            self.mirror(frame["type"], frame["message"], frame.get("uuid"))
        elif frame.get("type") == "conversation_reset":
            self.history.clear()

    async def drain(self) -> None:
        while len(self._buffer) > _BUFFER_BYTES:
            await self._changed.park()

    def close(self) -> None:
        self._closed = self.muted = True
        self._changed.unpark_all()

    async def read(self) -> bytes:
        """The host's side: the next piece of output, or `b""` at the end."""
        while not (self._buffer or self._closed):
            await self._changed.park()
        if self.dribble.delay:
            await trio.sleep(self.dribble.delay)
        piece = bytes(self._buffer[: self.dribble.size])
        del self._buffer[: len(piece)]
        if self._changed:
            self._changed.unpark_all()
        return piece

    def tell(self, subtype: str, fields: Mapping[str, Any]) -> str:
        request_id = f"fake-{next(self._numbers)}"
        self.write(request_line(request_id, subtype, fields))
        return request_id

    async def ask(self, subtype: str, **fields: Any) -> Json:
        """Return the host's answer, which is empty if it is an error."""
        request_id = self.tell(subtype, fields)
        self._answers[request_id], answer = trio.open_memory_channel[Json](1)
        try:
            return await answer.receive()
        finally:
            if self._answers.pop(request_id, None):
                self._withdraw(request_id, fields)

    def on_answer(self, reply: Json) -> None:
        if waiter := self._answers.pop(reply["request_id"], None):
            waiter.send_nowait(reply.get("response", {}))

    async def call_mcp(self, server: str, method: str, **params: Any) -> Json:
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        numbered = {} if method.startswith("notifications/") else {"id": next(self._numbers)}
        answer = await self.ask("mcp_message", server_name=server, message=message | numbered)
        response: Json = answer.get("mcp_response", {})
        return response

    def _withdraw(self, request_id: str, fields: Json) -> None:
        if "id" in fields.get("message", ()):
            params = {"requestId": fields["message"]["id"]}
            notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
            self.tell("mcp_message", {**fields, "message": notice})
        else:
            self.emit("control_cancel_request", request_id=request_id)
