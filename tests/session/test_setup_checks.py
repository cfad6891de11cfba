"""Each check of the options runs on what the CLI reports, whatever else it leaves out."""

import pytest

import trio_claude as tc
from trio_claude.testing import ControlReply, Emit, FakeCLI

VERSION = {"claude_code_version": "2.1.358"}


def greeting(**about):
    return {"initialize": ControlReply(VERSION | about)}


def init(**lists):
    return Emit({"type": "system", "subtype": "init", **lists})


@pytest.mark.parametrize(
    ("control", "fields", "says"),
    [
        (greeting(current_permission_mode="plan"), {}, "permission_mode"),
        (greeting(agents=[]), {"agent": "absent"}, "agent is 'absent'"),
        (
            {"get_settings": ControlReply({"effective": {"env": {"A": "theirs"}}})},
            {"env": {"A": "ours"}},
            "sets A",
        ),
        ({"get_settings": ControlReply({"applied": {}})}, {"effort": "low"}, "effort"),
    ],
    ids=["mode", "agent", "env", "effort"],
)
async def test_what_the_handshake_shows_is_refused(control, fields, says):
    with pytest.raises(tc.OptionsError, match=says):
        await tc.ask("Go.", FakeCLI(control=control).options(**fields))


@pytest.mark.parametrize(
    ("lists", "fields", "says"),
    [
        ({"tools": []}, {"output_type": int}, "dropped output_type"),
        ({"skills": []}, {"skills": ["absent"]}, "names 'absent'"),
        ({"plugins": []}, {"plugins": ["."]}, "holds no plugin"),
    ],
    ids=["output_type", "skills", "plugins"],
)
async def test_what_a_turn_shows_is_refused_and_what_it_does_not_is_not(lists, fields, says):
    with pytest.raises(tc.OptionsError, match=says):
        await tc.ask("Go.", FakeCLI(startup=init(**lists)).options(**fields))
    assert (await tc.ask("Go.", FakeCLI().options(**fields))).text == "Go."


async def allow(request):
    return tc.Allow()


def requests_to(fake):
    return [frame["request"]["subtype"] for frame in fake.received if "request" in frame]


async def test_a_cli_that_says_nothing_of_itself_is_asked_nothing_and_that_is_logged(caplog):
    fields = {"env": {"A": "b"}, "can_use_tool": allow, "resume": "old", "title": "New"}
    await tc.ask("Go.", (silent := FakeCLI(control=greeting())).options(**fields))
    assert requests_to(silent) == ["initialize"]
    assert "Could not check the options" in caplog.text
    older = FakeCLI(control=greeting(agents=[]) | {"apply_flag_settings": ControlReply()})
    await tc.ask("Go.", older.options(**fields))
    assert requests_to(older)[1:] == ["rename_session", "get_settings", "apply_flag_settings"]
