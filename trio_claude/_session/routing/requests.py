"""All that is written to the CLI. Our control requests are matched to replies by their id."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import ControlError
from ..._process.outbox import Outbox
from ..._protocol.control.changes import Changes
from ..._protocol.control.frames import Reply, reply_line, request_line
from ..._protocol.control.requests import INTERRUPT, Request, apply_settings
from ..._protocol.state import State
from ..._waiting import Pending, set_within
from ..ending import Ending


class Requests:
    def __init__(
        self,
        outbox: Outbox,
        wake_pump: Callable[[], object],
        on_input: Callable[[Request | Reply], None],
        state: State,
        ending: Ending,
    ) -> None:
        self.write_prompt = outbox.write
        self.changes = Changes()
        self._outbox = outbox
        self._wake_pump = wake_pump
        self._on_input = on_input
        self._state = state
        self._ending = ending
        self._pending: dict[str, Pending[Reply]] = {}
        self._asked: dict[str, Request] = {}  # even those that nobody waits for any more
        # Each `env` that the CLI is sent replaces the one before, so each must hold both of these.
        self._programs_env: Mapping[str, Any] = {}
        self.added_env: dict[str, str] = {}
        self._ids = map("req-{}".format, itertools.count(1))

    @property
    def reply_due(self) -> bool:
        return bool(self._pending)

    def answer(self, reply: Reply) -> None:
        """Answer one of the CLI's requests."""
        self._on_input(reply)
        self.changes.note_answer(reply)
        self._outbox.write(reply_line(reply))

    def tell(self, request: Request) -> str:
        """Write a request without waiting for its reply, and return its id."""
        self._on_input(request)
        match request:
            case Request("apply_flag_settings", {"settings": {"env": Mapping() as env} as all}):
                self._programs_env = env
                request = apply_settings({**all, "env": {**self.added_env, **env}})
            case Request(INTERRUPT.subtype):
                self._state.expect_interrupt()
        return self._write(request)

    def add_env(self, variables: Mapping[str, str]) -> None:
        self.added_env.update(variables)
        self._write(apply_settings({"env": {**self._programs_env, **self.added_env}}))

    def _write(self, request: Request) -> str:
        request_id = next(self._ids)
        self._outbox.write(request_line(request_id, *request))
        return request_id

    async def ask(self, request: Request, limit: float, limit_name: str = "") -> dict[str, Any]:
        await self._ending.check_open()
        request_id = self.tell(request)
        self._asked[request_id] = request
        pending = self._pending[request_id] = Pending()
        self._wake_pump()
        try:
            await set_within(pending.settled, limit)
        finally:
            self._pending.pop(request_id, None)
            pending.settled.set()
        if (reply := pending.value) is None:
            await self._ending.check_open()
            raise ControlError(
                f"The CLI did not answer {request.subtype!r} within {limit:g} s. "
                f"If it is only slow, raise {limit_name}."
            )
        if reply.subtype != "success":
            raise ControlError(f"The CLI refused {request.subtype!r}: {reply.error}")
        return reply.response or {}

    async def wait_for_replies(self) -> None:
        while self._pending:
            await next(iter(self._pending.values())).settled.wait()

    def settle(self, reply: Reply) -> None:
        if (request := self._asked.pop(reply.request_id, None)) and reply.subtype == "success":
            self.changes.note_obeyed(request)
            if request.subtype == "set_model":
                self._state.set_model(request.fields.get("model"))
            elif request.subtype == "set_permission_mode":
                self._state.set_permission_mode(request.fields.get("mode"))
        if pending := self._pending.pop(reply.request_id, None):  # a late one finds nobody
            pending.settle(reply)

    def abandon_all(self) -> None:
        for pending in self._pending.values():
            pending.settle()
