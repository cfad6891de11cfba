"""Our control requests, matched to their replies by correlation id."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import trio

from ..._errors import ControlError
from ..._process.actor import Actor
from ..._protocol.control.frames import Reply, request_line
from ..._protocol.control.requests import INTERRUPT, Request, apply_settings, changes_nothing
from ..._protocol.state import State
from ..._waiting import set_within
from ..ending import Ending


class _Pending:
    def __init__(self) -> None:
        self.reply: Reply | None = None
        self.settled = trio.Event()


class Requests:
    def __init__(self, actor: Actor, state: State, ending: Ending) -> None:
        self._actor = actor
        self._state = state
        self._ending = ending
        self._pending: dict[str, _Pending] = {}
        self.changed_settings = False
        self._env: Mapping[str, Any] = {}
        self._ids = map("req-{}".format, itertools.count(1))

    @property
    def reply_due(self) -> bool:
        return bool(self._pending)

    def tell(self, request: Request) -> str:
        """Write a request without waiting for its reply, and return its id."""
        request_id = next(self._ids)
        self.changed_settings = self.changed_settings or not changes_nothing(request)
        request = self._keeping_env(request)
        self._actor.outbox.write(request_line(request_id, *request))
        if request.subtype == INTERRUPT.subtype:
            self._state.expect_interrupt()
        return request_id

    def _keeping_env(self, request: Request) -> Request:
        """Each `env` replaces the one before, and both the program and tracing set it."""
        match request:
            case Request(
                "apply_flag_settings", {"settings": {"env": Mapping() as env} as settings}
            ):
                self._env = {**self._env, **env} if env.keys() == {"TRACEPARENT"} else env
                return apply_settings({**settings, "env": self._env})
        return request

    async def ask(self, request: Request, limit: float, limit_name: str) -> dict[str, Any]:
        await self._ending.check_open()
        request_id = self.tell(request)
        self._pending[request_id] = pending = _Pending()
        self._actor.wake()
        try:
            await set_within(pending.settled, limit)
        finally:
            self._pending.pop(request_id, None)
        if pending.reply is None:
            await self._ending.check_open()
            raise ControlError(
                f"The CLI did not answer {request.subtype!r} within {limit:g} s. "
                f"If it is only slow, raise {limit_name}."
            )
        if pending.reply.subtype != "success":
            raise ControlError(f"The CLI refused {request.subtype!r}: {pending.reply.error}")
        if request.subtype == "set_model":
            self._state.set_model(request.fields.get("model"))
        return pending.reply.response or {}

    def settle(self, reply: Reply) -> None:
        if pending := self._pending.pop(reply.request_id, None):  # a late one finds nobody
            pending.reply = reply
            pending.settled.set()

    def abandon_all(self) -> None:
        for pending in self._pending.values():
            pending.settled.set()
