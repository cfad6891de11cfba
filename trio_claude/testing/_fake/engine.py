"""The fake CLI's main loop: answers control requests, and runs turns and faults.

It does no I/O. Whatever hosts it passes stdin to `feed`, and takes stdout from `wire.read`.
"""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import msgspec
import trio

from ..._protocol.control.frames import Reply, refusal, reply_line
from ..._protocol.values.encoding import to_json
from .._api import Json
from .._script import Delay, Resume, Step
from .._strict import OUT_OF_REPLIES
from . import faults
from .bookmarks import Bookmark, Bookmarks
from .history import FakeHistory
from .tools import Checkpoint, ToolOutput, Tools
from .turn import MODEL, FakeTurn
from .wire import Wire


@dataclass(frozen=True)
class Scenario:
    replies: list[list[Step]]
    then: list[Step] | None
    startup: list[Step]
    control: Mapping[str, faults.ControlReply]
    tool_outputs: Mapping[str, ToolOutput]
    version: str
    strict: bool
    bookmarks: Bookmarks = field(default_factory=Bookmarks)

    def part_for(self, resumed: Bookmark | None) -> slice:
        """A session's replies: from the top, or else the next `Resume` or where it left off."""
        start = resumed.position if resumed else 0
        ends = [n for n, steps in enumerate(self.replies) if n >= start and steps == [Resume()]]
        # To go on with a deferred call, one session can start several processes.
        if resumed and ends and not (resumed.deferred and ends[0] > start):
            start = ends.pop(0) + 1
        return slice(start, ends[0] if ends else max(start, len(self.replies)))


