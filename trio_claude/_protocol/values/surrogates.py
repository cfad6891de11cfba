"""Lone surrogates, which the CLI passes on and both msgspec and the API reject."""

import re
from typing import Any

# A high half with no low one after it, or a low half with no high one before it.
_LONE = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|[c-fC-F]\w\w(?<!\\u[dD][89abAB].{8}))"
)


def mend_surrogates(json: bytes) -> bytes:
    """Replace each lone surrogate escape with U+FFFD, in linear time and with no Python loop."""
    if b"\0" in json:  # no JSON at all
        return json
    # With escaped backslashes out of the way, each backslash that is left starts an escape.
    mended, count = _LONE.subn(rb"\\ufffd", json.replace(b"\\\\", b"\0\0"))
    return mended.replace(b"\0\0", b"\\\\") if count else json


def mend_text(value: Any) -> Any:
    """The same for the strings in a value made of builtin types."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {mend_text(key): mend_text(item) for key, item in value.items()}
    return list(map(mend_text, value)) if isinstance(value, list | tuple) else value
