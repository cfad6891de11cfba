"""Who may read a turn: one task may hand the reading over to another, but two may not share it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

R = TypeVar("R")


class Readers(Generic[R]):
    """`is_alive` says whether a reader may still come back for more."""

    def __init__(self, is_alive: Callable[[R], bool]) -> None:
        self.current: R | None = None
        self.former: frozenset[R] = frozenset()  # live ones from which another has taken over
        self._is_alive = is_alive

    def change_to(self, reader: R, *, one_is_waiting: bool) -> None:
        if (previous := self.current) is not None:
            if one_is_waiting or (reader in self.former and self._is_alive(previous)):
                raise second_reader()
            self.former = frozenset(filter(self._is_alive, (self.former | {previous}) - {reader}))
        self.current = reader


def second_reader() -> RuntimeError:
    return RuntimeError(
        "Two tasks are reading one Turn, so each would miss some of its messages. "
        "Use Session.start_turn, whose SharedTurn takes any number of readers."
    )
