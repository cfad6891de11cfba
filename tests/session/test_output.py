import dataclasses
from typing import TypedDict

import msgspec
import pytest

import trio_claude as tc
from trio_claude.testing import StructuredOutput


class Finding(msgspec.Struct):
    line: int
    note: str


@dataclasses.dataclass
class Report:
    findings: list[Finding]


class Summary(TypedDict):
    count: int


class Tree(msgspec.Struct):
    children: "list[Tree]"


class Clash(msgspec.Struct):
    output_value: int


FOUND = Finding(3, "off by one")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Finding, FOUND),
        (Report, Report([FOUND])),
        (Summary, {"count": 1}),
        (list[Finding], [FOUND]),
        (Tree, Tree([Tree([])])),
        (Clash, Clash(1)),
        (int | None, None),
    ],
    ids=["struct", "dataclass", "typeddict", "list", "recursive", "clash", "null"],
)
async def test_output_is_checked_by_the_cli_and_typed(model, kind, value):
    model.add(StructuredOutput({"wrong": "shape"}), StructuredOutput(value))
    result = await tc.ask("Go.", model.options(output_type=kind))
    assert model.requests[1].tool_results[0].is_error
    assert result.output(kind) == value


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "object", "properties": {"n": {"type": "integer"}}}, {"n": 1}),
        (
            {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}},
            [1],
        ),
    ],
)
async def test_a_json_schema_works_too(model, schema, value):
    model.add(StructuredOutput(value))
    result = await tc.ask("Go.", model.options(output_type=schema))
    assert result.output() == value
    with pytest.raises(tc.OutputError, match="does not match") as caught:
        result.output(Finding)
    assert caught.value.result is result


async def test_prose_is_an_output_error_that_keeps_the_cost(model):
    model.add("Looks fine.", "Really, fine.")
    result = await tc.ask("Go.", model.options(output_type=Finding))
    with pytest.raises(tc.OutputError, match="Really, fine") as caught:
        result.output(Finding)
    assert caught.value.result.cost_usd > 0


async def test_a_model_that_never_matches_is_an_output_error(model):
    model.add(*[StructuredOutput({"line": "three"})] * 5)
    with pytest.raises(tc.OutputError, match="never matched") as caught:
        await tc.ask("Go.", model.options(output_type=Finding))
    assert caught.value.result.cost_usd > 0
