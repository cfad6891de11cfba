"""`PostgresStore`."""

from __future__ import annotations

from typing import Any

from .._options import checks
from ._sql import SQLStore


class PostgresStore(SQLStore):
    """Conversations in PostgreSQL, in three tables that are created if need be.

    It needs the `postgres` extra. A dead writer blocks its conversation for `lease_seconds`.
    """

    _placeholder = "%s"
    _words = {
        "now": "extract(epoch FROM clock_timestamp())",
        "bytes": "BYTEA",
        "begin": "BEGIN",
        "schema_exists": """SELECT 1 FROM pg_tables
            WHERE tablename = 'trio_claude_schema' AND schemaname = ANY (current_schemas(false))""",
        "lock_schema": "SELECT pg_advisory_xact_lock(hashtext('trio_claude_schema'))",
    }

    def __init__(self, url: str, lease_seconds: float = 30.0) -> None:
        super().__init__(checks.word("url", url), lease_seconds)

    def __repr__(self) -> str:
        return "PostgresStore(<hidden>)"

    def _open(self) -> Any:
        try:
            import psycopg
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                'PostgresStore needs psycopg. Run `pip install "trio-claude[postgres]"`.'
            ) from error
        limits = {"connect_timeout": 10, "tcp_user_timeout": 15_000}
        settings: dict[str, Any] = limits | psycopg.conninfo.conninfo_to_dict(self._address)
        settings["client_encoding"] = "utf8"  # or a SQL_ASCII database gives text as bytes
        connection = psycopg.connect(**settings, autocommit=True)
        # A writer that freezes in mid-commit would otherwise hold its row beyond its lease.
        connection.execute("SET idle_in_transaction_session_timeout = '15s'")
        return connection
