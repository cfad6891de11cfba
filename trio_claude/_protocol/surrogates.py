"""Lone surrogate escapes, which the CLI passes on and both msgspec and the API reject."""

import re

# An escaped backslash and a whole pair are matched too, so that neither is taken for a lone half.
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def mend_surrogates(json: bytes) -> bytes:
    """Replace each lone surrogate escape with U+FFFD."""
    return _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], json)
