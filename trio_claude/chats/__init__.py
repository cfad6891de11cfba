"""Many conversations, each found by a key, on a few processes."""

from ._chats import Chats, open_chats

__all__ = ["Chats", "open_chats"]
