"""The fake CLI's main loop: reads stdin, answers control requests, and runs turns and faults."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import msgspec
import trio

from .._protocol.control import answer_line, refusal_line, to_json
from . import _faults as faults
from ._api import Json
from ._fake_tools import Tools
from ._fake_turn import MODEL, FakeTurn
from ._fake_wire import Console, Wire
from ._script import Delay, Step


@dataclass(frozen=True)
class Scenario:
    replies: list[list[Step]]
    then: list[Step]
    startup: list[Step]
    control: Mapping[str, faults.ControlReply]
    tool_outputs: Mapping[str, str]
    version: str


class Engine:
    def __init__(self, scenario: Scenario, argv: Sequence[str], console: Console) -> None:
        self.argv = argv
        self.wire = Wire(console)
        self.tools = Tools(self.wire, argv, scenario.tool_outputs)
        self.replies = deque(scenario.replies)
        self.queued: deque[Json] = deque()
        self.total_cost_usd = 0.0
        self._scenario = scenario
        self._console = console
        self._life = trio.CancelScope()
        self._reading = trio.CancelScope()
        self._work = trio.lowlevel.ParkingLot()
        self._turn: FakeTurn | None = None
        self._exit_code = 0
        self._stubborn = False
        self._leaving = False

    async def run(self) -> int:
        """Return the exit code."""
        self._console.log("argv", list(self.argv))
        with self._life:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.wire.pump)
                if "--version" in self.argv or "-v" in self.argv:
                    self.wire.write(f"{self._scenario.version} (Claude Code)\n".encode())
                    await self.exit(0)
                for step in self._scenario.startup:
                    await self.perform(step)
                nursery.start_soon(self._read, nursery)
                while self.queued or not self._leaving:
                    if self.queued:
                        self._turn = FakeTurn(self)
                        await self._turn.run()
                        self._turn = None
                    else:
                        await self._work.park()
                await self.exit(0)
        return self._exit_code

    async def exit(self, code: int) -> NoReturn:
        await self.wire.drain(0)
        self._exit_code = code
        self._life.cancel()
        await trio.sleep_forever()

    def on_signal(self) -> None:
        """As the real CLI does on SIGINT: report the running turn as interrupted, and exit 0."""
        if self._stubborn:
            return
        if self._turn and not self.wire.muted:
            self.queued.clear()
            self._turn.scope.cancel()
            self._leaving = True
        else:
            self._life.cancel()

    def next_reply(self) -> list[Step]:
        return self.replies.popleft() if self.replies else self._scenario.then

    def lifecycle(self, prompt: Json, state: str) -> None:
        if "uuid" in prompt:
            self.wire.emit("command_lifecycle", command_uuid=prompt["uuid"], state=state)

    async def perform(self, step: Step) -> None:
        match step:
            case Delay(seconds):
                await trio.sleep(seconds)
            case faults.Hang():
                self.wire.muted = True
                await trio.sleep_forever()
            case faults.Crash(code, stderr):
                await self._console.write_error(stderr.encode())
                await self.exit(code)
            case faults.IgnoreSignals():
                self._stubborn = True
            case faults.StopReading():
                self._reading.cancel()
            case faults.Dribble():
                self.wire.dribble = step
            case faults.Emit(data):
                self.wire.write(data if isinstance(data, bytes) else to_json(data) + b"\n")
            case faults.Flood(count, size):
                delta = {"type": "text_delta", "text": "x" * size}
                event = {"type": "content_block_delta", "index": 0, "delta": delta}
                line = to_json({"type": "stream_event", "event": event}) + b"\n"
                while (count := count - 1) >= 0:
                    self.wire.write(line)
                    await self.wire.drain()
            case faults.Daemon():
                self._console.leave_daemon()
            case _:
                raise TypeError(f"{step!r} belongs in a reply, not in `startup`.")

    async def _read(self, nursery: trio.Nursery) -> None:
        partial = bytearray()
        with self._reading:
            while data := await self._console.read():
                for piece in io.BytesIO(data):
                    partial += piece
                    if piece.endswith(b"\n"):
                        await self._on_line(bytes(partial), nursery)
                        partial.clear()
            self._leaving = self._leaving or not self._stubborn
            self._work.unpark_all()

    async def _on_line(self, line: bytes, nursery: trio.Nursery) -> None:
        try:
            frame = msgspec.json.decode(line, type=Json)
        except msgspec.DecodeError as error:  # the real CLI gives up too
            await self._console.write_error(f"Bad input line: {error}\n".encode())
            await self.exit(1)
        self._console.log("received", frame)
        if self.wire.muted:
            return
        match frame:
            case {"type": "user"}:
                self.queued.append(frame)
                self.lifecycle(frame, "queued")
                self._work.unpark_all()
            case {"type": "control_response", "response": reply}:
                self.wire.on_answer(reply)
            case {"type": "control_request", "request_id": request_id, "request": request}:
                usual = self._obey(request)
                answer = self._scenario.control.get(request["subtype"], usual)
                if answer.delay or "sdkMcpServers" in request:
                    nursery.start_soon(self._answer, request_id, request, answer)
                else:
                    await self._answer(request_id, request, answer)

    def _obey(self, request: Json) -> faults.ControlReply:
        match request["subtype"]:
            case "initialize":
                self.tools.handshake = request
                models = [{"value": MODEL}]
                return faults.ControlReply(
                    {"claude_code_version": self._scenario.version, "models": models}
                )
            case "interrupt":
                while self.queued and request.get("cancel_queued"):
                    self.lifecycle(self.queued.popleft(), "cancelled")
                if self._turn:
                    self._turn.scope.cancel()
                return faults.ControlReply({})
            case "set_model" | "set_permission_mode":
                return faults.ControlReply({})
            case other:
                return faults.ControlReply(error=f"Unsupported control request subtype: {other}")

    async def _answer(self, request_id: str, request: Json, reply: faults.ControlReply) -> None:
        for server in request.get("sdkMcpServers", ()):
            client = {"name": "fake-cli", "version": self._scenario.version}
            await self.wire.call_mcp(
                server,
                "initialize",
                protocolVersion="2025-11-25",
                capabilities={},
                clientInfo=client,
            )
            await self.wire.call_mcp(server, "notifications/initialized")
        if reply.delay:
            await trio.sleep(reply.delay)
        if reply.error is None:
            self.wire.write(answer_line(request_id, reply.response or {}) * reply.times)
        else:
            self.wire.write(refusal_line(request_id, reply.error) * reply.times)
