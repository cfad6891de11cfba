"""`PostgresStore`."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from .._errors import OptionsError
from .._protocol.errors import StoreError
from ._sql import SQLStore

_LIMITS = {"connect_timeout": 10, "tcp_user_timeout": 15_000}
_FORM = "The form is postgresql://user:password@host/database, with the password percent-encoded."
# A password's own @ or / ends it early, and the rest is taken for the host or the database.
_MISREAD = re.compile(r"\w+://[^/@]*[/@].*@", re.DOTALL)


class PostgresStore(SQLStore):
    """Conversations in PostgreSQL, in three tables that are created if need be.

    It needs the `postgres` extra. A dead writer blocks its conversation for `lease_seconds`.
    """

    _placeholder = "%s"
    _words = {
        "now": "extract(epoch FROM clock_timestamp())",
        "bytes": "BYTEA",
        # Nothing is set for the connection, which a pooler shares with other clients. A writer that
        # froze in mid-commit would hold its row beyond its lease, but for the time-out.
        "begin": """BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL idle_in_transaction_session_timeout = '15s';
            SELECT set_config('synchronous_commit', 'on', true)
            WHERE current_setting('synchronous_commit') = 'off'""",
        "schema_exists": """SELECT 1 FROM pg_tables
            WHERE tablename = 'trio_claude_schema' AND schemaname = ANY (current_schemas(false))""",
        "lock_schema": "SELECT pg_advisory_xact_lock(hashtext('trio_claude_schema'))",
    }

    def __init__(self, url: str, lease_seconds: float = 30.0) -> None:
        if not (isinstance(url, str) and url.strip()) or "\0" in url:
            raise OptionsError(f"url must be a str, with no NUL. {_FORM}")
        super().__init__(url, lease_seconds)

    def __repr__(self) -> str:
        return "PostgresStore(<hidden>)"

    def _open(self) -> Any:
        try:
            import psycopg
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                'PostgresStore needs psycopg. Run `pip install "trio-claude[postgres]"`.'
            ) from error
        # The driver's errors quote the URL, so ours are raised where those are no longer in hand.
        settings: dict[str, Any] | None = None
        with suppress(psycopg.Error, ValueError):
            settings = _LIMITS | psycopg.conninfo.conninfo_to_dict(self._address)
        if settings is None:
            raise StoreError(f"PostgresStore's URL is malformed. {_FORM}")
        settings["client_encoding"] = "utf8"  # or a SQL_ASCII database gives text as bytes
        with suppress(*[Exception] if _MISREAD.match(self._address) else ()):
            # A pooler would give a prepared statement's connection to another client.
            return psycopg.connect(**settings, autocommit=True, prepare_threshold=None)
        raise StoreError(
            f"PostgresStore cannot connect, and its URL has a stray @, so the reason may quote the "
            f"password. {_FORM}"
        )
