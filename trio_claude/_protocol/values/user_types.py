"""Users' types, to schemas and from JSON: msgspec's kinds, and pydantic's where they hold one.

pydantic is imported only for a type that came from it, and so is already loaded.
"""

from __future__ import annotations

from typing import Any, get_args

import msgspec

from .encoding import to_json


def needs_pydantic(kind: Any) -> bool:
    """Whether pydantic must handle all of `kind`, since msgspec takes no union of its models."""
    parts = [kind]
    for part in parts:
        parts += get_args(part)
    structs = any(isinstance(part, type) and issubclass(part, msgspec.Struct) for part in parts)
    return not structs and any(map(is_from_pydantic, parts))


def is_from_pydantic(part: Any) -> bool:
    module = (part if isinstance(part, type) else type(part)).__module__
    return hasattr(part, "__pydantic_validator__") or module.startswith(("pydantic", "annotated_"))


def convert(value: Any, kind: Any) -> Any:
    """Raises `msgspec.ValidationError`, whichever library objects."""
    if not needs_pydantic(kind):
        return msgspec.convert(value, kind, str_keys=True, dec_hook=_from_model)
    try:
        return _adapter(kind).validate_json(to_json(value))
    except ValueError as error:
        raise msgspec.ValidationError(str(error)) from error


def json_schema(kind: Any) -> dict[str, Any]:
    """Raises `TypeError` for a type that JSON cannot express."""
    if needs_pydantic(kind):
        return _model_schema(kind)
    definitions: dict[str, Any] = {}
    schema: dict[str, Any] = _hoisted(
        msgspec.json.schema(kind, schema_hook=_model_schema), definitions
    )
    return {**schema, "$defs": definitions} if definitions else schema


def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _from_model(kind: type, value: Any) -> Any:
    if not is_from_pydantic(kind):
        raise NotImplementedError
    return convert(value, kind)


def _model_schema(kind: Any) -> dict[str, Any]:
    if not needs_pydantic(kind):
        raise NotImplementedError  # msgspec then says which type it is
    try:
        schema: dict[str, Any] = _adapter(kind).json_schema()
    except RuntimeError as error:  # pydantic's errors about a type, in its later releases
        raise TypeError(str(error)) from error
    return schema


def _hoisted(node: Any, definitions: dict[str, Any]) -> Any:
    """Move each model's `$defs` to the root, where its references look for them."""
    if isinstance(node, list):
        return [_hoisted(each, definitions) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: _hoisted(value, definitions) for key, value in node.items()}
    for name, definition in node.pop("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise TypeError(f"two different types in it are named {name}")
    return node
