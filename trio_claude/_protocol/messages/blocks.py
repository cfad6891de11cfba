"""Content blocks: the parts of a prompt, of a reply and of a tool's result."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from ..values.base import Unknown, Value

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class TextBlock(Value, frozen=True, tag="text"):
    """Plain text."""

    text: str


class ThinkingBlock(Value, frozen=True, tag="thinking"):
    """The model's reasoning."""

    thinking: str
    signature: str = ""


class RedactedThinkingBlock(Value, frozen=True, tag="redacted_thinking"):
    """Reasoning that the API hands out only in encrypted form."""

    data: str


class ToolUseBlock(Value, frozen=True, tag="tool_use"):
    """The model calls a tool."""

    id: str
    name: str
    input: dict[str, Any] = {}


class ServerToolUseBlock(Value, frozen=True, tag="server_tool_use"):
    """The model calls a tool that the API runs itself, such as web search."""

    id: str
    name: str
    input: dict[str, Any] = {}


class ToolResultBlock(Value, frozen=True, tag="tool_result"):
    """What the call `tool_use_id` returned."""

    tool_use_id: str
    content: "str | list[ContentBlock]" = ""
    is_error: bool = False

    @property
    def text(self) -> str:
        """The text of `content`, whichever form it has."""
        return self.content if isinstance(self.content, str) else text_of(self.content)


class Source(Value, frozen=True):
    """The bytes of an image or document: `data` for `base64` and `text`, or a `url`."""

    type: str
    media_type: str | None = None
    data: str | None = None
    url: str | None = None


class ImageBlock(Value, frozen=True, tag="image"):
    """An image. `attachment` makes one from a file."""

    source: Source


class DocumentBlock(Value, frozen=True, tag="document"):
    """A document, such as a PDF. `attachment` makes one from a file."""

    source: Source
    title: str | None = None


class ToolReferenceBlock(Value, frozen=True, tag="tool_reference"):
    """A tool that a search has loaded, in the result of `ToolSearch`."""

    tool_name: str


class UnknownBlock(Unknown, frozen=True):
    """A block this release does not know. `data` is its whole JSON object."""


ContentBlock: TypeAlias = (
    TextBlock
    | ThinkingBlock
    | RedactedThinkingBlock
    | ToolUseBlock
    | ServerToolUseBlock
    | ToolResultBlock
    | ImageBlock
    | DocumentBlock
    | ToolReferenceBlock
    | UnknownBlock
)


def text_of(blocks: Iterable[ContentBlock]) -> str:
    return "".join([block.text for block in blocks if isinstance(block, TextBlock)])


def attachment(path: str | os.PathLike[str]) -> ImageBlock | DocumentBlock:
    """Read a PNG, JPEG, GIF, WebP or PDF file into a block for a prompt or a tool's result."""
    import mimetypes  # which is slow to import

    file = Path(path)
    # Python's table of types has WebP only from 3.13.
    media_type = "image/webp" if file.suffix.lower() == ".webp" else mimetypes.guess_type(file)[0]
    if media_type not in (*IMAGE_TYPES, "application/pdf"):
        raise ValueError(
            f"Cannot attach {file}: its name must end in .png, .jpg, .gif, .webp or .pdf. "
            "Put the contents of a text file in the prompt instead."
        )
    source = Source("base64", media_type, base64.b64encode(file.read_bytes()).decode())
    return ImageBlock(source) if media_type in IMAGE_TYPES else DocumentBlock(source, file.name)
