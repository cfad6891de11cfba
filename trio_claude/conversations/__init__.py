"""Stored conversations: list, read and fork them, and carry one to another machine."""

from .._options.store import ConversationInfo, Lease, Record, Store
from ._conversations import Conversations
from ._postgres import PostgresStore
from ._sqlite import SQLiteStore

__all__ = [
    "ConversationInfo",
    "Conversations",
    "Lease",
    "PostgresStore",
    "Record",
    "SQLiteStore",
    "Store",
]
