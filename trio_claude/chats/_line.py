"""The order of turns: one at a time for each chat, `size` at a time in all, and fair between chats.

Only a chat's first ticket stands in the common line, so one with many cannot hold up the others.
"""

from __future__ import annotations

from collections.abc import Sequence

import trio


class Ticket:
    """With `needs_place` false, it waits only for its chat's earlier ones."""

    def __init__(self, conversation: str, *, needs_place: bool = True) -> None:
        self.conversation = conversation
        self.needs_place = needs_place
        self.called = trio.Event()
        self.is_over = False  # it is about to leave


class Line:
    def __init__(self, size: int) -> None:
        self._size = size
        self._chats: dict[str, list[Ticket]] = {}
        self._ready: dict[Ticket, None] = {}  # in order
        self._placed: set[Ticket] = set()
        self._count = 0

    def of(self, conversation: str) -> Sequence[Ticket]:
        return self._chats.get(conversation, ())

    def everyone(self) -> list[Ticket]:
        return [ticket for tickets in self._chats.values() for ticket in tickets]

    def placed(self) -> list[Ticket]:
        return [*self._placed]

    def is_longer_than(self, most: int) -> bool:
        """Each that is over is about to let another in."""
        waiting = self._count - len(self._placed)
        return waiting > most and waiting - sum(each.is_over for each in self._placed) > most

    def join(self, ticket: Ticket) -> None:
        self._count += ticket.needs_place
        tickets = self._chats.setdefault(ticket.conversation, [])
        tickets.append(ticket)
        if len(tickets) == 1:
            self.step_up(ticket)

    def leave(self, ticket: Ticket) -> None:
        self._count -= ticket.needs_place
        tickets = self._chats[ticket.conversation]
        was_first = tickets[0] is ticket
        tickets.remove(ticket)
        self.step_back(ticket)
        if not tickets:
            del self._chats[ticket.conversation]
        elif was_first:
            self.step_up(tickets[0])

    def step_back(self, ticket: Ticket) -> None:
        """Give up its place, but stay the first of its chat."""
        ticket.called = trio.Event()
        self._ready.pop(ticket, None)
        self._placed.discard(ticket)
        self._call_next()

    def step_up(self, ticket: Ticket) -> None:
        if ticket.needs_place:
            self._ready[ticket] = None
            self._call_next()
        else:
            ticket.called.set()

    def _call_next(self) -> None:
        while self._ready and len(self._placed) < self._size:
            del self._ready[ticket := next(iter(self._ready))]
            self._placed.add(ticket)
            ticket.called.set()
