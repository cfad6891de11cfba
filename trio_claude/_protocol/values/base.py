"""What every value on the wire has in common."""

from typing import Any

import msgspec

# msgspec's unions have no catch-all, so each `Unknown…` class joins its union under this tag.
UNKNOWN_TAG = "trio_claude.unknown"


class Value(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A part of a frame. Decoded JSON has no cycles, so the collector need not track it."""


class CamelValue(Value, frozen=True, rename="camel"):
    """A part of a frame that the CLI spells in camelCase."""


class Unknown(Value, frozen=True, tag=UNKNOWN_TAG):
    """A part of a kind or shape this release does not know. `data` is its whole JSON object."""

    type: str = msgspec.field(name="kind")
    data: dict[str, Any] = {}


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """Leave out the fields that are `None`: the CLI often rejects a null where it takes absence."""
    return {key: value for key, value in fields.items() if value is not None}