class Engine:
    def __init__(
        self,
        scenario: Scenario,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        read: Callable[[str], bytes],
        log: Callable[[str, Any], None],
        leave_daemon: Callable[[], None],
        checkpoints: list[Checkpoint],
    ) -> None:
        self.argv = argv
        self.flags = dict(word.partition("=")[::2] for word in argv)
        self.max_retries = int(env.get("CLAUDE_CODE_MAX_RETRIES", 10))
        history = FakeHistory(self.flags, cwd, read, scenario.bookmarks)
        self.wire = Wire(self.flags, history, partial(log, "said"))
        tracked = checkpoints if "CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING" in env else None
        objector = self._object if scenario.strict else None
        self.tools = Tools(self.wire, self.flags, scenario.tool_outputs, tracked, objector)
        self.was_cut_short = False
        self._part = scenario.part_for(history.bookmark)
        self.replies = deque(scenario.replies[self._part])
        self.queued: deque[Json] = deque()
        self.resumed_cost_usd = history.bookmark.total_cost_usd if history.bookmark else 0.0
        self.total_cost_usd = 0.0  # of this session alone, which is what a cap is on
        self.exit_code = 0
        self.stderr = ""
        self.life = trio.CancelScope()
        self._scenario = scenario
        self._log = log
        self._leave_daemon = leave_daemon
        self._reading = False
        self._partial = bytearray()
        self._changed = trio.lowlevel.ParkingLot()
        self._turn: FakeTurn | None = None
        self._continuing: Json | None = None  # a deferred call, once the handshake is over
        self._stubborn = False
        self._leaving = False

    async def run(self) -> None:
        self._log("argv", list(self.argv))
        with self.life, closing(self.wire):
            if "--version" in self.argv or "-v" in self.argv:
                self.wire.write(f"{self._scenario.version} (Claude Code)\n".encode())
                return
            async with trio.open_nursery() as self._nursery:
                await self._work()
                began = self._position > self._part.start
                if self._scenario.strict and self.replies and began and not self.was_cut_short:
                    self._log("problem", [self._position, self._part.stop])
                self._reading = False
                if self._nursery.child_tasks:  # replies that are still being delayed
                    self._nursery.cancel_scope.cancel()

    async def _work(self) -> None:
        for step in self._scenario.startup:
            await self.perform(step)
        self._reading = faults.StopReading() not in self._scenario.startup
        self._changed.unpark_all()
        while self.queued or not self._leaving:
            if self.queued or self._continuing:
                self._turn, self._continuing = FakeTurn(self, self._continuing), None
                await self._turn.run()
                self._turn = None
            else:
                await self._changed.park()

    async def exit(self, code: int, stderr: str = "") -> NoReturn:
        self._die(code, stderr)
        await trio.sleep_forever()

    def _die(self, code: int, stderr: str = "") -> None:
        self.exit_code, self.stderr, self._reading = code, stderr, False
        self.wire.close()
        self.life.cancel()

    def on_signal(self) -> None:
        """As the real CLI does on SIGINT: report the running turn as interrupted, and exit 0."""
        if self._stubborn:
            return
        if self.wire.muted or not (self._reading or self._turn):  # hung, or still starting
            self._die(self.exit_code, self.stderr)
        self.queued.clear()
        if self._turn:
            self._turn.scope.cancel()
        self.on_end_of_input()

    def on_end_of_input(self) -> None:
        self._leaving = self._leaving or not self._stubborn
        self._changed.unpark_all()

    @property
    def _position(self) -> int:
        """In the whole script, of the next reply."""
        return int(self._part.stop) - len(self.replies)

    def mark(self, id: str | None = None) -> None:
        self.wire.history.mark(self._position, self.resumed_cost_usd + self.total_cost_usd, id)

    def next_reply(self) -> list[Step]:
        steps = self.replies.popleft() if self.replies else self._scenario.then
        self.mark()  # at once, since the reply may be a crash
        if steps is None:
            self._object(OUT_OF_REPLIES)
        return steps or []

    def _object(self, problem: str) -> None:
        self._log("problem", problem)
        self._die(1, problem)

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
                await self.exit(code, stderr)
            case faults.IgnoreSignals():
                self._stubborn = True
            case faults.StopReading():
                self._reading = False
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
                self._leave_daemon()
            case _:
                raise TypeError(f"{step!r} belongs in a reply, not in `startup`.")

    async def feed(self, data: bytes) -> None:
        """Waits while the fake is not reading, as a write to a full pipe does."""
        while not self._reading or self.life.cancel_called:
            await self._changed.park()
        for piece in io.BytesIO(data):
            self._partial += piece
            if piece.endswith(b"\n"):
                line, self._partial = self._partial, bytearray()
                try:
                    self._on_frame(msgspec.json.decode(line, type=Json))
                except msgspec.DecodeError as error:  # the real CLI gives up too
                    self._die(1, f"Bad input line: {error}\n")

    def _on_frame(self, frame: Json) -> None:
        self._log("received", frame)
        if self.wire.muted:
            return
        match frame:
            case {"type": "user"}:
                self.queued.append(frame)
                self.lifecycle(frame, "queued")
                self._changed.unpark_all()
            case {"type": "control_response", "response": reply}:
                self.wire.on_answer(reply)
            case {"type": "control_request", "request_id": request_id, "request": request}:
                override = self._scenario.control.get(request["subtype"])
                is_withheld = override and request["subtype"] == "rewind_files"
                obeyed = override if override and is_withheld else self._obey(request)
                answer = override or obeyed
                servers = request.get("sdkMcpServers", ())
                if answer.delay or servers:
                    self._nursery.start_soon(self._answer_later, request_id, answer, servers)
                else:
                    self._answer(request_id, answer)

    def _obey(self, request: Json) -> faults.ControlReply:
        match request["subtype"]:
            case "initialize":
                self.tools.handshake = request
                about = {"models": [{"value": MODEL}], "hook_on_failure_supported": True}
                about["resumes_deferred_tool"] = self.wire.history.deferred is not None
                return faults.ControlReply({"claude_code_version": self._scenario.version, **about})
            case "interrupt":
                while self.queued and request.get("cancel_queued"):
                    self.lifecycle(self.queued.popleft(), "cancelled")
                if self._turn:
                    self._turn.scope.cancel()
                return faults.ControlReply({})
            case "get_usage":
                cost = self.total_cost_usd + (self._turn.cost_usd if self._turn else 0)
                return faults.ControlReply(
                    {"session": {"total_cost_usd": self.resumed_cost_usd + cost}}
                )
            case "rewind_files":
                return self.tools.rewind(request["user_message_id"], bool(request.get("dry_run")))
            case "set_model" | "set_permission_mode" | "get_settings" | "rename_session":
                return faults.ControlReply({})
            case other:
                return faults.ControlReply(error=f"Unsupported control request subtype: {other}")

    async def _answer_later(
        self, request_id: str, reply: faults.ControlReply, servers: Sequence[str]
    ) -> None:
        for server in servers:
            client = {"name": "fake-cli", "version": self._scenario.version}
            await self.wire.call_mcp(
                server,
                "initialize",
                protocolVersion="2025-11-25",
                capabilities={},
                clientInfo=client,
            )
            await self.wire.call_mcp(server, "notifications/initialized")
        await trio.sleep(reply.delay)
        self._answer(request_id, reply)

    def _answer(self, request_id: str, reply: faults.ControlReply) -> None:
        answer = Reply(request_id, response=dict(reply.response or {}))
        line = reply_line(answer if reply.error is None else refusal(request_id, reply.error))
        self.wire.write(line * reply.times)
        if (reply.response or {}).get("resumes_deferred_tool"):
            self._continuing = self.wire.history.deferred
            self._changed.unpark_all()
