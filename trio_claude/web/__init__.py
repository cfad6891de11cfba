"""Chats over HTTP, for Vercel's `useChat` and for AG-UI clients. It needs the `web` extra."""

from . import ag_ui, vercel

__all__ = ["ag_ui", "vercel"]
