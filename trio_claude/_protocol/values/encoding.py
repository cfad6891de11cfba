"""Any value that a user may give, as JSON."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from .surrogates import mend_text


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:  # msgspec cannot write a lone surrogate
        return msgspec.json.encode(mend_text(msgspec.to_builtins(value, enc_hook=_plain)))


def exact_json(name: str, value: object) -> Any:
    """`value` in builtin types. Raises for a number that JSON would silently turn into null."""
    import json  # which is slow to import, and rarely needed

    plain = msgspec.to_builtins(value, enc_hook=_plain)
    try:
        json.dumps(plain, allow_nan=False)
    except ValueError:
        raise ValueError(f"{name} holds NaN or an infinity, which JSON cannot carry.") from None
    return plain


def _plain(value: object) -> object:
    if isinstance(value, str):  # a subclass, which msgspec does not take for one
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if serializer := getattr(value, "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(
        f"A {type(value).__name__} cannot be sent as JSON. "
        "Use builtin types, dataclasses, msgspec Structs or pydantic models."
    )
