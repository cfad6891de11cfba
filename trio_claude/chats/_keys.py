"""From a chat's key to its conversation's id. Stored chats depend on this, so it never changes."""

from __future__ import annotations

import hashlib
import uuid
from typing import TypeAlias

Key: TypeAlias = str | tuple[str, ...]


def conversation_id(key: Key) -> str:
    parts = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(part, str) for part in parts):
        raise TypeError(f"A chat's key is a str or a tuple of them, not {key!r}. Use str().")
    digest = hashlib.sha256(b"trio-claude-chat-1:" + (b"tuple" if parts is key else b"str"))
    for part in parts:
        data = part.encode("utf-8", "surrogatepass")
        digest.update(b":%d:%b" % (len(data), data))
    return str(uuid.UUID(bytes=digest.digest()[:16], version=4))
