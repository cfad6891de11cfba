"""`SQLiteStore`."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._options import checks
from .._options.declaring import absolute
from ._connections import connections_to
from ._forks import between_forks
from ._sql import SQLStore


class SQLiteStore(SQLStore):
    """Conversations in a file on a local disk, which is created if need be.

    A dead writer blocks its conversation for `lease_seconds`.
    """

    _placeholder = "?"
    _words = {
        "now": "((julianday('now') - 2440587.5) * 86400)",
        "bytes": "BLOB",
        "begin": "BEGIN IMMEDIATE",
        "schema_exists": "SELECT 1 FROM sqlite_master WHERE name = 'trio_claude_schema'",
        "lock_schema": "SELECT 1",  # the transaction has done that
    }

    def __init__(self, path: str | os.PathLike[str], lease_seconds: float = 30.0) -> None:
        if isinstance(path, str) and path.startswith((":memory:", "file:", "sqlite:")):
            checks.refuse("path", "the path of a file, since a store must outlast its host", path)
        super().__init__(absolute(checks.path("path", path)), lease_seconds)

    def __repr__(self) -> str:
        return f"SQLiteStore({self._address!r})"

    @contextmanager
    def _borrow(self, begin: Callable[[Any], object]) -> Iterator[Any]:
        with between_forks(connections_to(self._address)), super()._borrow(begin) as connection:
            yield connection

    def _open(self) -> sqlite3.Connection:
        # Only a new file is opened here: closing a descriptor would drop SQLite's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(self._address, os.O_CREAT | os.O_EXCL, 0o600))
        return sqlite3.connect(
            self._address, timeout=10, isolation_level=None, check_same_thread=False
        )

    def _connect(self) -> sqlite3.Connection:
        connection: sqlite3.Connection = super()._connect()
        # It does not wait for its lock. The file remembers, so a later connection may do it.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        return connection
