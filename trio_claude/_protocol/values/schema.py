"""JSON schemas in the form the API takes for tools and structured output: an object on top."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .user_types import json_schema

# The one property of the object that carries an output which is not itself an object.
_WRAPPER = "output_value"
_ROOT_KEYS = ("$defs", "definitions")
# The CLI drops a whole schema for one keyword that it does not know. These constrain nothing.
_NOTES = ("$schema", "discriminator", "example")
_HOLD_SCHEMAS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_NAME_SCHEMAS = ("properties", "patternProperties", *_ROOT_KEYS)


def schema_of(type: Any) -> dict[str, Any]:
    """The schema of a Python type. Raises `TypeError` for one that JSON cannot express."""
    schema = json_schema(type)
    if "$ref" not in schema:
        return schema
    definitions = schema["$defs"]
    reference = schema["$ref"]
    name = reference.rpartition("/")[2]
    top = dict(definitions[name])
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):  # not recursive
        del definitions[name]
    return {**top, "$defs": definitions} if definitions else top


def output_schema(output_type: Any) -> dict[str, Any]:
    """The schema to give the CLI for a type or a schema. `unwrap_output` undoes its wrapping."""
    given = isinstance(output_type, Mapping)
    schema: dict[str, Any] = _for_the_cli(dict(output_type) if given else schema_of(output_type))
    if schema.get("type") == "object" and _WRAPPER not in schema.get("properties", ()):
        return schema
    # References are relative to the root, so what they point to stays there.
    root = {key: schema.pop(key) for key in list(schema) if key in _ROOT_KEYS}
    return {
        "type": "object",
        "properties": {_WRAPPER: schema},
        "required": [_WRAPPER],
        "additionalProperties": False,
        **root,
    }


def _for_the_cli(schema: Any) -> Any:
    """Spell a schema in the keywords that both the CLI's validator and the API know."""
    if isinstance(schema, list):
        return [_for_the_cli(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    spelt = {k: v for k, v in schema.items() if k not in _NOTES and not k.startswith("x-")}
    for key, value in spelt.items():
        if key in _HOLD_SCHEMAS:
            spelt[key] = _for_the_cli(value)
        elif key in _NAME_SCHEMAS and isinstance(value, dict):
            spelt[key] = {name: _for_the_cli(each) for name, each in value.items()}
    if isinstance(pattern := spelt.get("pattern"), str):
        spelt["pattern"] = pattern.replace("(?P<", "(?<")
    if first := spelt.pop("prefixItems", None):  # `ResultMessage.output` checks their order
        rest = spelt.get("items", True)
        if rest is False:
            spelt.setdefault("maxItems", len(first))
        closed = rest is False or spelt.get("maxItems") == len(first)
        spelt["items"] = {"anyOf": first if closed else [*first, {} if rest is True else rest]}
        order = f"The first items are, in order: {msgspec.json.encode(first).decode()}"
        spelt["description"] = f"{spelt.get('description', '')} {order}".lstrip()
    return spelt


def wrap_output(value: Any, schema: Mapping[str, Any]) -> Any:
    """What a model sends to deliver `value` under a schema from `output_schema`."""
    return {_WRAPPER: value} if _WRAPPER in schema.get("properties", ()) else value


def unwrap_output(value: Any) -> Any:
    return value[_WRAPPER] if isinstance(value, dict) and value.keys() == {_WRAPPER} else value
