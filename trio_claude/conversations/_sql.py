"""A `Store` in SQL, for both databases. The lease's row is locked by whoever writes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import msgspec

from .._options import checks
from .._options.store import ConversationInfo, Lease, Record
from .._protocol.errors import ConversationBusyError, StoreError
from .._protocol.values.encoding import to_json
from ._connections import connections_to
from ._forks import between_forks

SCHEMA_VERSION = 1

# Text is kept as bytes, since PostgreSQL's takes no NUL.
_SCHEMA = (
    "CREATE TABLE trio_claude_schema (version INTEGER NOT NULL)",
    f"INSERT INTO trio_claude_schema VALUES ({SCHEMA_VERSION})",
    """CREATE TABLE trio_claude_conversations (
        id TEXT PRIMARY KEY, epoch BIGINT NOT NULL, leased_until DOUBLE PRECISION,
        length BIGINT NOT NULL DEFAULT 0,
        cwd {bytes}, updated_at DOUBLE PRECISION, info {bytes})""",
    "CREATE INDEX trio_claude_newest ON trio_claude_conversations (updated_at)",
    """CREATE TABLE trio_claude_records (
        id TEXT NOT NULL, position BIGINT NOT NULL, name TEXT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (id, position))""",
)

_ROWS_A_STATEMENT = 20

_Run = Callable[..., Any]
_decode_info = msgspec.json.Decoder(ConversationInfo).decode


class LastLease(Lease, frozen=True):
    """A commit under it also makes it run out, which spares the commit of a release."""


class SQLStore(ABC):
    # What differs between the databases. Time is the database's, so hosts' clocks do not matter.
    _words: dict[str, str]
    _placeholder: str

    def __init__(self, address: str, lease_seconds: float) -> None:
        self.lease_seconds = checks.amount("lease_seconds", lease_seconds)
        self._address = address

    @abstractmethod
    def _open(self) -> Any:
        """A connection that commits each statement, unless told to begin a transaction."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self._address)

    def acquire(self, id: str) -> Lease:
        """Grant a lease, or raise `ConversationBusyError`."""
        with self._transaction() as run:
            rows = run(
                """INSERT INTO trio_claude_conversations AS c (id, epoch, leased_until)
                VALUES (?, 1, {now} + ?) ON CONFLICT (id) DO UPDATE
                SET epoch = c.epoch + 1, leased_until = excluded.leased_until
                WHERE c.leased_until IS NULL OR c.leased_until < {now}
                RETURNING epoch, length, info""",
                (id, self.lease_seconds),
            ).fetchall()
            for epoch, length, info in rows:
                connections_to(self._address).users.add((id, epoch))
                return Lease(id, epoch, length, info and _decode_info(info))
        raise ConversationBusyError(
            f"Another session is writing the conversation {id}. Wait until it is closed, or if its "
            "host has died, until its lease_seconds have run out. Or set fork_session."
        )

    def renew(self, lease: Lease) -> None:
        """Make the lease last `lease_seconds` from now."""
        with self._transaction() as run:
            self._hold(run, lease)

    def release(self, lease: Lease) -> None:
        """End the lease."""
        connections_to(self._address).users.discard((lease.id, lease.epoch))
        with self._transaction() as run:
            run(
                """UPDATE trio_claude_conversations SET leased_until = NULL
                WHERE id = ? AND epoch = ?""",
                (lease.id, lease.epoch),
            )

    def append(
        self, lease: Lease, start: int, records: Sequence[Record], info: ConversationInfo
    ) -> None:
        """Commit the records that are not there yet."""
        with self._transaction() as run:
            # Each statement is a round trip that a turn waits for, so there are as few as may be.
            about = to_json(info.cwd), info.updated_at.timestamp(), to_json(info)
            end = start + len(records)
            if run(
                """UPDATE trio_claude_conversations
                SET leased_until = {now} + ?, length = ?, cwd = ?, updated_at = ?, info = ?
                WHERE id = ? AND epoch = ? AND leased_until IS NOT NULL
                AND length >= ? AND length < ?""",
                (self._seconds_for(lease), end, *about, lease.id, lease.epoch, start, end),
            ).rowcount:
                _insert(run, [(lease.id, n, r.name, r.data) for n, r in enumerate(records, start)])
            elif start > (length := self._hold(run, lease)):
                raise StoreError(f"The store has lost the end of {lease.id}, from record {length}.")

    def load(self, id: str) -> Sequence[Record]:
        """Return the records in order."""
        query = "SELECT name, data FROM trio_claude_records WHERE id = ? ORDER BY position"
        return [Record(name, data) for name, data in self._read(query, (id,))]

    def list(self, cwd: str | None, limit: int | None) -> Sequence[ConversationInfo]:
        """Return the conversations, newest first."""
        rows = self._read(
            """SELECT info FROM trio_claude_conversations WHERE length > 0 AND (? OR cwd = ?)
            ORDER BY updated_at DESC LIMIT ?""",
            (cwd is None, to_json(cwd), 2**62 if limit is None else limit),
        )
        return [_decode_info(info) for (info,) in rows]

    def delete(self, lease: Lease) -> None:
        """Remove the records."""
        with self._transaction() as run:
            self._hold(run, lease)
            run("DELETE FROM trio_claude_records WHERE id = ?", (lease.id,))
            run(
                """UPDATE trio_claude_conversations SET length = 0, cwd = NULL, info = NULL
                WHERE id = ?""",
                (lease.id,),
            )

    def _hold(self, run: _Run, lease: Lease) -> int:
        """Renew the lease, and return the number of records."""
        rows = run(
            """UPDATE trio_claude_conversations SET leased_until = {now} + ?
            WHERE id = ? AND epoch = ? AND leased_until IS NOT NULL RETURNING length""",
            (self._seconds_for(lease), lease.id, lease.epoch),
        ).fetchall()
        if not rows:
            raise ConversationBusyError(
                f"This writer has lost its lease on the conversation {lease.id}, and may add no "
                "more. Resume it in a new session. If hosts stall, raise lease_seconds."
            )
        return int(rows[0][0])

    def _seconds_for(self, lease: Lease) -> float:
        return -self.lease_seconds if isinstance(lease, LastLease) else self.lease_seconds

    def _read(self, query: str, values: Sequence[object]) -> Sequence[Any]:
        with suppress(_NoTables), self._transaction("BEGIN") as run:
            return [*run(query, values)]
        return []

    @contextmanager
    def _transaction(self, begin: str = "{begin}") -> Iterator[_Run]:
        """After an error the connection is closed, which undoes it."""
        try:
            with self._borrow(lambda each: self._runner(each)(begin)) as connection:
                yield (run := self._runner(connection))
                run("COMMIT")
        except (StoreError, ImportError):
            raise
        except Exception as error:
            advice = "its role may write" if _is_forbidden(error) else "it can be reached"
            raise StoreError(f"{self!r} failed: {error}. Check that {advice}.") from error

    def _borrow(self, begin: Callable[[Any], object]) -> AbstractContextManager[Any]:
        return connections_to(self._address).borrow(self._connect, begin)

    def _runner(self, connection: Any) -> _Run:
        def run(sql: str, values: Sequence[object] = ()) -> Any:
            statement = sql.format_map(self._words).replace("?", self._placeholder)
            return connection.execute(statement, values)

        return run

    def _connect(self) -> Any:
        connection = self._open()
        try:
            self._check_schema(self._runner(connection))
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_schema(self, run: _Run) -> None:
        if not run("{schema_exists}").fetchall():
            try:
                run("{begin}")
                run("{lock_schema}").fetchall()
                for statement in () if run("{schema_exists}").fetchall() else _SCHEMA:
                    run(statement)
                run("COMMIT")
            except Exception as error:
                if not _is_forbidden(error):
                    raise
                raise _NoTables(
                    f"{self!r} cannot make its tables: {error}. Check that its role may write."
                ) from error
        [(version,)] = run("SELECT version FROM trio_claude_schema").fetchall()
        if version != SCHEMA_VERSION:
            raise StoreError(
                f"{self!r} has schema version {version}, and this release knows only version "
                f"{SCHEMA_VERSION}. It was left as it is. Upgrade trio-claude."
            )


