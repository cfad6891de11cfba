"""What a client may ask for: a new prompt, or a decision. There is no I/O."""

from __future__ import annotations

import binascii
import codecs
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

import msgspec

from .._protocol.callbacks.permissions import Allow, Deny
from .._protocol.control.prompts import PromptInput, check_prompt
from .._protocol.decoding.lines import UNREADABLE
from .._protocol.messages.blocks import IMAGE_TYPES, DocumentBlock, ImageBlock, Source, TextBlock
from .._protocol.values.surrogates import mend_surrogates

T = TypeVar("T")

Id: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
Messages: TypeAlias = Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1)]
PromptBlock: TypeAlias = TextBlock | ImageBlock | DocumentBlock

NOT_PENDING = "That call does not wait for approval. It may have been decided."
_DENIED = "The user denied this call."
_BECAUSE = _DENIED + " Their reason: "


class BadRequest(Exception):
    """Its text is for the client."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class NewPrompt(NamedTuple):
    id: str
    content: PromptInput


class ChatRequest(NamedTuple):
    """With both a prompt and verdicts, the prompt counts unless the chat has had it."""

    chat_id: str
    prompt: NewPrompt | None
    verdicts: Mapping[str, Allow | Deny]  # by call


def read_body(body: bytes, shape: type[T]) -> T:
    return read_field(mend_surrogates(body.removeprefix(codecs.BOM_UTF8)), shape, "$")


def read_field(data: bytes | msgspec.Raw, shape: type[T], where: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        problem, _, below = str(error).partition(" - at `$")
        raise malformed(where + below.removesuffix("`"), problem) from None
    except UNREADABLE as error:
        raise malformed(where, str(error)) from None


def malformed(where: str, problem: str) -> BadRequest:
    return BadRequest(f"Cannot use `{where}`. {problem[:200].removesuffix('.')}.")


def new_prompt(id: str, blocks: Sequence[PromptBlock], where: str) -> NewPrompt:
    content = blocks[0].text if len(blocks) == 1 and type(blocks[0]) is TextBlock else blocks
    try:
        return NewPrompt(id, check_prompt(content))
    except ValueError:
        raise malformed(where, "It has no text, image or PDF") from None


def attached(media_type: str, data: str, name: str | None, where: str) -> PromptBlock:
    if media_type not in (*IMAGE_TYPES, "application/pdf"):
        raise malformed(where, "Only a PNG, JPEG, GIF, WebP or PDF file can be attached")
    try:
        is_whole = bool(binascii.a2b_base64(data, strict_mode=True))
    except ValueError:
        is_whole = False
    if not is_whole:
        raise malformed(where, "The file is empty, or is not in base64")
    source = Source("base64", media_type, data)
    return ImageBlock(source) if media_type in IMAGE_TYPES else DocumentBlock(source, name or None)


def attached_url(url: str, name: str | None, where: str) -> PromptBlock:
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise malformed(where, "No URL is fetched. Send the file as a base64 data URL")
    return attached(head.removeprefix("data:").partition(";")[0], data, name, where)


def verdict(approved: bool, reason: str | None = None) -> Allow | Deny:
    return Allow() if approved else Deny(_BECAUSE + reason if reason else _DENIED)


def reason_in(message: str | None) -> str | None:
    """What a client gave `verdict`."""
    return message.removeprefix(_BECAUSE) if message and message != _DENIED else None
