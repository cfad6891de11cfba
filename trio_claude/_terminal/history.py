"""`trio-claude conversations`: lists conversations, or shows one."""

from __future__ import annotations

import json
import os

from .._protocol.messages.blocks import ContentBlock, TextBlock, ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from ..conversations import Conversations, PostgresStore, SQLiteStore
from .screen import show, summary


async def history(source: str | None, id: str | None, cwd: str | None, limit: int) -> None:
    conversations = _open(source)
    if id is None:
        for each in await conversations.list(cwd, limit):
            when, tag = each.updated_at.astimezone(), f" [{each.tag}]" if each.tag else ""
            show(f"{each.id}  {when:%Y-%m-%d %H:%M}  {each.cwd}  {summary(each.title + tag)}")
        return
    for message in await conversations.read(id, whole=True):
        if isinstance(message, UserMessage | AssistantMessage):
            for line in filter(None, map(_line, message.content)):
                show(f"{'user' if isinstance(message, UserMessage) else 'assistant'}: {line}")
        else:
            show("[compacted]")


def _open(source: str | None) -> Conversations:
    if source is None or os.path.isdir(source):
        return Conversations(source)
    if "://" in source or "password=" in source:  # which the error below must not show
        return Conversations(PostgresStore(source))
    if not os.path.isfile(source):
        raise ValueError(f"{source} is no config directory, SQLite file or PostgreSQL URL.")
    return Conversations(SQLiteStore(source))


def _line(block: ContentBlock) -> str | None:
    match block:
        case TextBlock(text):
            return text
        case ToolUseBlock(name=name, input=arguments):
            return f"[tool] {name} {summary(json.dumps(arguments, ensure_ascii=False))}"
        case ToolResultBlock():
            return f"[{'tool failed' if block.is_error else 'result'}] {summary(block.text)}"
    return None
