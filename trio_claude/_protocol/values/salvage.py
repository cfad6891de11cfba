"""Converting JSON whose shape is not quite the known one, and keeping all that can be kept."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from .base import Unknown


def salvage(value: Any, kind: Any) -> Any:
    """Like `msgspec.convert`, but an optional field or item that does not fit counts as absent,
    and a part that fits no known class becomes its union's `Unknown` one.

    Raises `msgspec.ValidationError` only for what a value has no meaning without.
    """
    return _salvage(value, kind, optional=False)


def _salvage(value: Any, kind: Any, *, optional: bool) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        if kind is bool and value:  # a flag such as `is_error` must never be read as unset
            return value not in ("false", "no", "0")
        members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        for member in members:
            if isinstance(value, list) and get_origin(member) is list:
                return list(_items(dict(enumerate(value)), get_args(member)[0], optional).values())
            if isinstance(value, dict) and get_origin(member) is dict:
                return _items(value, get_args(member)[1], optional)
        if isinstance(value, dict) and (found := _struct(value, members)) is not None:
            return found
        raise


def _items(items: dict[Any, Any], kind: Any, optional: bool) -> dict[Any, Any]:
    kept = {}
    for key, item in items.items():
        try:
            kept[key] = _salvage(item, kind, optional=False)
        except msgspec.ValidationError:
            if not optional:
                raise
    return kept


def _struct(value: dict[str, Any], members: tuple[Any, ...]) -> Any:
    structs = [m for m in members if isinstance(m, type) and issubclass(m, msgspec.Struct)]
    tag = value.get("type")
    for cls in structs:
        if cls.__struct_config__.tag in (None, tag) and not issubclass(cls, Unknown):
            with suppress(msgspec.ValidationError):
                return _build(cls, value)
    unknown = [cls for cls in structs if issubclass(cls, Unknown)]
    return unknown[0](tag, value) if unknown and isinstance(tag, str) else None


def _build(cls: type[msgspec.Struct], value: dict[str, Any]) -> msgspec.Struct:
    fields = {}
    for field in _fields(cls):
        try:
            if field.required or field.encode_name in value:
                given = value.get(field.encode_name)
                fields[field.name] = _salvage(given, field.type, optional=not field.required)
        except msgspec.ValidationError:
            if field.required:
                raise
    return cls(**fields)


_fields = cache(msgspec.structs.fields)
