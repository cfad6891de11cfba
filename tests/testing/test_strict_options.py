"""A strict fake refuses an option only if the real CLI would then behave differently."""

import pytest

import trio_claude as tc
from tests.support import bash, is_oldest_cli
from trio_claude.testing import FakeCLI, ToolCall, open_scripted_model

ACCEPTED = [
    {"setting_sources": []},
    {"setting_sources": ["project"]},
    {"skills": []},
    {"settings": {}},
    {"sandbox": {}},
    {"sandbox": {"enabled": False}},
    {"tools": []},
    {"tools": ["Read"]},
    {"disallowed_tools": ["Bash"]},
    {"allowed_tools": ["Bash(*)"]},
    {"fallback_model": "haiku"},
    {"allow_dangerously_skip_permissions": True},
    {"on_elicitation": print},
    {"persist_session": False},
    {"continue_conversation": True},
    {"resume": "old", "resume_session_at": "message"},
    {"permission_mode": "default", "add_dirs": [], "plugins": [], "agents": {}, "extra_args": {}},
]
REFUSED = [
    {"skills": "all"},
    {"skills": ["pdf"]},
    {"settings": {"permissions": {"deny": ["Bash"]}}},
    {"sandbox": {"enabled": True}},
    {"allowed_tools": ["Bash(git *)"]},
    {"disallowed_tools": ["Bash(rm *)"]},
    {"permission_mode": "plan"},
    {"extra_args": {"bare": None}},
]


@pytest.mark.parametrize("fields", ACCEPTED, ids=str)
async def test_what_the_fake_does_anyway_is_accepted(fields):
    assert (await tc.ask("Go.", FakeCLI("Hi.", strict=True).options(**fields))).text == "Hi."


@pytest.mark.parametrize("fields", REFUSED, ids=str)
def test_what_it_would_ignore_is_refused(fields):
    with pytest.raises(tc.OptionsError, match=f"would ignore .*{next(iter(fields))}"):
        FakeCLI(strict=True).options(**fields)


async def add(a: int) -> int:
    return a


ADD = ToolCall("mcp__python__add", {"a": 1})


@pytest.mark.parametrize(
    ("call", "fields", "offered"),
    [
        (bash("true"), {"tools": []}, False),
        (bash("true"), {"tools": ["Read", "Bash"]}, True),
        (bash("true"), {"tools": ["default"]}, True),
        (bash("true"), {"disallowed_tools": ["Bash"]}, False),
        (bash("true"), {"disallowed_tools": ["Bash(*)"]}, False),
        (bash("true"), {"disallowed_tools": ["Read"]}, True),
        (ADD, {"tools": []}, True),
        (ADD, {"disallowed_tools": ["mcp__python"]}, False),
        (ADD, {"disallowed_tools": ["mcp__python__*"]}, False),
    ],
    ids=str,
)
async def test_a_tool_that_is_taken_away_is_not_offered_as_by_the_real_cli(call, fields, offered):
    async def on_the_real_cli():
        async with open_scripted_model([call, "Done."], strict=True) as model:
            async with tc.open_session(model.options(python_tools=[add], **fields)) as session:
                if call is ADD and not offered and is_oldest_cli(session):
                    pytest.skip("This CLI offers the tool, and denies its calls.")
                return await session.ask("Go.")

    async def on_the_fake():
        fake = FakeCLI([call, "Done."], strict=True)
        return await tc.ask("Go.", fake.options(python_tools=[add], **fields))

    for ask in (on_the_real_cli, on_the_fake):
        if offered:
            assert (await ask()).text == "Done."
        else:
            with pytest.raises(AssertionError, match="does not offer"):
                await ask()


async def test_a_cli_path_does_not_take_a_fake_out_of_memory(tmp_path):
    fake = FakeCLI("Hi.", strict=True)
    fake.install(tmp_path)
    assert (await tc.ask("Go.", fake.options(cli_path=tmp_path / "missing"))).text == "Hi."


def test_a_fake_process_refuses_another_cli_path(tmp_path):
    with pytest.raises(TypeError, match="cli_path"):
        FakeCLI().child_options(tmp_path, cli_path="/bin/true")
