"""A field's pattern means to the CLI what it means to its type, or `Options` names the field."""

import re
from typing import Annotated

import msgspec
import pydantic
import pytest

import trio_claude as tc
from trio_claude.testing import StructuredOutput, ToolCall

# Each with a text that it matches, and one that it does not.
BOTH = [
    (r"^\d{3}\-\d{4}$", "555-0199", "5550199"),
    (r"^[\w.+-]+\@\w+\.com$", "josé+a@b.com", "a b@c.com"),
    (r"^\W\#\ \_[\:\-z]$", "!# _-", "é# _-"),
    (r"(?i)^ab|^cd$", "CD", "ef"),
    (r"(?s)\A(?P<one>a).(?i:b)", "a\nB", "ba\nb"),
    (r"(?m)\Aa$", "a\nb", "b\na"),
    ("(?x) ^ a \\ b  # both, [or so\n c $", "a bc", "abc"),
    (r"^[]a][^]a]]}$", "]b]}", "]]]}"),
    (r"^\U0001F600\x41\a$", "😀A\a", "A"),
]
RUST = [
    (r"^(a(?i)b|c)d\z", "Cd", "CD"),
    (r"^[[:alpha:]][[:punct:][:digit:]]$", "a[", "1["),
    (r"^\pL\p{Greek}\P{Lu}\x{e9}$", "aλbé", "abbé"),
]
PYTHON = [
    (r"^(?P<q>['\"]).*(?P=q)(?#closed)\Z", "'a'", "'a\""),
    (r"^a{,2}{b}$", "a{b}", "aaa{b}"),
    (r"(?a)^\w(?<!b)(?=c)", "ac", "éc"),
]


def struct(patterns):
    hints = [Annotated[str, msgspec.Meta(pattern=pattern)] for pattern in patterns]
    return msgspec.defstruct("Form", [(f"f{n}", hint) for n, hint in enumerate(hints)])


def pydantic_model(patterns):
    fields = {f"f{n}": (str, pydantic.Field(pattern=each)) for n, each in enumerate(patterns)}
    return pydantic.create_model("Form", **fields)


def schema(patterns):
    fields = {f"f{n}": {"type": "string", "pattern": each} for n, each in enumerate(patterns)}
    return {"type": "object", "properties": fields}


@pytest.mark.parametrize(
    ("make", "cases"),
    [
        (pydantic_model, BOTH + RUST),
        (struct, BOTH + PYTHON),
        (schema, [(r"^[^]\w[a]$", "\nba", "\néa"), (r"^[\w-.]\-(?<n>a)\k<n>$", "--aa", "--ab")]),
    ],
    ids=["pydantic", "msgspec", "schema"],
)
async def test_the_cli_holds_the_model_to_each_pattern(model, make, cases):
    patterns, *texts = zip(*cases, strict=True)
    good, bad = ({f"f{n}": text for n, text in enumerate(each)} for each in texts)
    model.add(StructuredOutput(bad), StructuredOutput(good))
    kind = make(patterns)
    result = await tc.ask("Go.", model.options(output_type=kind))
    assert re.findall(r"/(f\d+): must match", model.requests[1].tool_results[0].text) == [*bad]
    assert result.output() == good
    assert make is schema or result.output(kind).f0 == good["f0"]


async def test_keys_may_have_a_pattern(model):
    kind = dict[Annotated[str, pydantic.Field(pattern=r"^a\-\d$")], int]
    model.add(StructuredOutput({"a-1": "one"}), StructuredOutput({"a-1": 1}))
    assert (await tc.ask("Go.", model.options(output_type=kind))).output(kind) == {"a-1": 1}


@pytest.mark.parametrize(
    ("kind", "says"),
    [
        (struct(["a", "a++"]), r"Form\.f1 .*possessive"),
        (list[struct(["(?>a)"])], r"Form\.f0 .*atomic"),
        (struct([r"\012"]), r"Form\.f0 .*\\012"),
        (pydantic_model(["[a-z&&[^b]]"]), r"Form\.f0 .*nested"),
        (pydantic_model(["[[:^alpha:]]"]), r"Form\.f0 .*alpha"),
        (pydantic_model(["(?U)a+"]), r"Form\.f0 .*flag U"),
        (schema(["(a"]), "f0 .*unmatched"),
        ({"type": "string", "pattern": "[a"}, "the value .*unmatched"),
    ],
)
def test_a_pattern_that_the_cli_cannot_have_is_refused_with_its_field(kind, says):
    with pytest.raises(tc.OptionsError, match=f"In output_type, {says}"):
        tc.Options(output_type=kind)


async def test_a_python_tools_pattern_is_ours_to_check_and_so_may_be_any(model):
    async def find(code: Annotated[str, msgspec.Meta(pattern=r"(?i)\Aa++\-")]) -> str:
        return code

    model.add([ToolCall("mcp__python__find", {"code": code}) for code in ("AA-", "b")])
    await tc.ask("Go.", model.options(python_tools=[find]))
    assert [told.is_error for told in model.requests[1].tool_results] == [False, True]
