"""A cassette, as all the sessions of one `Gateway` share it, in any thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

from .file import Take, read_cassette, write_cassette


class Shelf:
    def __init__(self, path: str, record: str) -> None:
        self.path = path
        self.record = record
        self.takes: Sequence[Take] = ()
        self._is_recording = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (self.path, self.record)

    def load(self) -> bool:
        """Returns whether it is only played. One that began to record goes on, for all sessions."""
        with self._lock:
            if not os.path.exists(self.path):
                self.takes = ()
                self._is_recording = self.record != "never"
            self._is_recording |= self.record == "always"
            if not self._is_recording:
                self.takes = read_cassette(self.path)
            return not self._is_recording

    def add(self, new: Sequence[Take]) -> None:
        with self._lock:
            replaced = {(take.trail, take.details) for take in new}
            takes = [take for take in self.takes if (take.trail, take.details) not in replaced]
            takes += new
            write_cassette(self.path, takes)
            self.takes = takes
