"""JSON schemas in the form the API takes for tools and structured output: an object on top."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from .regex import for_javascript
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
_KEYWORDS = (
    *_HOLD_SCHEMAS,
    *_NAME_SCHEMAS,
    *("$id", "$ref", "$comment", "title", "description", "default", "examples", "deprecated"),
    *("type", "enum", "const", "format", "pattern", "required", "dependencies", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "additionalItems", "minProperties", "maxProperties"),
    *("readOnly", "writeOnly", "contentEncoding", "contentMediaType", "contentSchema"),
)


class PatternError(ValueError):
    pass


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
    """An object's schema, for a type or a schema. `unwrap_output` undoes its wrapping.

    Journals hold its hash, so further respelling belongs in `cli_schema`.
    """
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


def cli_schema(output_type: Any) -> dict[str, Any]:
    """`output_schema` in the CLI's dialect. Raises `PatternError`."""
    from_type = not isinstance(output_type, Mapping)

    def respelt(pattern: str, field: str) -> str:
        try:
            return for_javascript(pattern, from_type=from_type)
        except ValueError as error:
            raise PatternError(
                f"{field or 'the value'} has the pattern '{pattern}', and the CLI's regular "
                f"expressions cannot have {error}. Simplify it, or check it in a validator."
            ) from None

    schema = output_schema(output_type)
    for field, part in _parts(schema, schema.get("title", "")):
        if isinstance(part.get("pattern"), str):
            part["pattern"] = respelt(part["pattern"], field)
        if isinstance(named := part.get("patternProperties"), dict):
            part["patternProperties"] = {respelt(key, field): named[key] for key in named}
        # Such as pydantic's `ge` on a union. `ResultMessage.output` checks them.
        if from_type and (others := {k: part.pop(k) for k in list(part) if k not in _KEYWORDS}):
            _describe(part, msgspec.json.encode(others).decode())
    return schema


def _parts(schema: Any, field: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each schema within one, with the name of the field that it describes."""
    if isinstance(schema, list):
        for each in schema:
            yield from _parts(each, field)
    elif isinstance(schema, dict):
        yield field, schema
        for key, value in schema.items():
            if key in _HOLD_SCHEMAS:
                yield from _parts(value, field)
            elif key in _NAME_SCHEMAS and isinstance(value, dict):
                for name, each in value.items():
                    inner = f"{field}.{name}" if key == "properties" and name != _WRAPPER else field
                    yield from _parts(each, name if key in _ROOT_KEYS else inner.lstrip("."))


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
        _describe(spelt, f"The first items are, in order: {msgspec.json.encode(first).decode()}")
    return spelt


def _describe(schema: dict[str, Any], more: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {more}".lstrip()


def wrap_output(value: Any, schema: Mapping[str, Any]) -> Any:
    """What a model sends to deliver `value` under a schema from `output_schema`."""
    return {_WRAPPER: value} if _WRAPPER in schema.get("properties", ()) else value


def unwrap_output(value: Any) -> Any:
    return value[_WRAPPER] if isinstance(value, dict) and value.keys() == {_WRAPPER} else value
