"""pydantic models work wherever a Struct does."""

import json
from datetime import date
from typing import Annotated, Literal

import msgspec
import pytest
from pydantic import BaseModel, Field, field_validator

import trio_claude as tc
from tests.support import run_python
from trio_claude.testing import StructuredOutput, ToolCall


class Part(BaseModel, strict=True):
    name: str = Field(description="In lower case.")
    made: date = Field(alias="madeOn")

    @field_validator("name")
    @classmethod
    def lower(cls, name):
        if name != name.lower():
            raise ValueError("not in lower case")
        return name


class Kit(BaseModel):
    kind: Literal["kit"] = "kit"
    parts: list[Part]
    spares: list["Kit"] = []


class Note(BaseModel):
    kind: Literal["note"]


class Box(msgspec.Struct):
    kits: list[Kit]


PART = {"name": "bolt", "madeOn": "2020-01-02"}
KIT = Kit.model_validate_json(json.dumps({"parts": [PART]}))
EITHER = Annotated[Kit | Note, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Kit, KIT), (list[EITHER], [KIT, Note(kind="note")]), (Box, Box([KIT]))],
    ids=["model", "union", "in-a-struct"],
)
async def test_as_output(model, kind, value):
    model.add(StructuredOutput(value))
    assert (await tc.ask("Go.", model.options(output_type=kind))).output(kind) == value
    assert "In lower case." in json.dumps(model.requests[0].tools["StructuredOutput"])


async def test_a_constraint_that_the_cli_does_not_know_is_told_to_the_model_and_checked(model):
    kind = Annotated[int | float, Field(ge=1, json_schema_extra={"unit": "kg"})]
    model.add(StructuredOutput(0))
    result = await tc.ask("Go.", model.options(output_type=kind))
    [field] = model.requests[0].tools["StructuredOutput"]["input_schema"]["properties"].values()
    assert json.loads(field["description"]) == {"ge": 1, "unit": "kg"}
    with pytest.raises(tc.OutputError, match="greater than or equal to 1"):
        result.output(kind)


def test_a_validator_that_objects_is_an_output_error():
    with pytest.raises(tc.OutputError, match="not in lower case"):
        tc.ResultMessage(structured_output=PART | {"name": "Bolt"}).output(Part)


async def test_as_a_tools_parameters_and_result(model):
    async def pack(
        kit: Kit,
        count: Annotated[int, Field(gt=0, description="How many.")] = 1,
        box: Box | None = None,
    ) -> list[Part]:
        return kit.parts * count + (box.kits[0].parts if box else [])

    good = {"kit": {"parts": [PART]}}
    calls = [
        good | {"count": 2, "box": {"kits": [good["kit"]]}},
        good | {"count": 0},
        {"kit": {"parts": [PART | {"name": "Bolt"}]}},
    ]
    model.add([ToolCall("mcp__python__pack", arguments) for arguments in calls])
    await tc.ask("Go.", model.options(python_tools=[pack]))
    schema = model.requests[0].tools["mcp__python__pack"]["input_schema"]
    assert schema["properties"]["count"]["description"] == "How many."
    assert schema["$defs"]["Part"]["properties"]["name"]["description"] == "In lower case."
    packed, none, upper = model.requests[1].tool_results
    assert json.loads(packed.text) == [PART] * 3
    assert ("greater than 0" in none.text, "not in lower case" in upper.text) == (True, True)


async def test_it_is_not_imported_for_other_types(model):
    program = (
        "import sys, trio_claude as tc\n"
        "def add(a: int) -> int: ...\n"
        "tc.Options(output_type=list[int], python_tools=[add])\n"
        "sys.exit('pydantic' in sys.modules)"
    )
    assert await run_python(model, "-c", program) == (0, "", "")
