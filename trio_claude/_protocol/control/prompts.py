"""Prompts: what one may hold, and the line that carries it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ..messages.blocks import DocumentBlock, ImageBlock, Source, TextBlock
from ..values.encoding import to_json

PromptInput: TypeAlias = str | Sequence[str | TextBlock | ImageBlock | DocumentBlock]


def prompt_line(prompt_id: str, content: PromptInput, *, expand: bool, quiet: bool) -> bytes:
    frame = {
        "type": "user",
        "uuid": prompt_id,
        "message": {"role": "user", "content": content},
        # Without this, "@path" in a prompt reads that file with no permission check.
        **({} if expand else {"client_composed": True}),
        **({"shouldQuery": False} if quiet else {}),
    }
    return to_json(frame) + b"\n"


def check_prompt(prompt: PromptInput) -> PromptInput:
    """Return what to send. The CLI never answers some malformed prompts, so none is let by."""
    if isinstance(prompt, bytes) or not isinstance(prompt, Sequence):
        raise TypeError(f"A prompt is a str or a list of blocks, not {type(prompt).__name__}.")
    blocks = [_block(part) for part in ([prompt] if isinstance(prompt, str) else prompt)]
    # The API refuses a blank text block even beside others.
    blocks = [block for block in blocks if not isinstance(block, TextBlock) or block.text.strip()]
    if not blocks:
        raise ValueError("The prompt is empty. Give the agent some text or a block.")
    return prompt if isinstance(prompt, str) else blocks


def _block(part: object) -> TextBlock | ImageBlock | DocumentBlock:
    match part:
        case str():
            return TextBlock(part)
        case TextBlock(str()):
            return part
        case TextBlock(text):
            raise TypeError(f"A prompt's TextBlock must hold a str, not {type(text).__name__}.")
        case ImageBlock(source) | DocumentBlock(source, str() | None) if _is_whole(source):
            return part
        case ImageBlock() | DocumentBlock():
            raise ValueError(
                f"A prompt's {type(part).__name__} needs a Source with a url, or with a media_type "
                "and data, all as str. attachment(path) makes one from a file."
            )
    raise TypeError(
        f"A prompt cannot hold a {type(part).__name__}. "
        "Use str, TextBlock, ImageBlock or DocumentBlock; attachment(path) reads a file."
    )


def _is_whole(source: object) -> bool:
    match source:
        case Source("url", url=str(content)) | Source("text", data=str(content)):
            return bool(content)
        case Source("base64", str(), str() | bytes() as data):  # msgspec writes bytes as base64
            return bool(data)
    return False
