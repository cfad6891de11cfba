"""From a key to its chat's options and storage."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from typing import Any, TypeAlias

import trio

from .._callbacks.caller import await_users, first_caller
from .._errors import OptionsError
from .._options import checks
from .._options.launching import is_far
from .._options.options import Options
from ..conversations._plain_copies import place_for
from ._approvals import check_tools, tool_name, with_approvals
from ._in_file import ChatInFile
from ._in_store import ChatInStore
from ._keys import Key, conversation_id
from ._past import Past
from ._storage import ChatStorage

ChatOptions: TypeAlias = Options | Callable[[Any], Options | Awaitable[Options]]
Tools: TypeAlias = Sequence[str | Callable[..., Any]]

_REFUSED = {
    "resume": "the key chooses the conversation",
    "continue_conversation": "the key chooses the conversation",
    "session_id": "the key chooses the conversation",
    "background_tasks": "the agent would work between turns, when another host may have the chat",
}


class ChatSetup:
    def __init__(self, options: ChatOptions, needs_approval: Tools) -> None:
        self.needs_approval: Sequence[str] = checks.list_of(tool_name)(
            "needs_approval", needs_approval
        )
        self._options = options
        if isinstance(options, Options):
            self._check(options, for_all_chats=True)
        elif not callable(options):
            raise TypeError(
                f"options must be an Options, or a function from a key to one, not {options!r}."
            )

    async def storage_for(self, key: Key) -> ChatStorage:
        id, options = conversation_id(key), await self._options_for(key)
        if options.store is not None:
            return ChatInStore(id, options, options.store)
        place = place_for(options)
        return ChatInFile(id, options, place) if place else ChatStorage(id, options)

    async def _options_for(self, key: Key) -> Options:
        if isinstance(function := self._options, Options):
            return function
        given: list[Any] = []
        await first_caller().run_plain(lambda: given.append(function(key)))
        options = await await_users(given.pop) if isawaitable(given[0]) else given[0]
        if not isinstance(options, Options):
            raise TypeError(f"The function for options returned {options!r}. Return an Options.")
        self._check(options, for_all_chats=False)
        return options

    def _check(self, options: Options, *, for_all_chats: bool) -> None:
        for name, why in _REFUSED.items():
            if getattr(options, name):
                raise OptionsError(f"Chats cannot have {name}, since {why}. Leave it out.")
        if not options.persist_session:
            raise OptionsError("A chat goes on from its transcript. Leave persist_session on.")
        if for_all_chats and options.record_to:
            raise OptionsError("Chats would share one record_to. Give each key its own options.")
        if is_far(options.launcher) and options.store is None:
            raise OptionsError(
                "With this launcher the transcripts are on another machine. Give the chats a store."
            )
        check_tools(self.needs_approval, options, for_all_chats=for_all_chats)
        with_approvals(options, self.needs_approval)  # which some options cannot keep to


async def past_in(storage: ChatStorage) -> Past:
    if data := await storage.read():
        return await trio.to_thread.run_sync(Past, storage.id, data, abandon_on_cancel=True)
    return Past(storage.id, b"")