def check_writable(store: SQLStore) -> None:
    """Fails where a turn's commit would, as for a role that may only read."""
    with store._transaction() as run:
        run("UPDATE trio_claude_conversations SET length = 0 WHERE 1 = 0")


def is_leased(store: object, id: str) -> bool:
    """No other kind of store can be asked."""
    query = "SELECT 1 FROM trio_claude_conversations WHERE id = ? AND leased_until >= {now}"
    return isinstance(store, SQLStore) and bool(store._read(query, (id,)))


def forget(store: SQLStore, lease: Lease) -> None:
    """In place of `release`, for a lease that has run out."""
    connections_to(store._address).users.discard((lease.id, lease.epoch))


def stay_connected(store: object, user: object, wanted: bool) -> None:
    """Keep its connections open between leases, until each `user` no longer wants that."""
    if isinstance(store, SQLStore):
        connections = connections_to(store._address)
        if wanted:
            connections.users.add(user)
        else:
            with between_forks(connections):
                connections.leave(user)


class _NoTables(StoreError):
    """To a reader, that is an empty store."""


def _is_forbidden(error: Exception) -> bool:
    return getattr(error, "sqlstate", None) in ("42501", "25006")  # no privilege; read-only


def _insert(run: _Run, rows: Sequence[tuple[object, ...]]) -> None:
    for first in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[first : first + _ROWS_A_STATEMENT]
        places = ", ".join(["(?, ?, ?, ?)"] * len(some))
        statement = f"INSERT INTO trio_claude_records VALUES {places} ON CONFLICT DO NOTHING"
        run(statement, [value for row in some for value in row])
