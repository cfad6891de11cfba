"""No rule in a settings file is dropped in silence, and plan mode leaves the gate in charge."""

import json
import re
import subprocess
import sys

import pytest

import trio_claude as tc
from tests.support import bash, needs, write
from trio_claude._process.settings import may_guard
from trio_claude.launchers import Remote
from trio_claude.testing import ToolCall

DENY = '"permissions": {"deny": ["Bash(touch *)"]}'
FAR = Remote(["env", "-i"], sys.executable)


def place(model, where):
    return {
        "user": model.cwd.parent / "home/.claude/settings.json",
        "project": model.cwd / ".claude/settings.json",
        "local": model.cwd / ".claude/settings.local.json",
    }[where]


def plain(model, monkeypatch, **fields):
    """Options with no `env` of their own, for which the CLI would be asked about its settings."""
    for name, value in model.options().env.items():
        monkeypatch.setenv(name, value)
    return tc.Options(**{"cwd": model.cwd, "allowed_tools": ["Bash"], **fields})


@pytest.mark.parametrize(
    ("where", "text"),
    [
        ("user", f"{{{DENY},}}"),
        ("project", f"{{// A comment.\n{DENY}}}"),
        ("local", f'{{{DENY}, "cleanupPeriodDays": "never"}}'),
    ],
    ids=["comma", "comment", "value"],
)
async def test_a_file_that_the_cli_would_drop_is_refused(model, monkeypatch, where, text):
    write(place(model, where), text)
    with pytest.raises(tc.OptionsError, match=f"{place(model, where)}.*setting_sources"):
        await tc.ask("Go.", plain(model, monkeypatch))
    assert not model.requests


async def test_so_is_one_at_the_root_of_the_repository(model, monkeypatch):
    subprocess.run(["git", "init", "-q", model.cwd], check=True)  # noqa: ASYNC221
    write(place(model, "local"), f"{{{DENY}")
    (below := model.cwd / "below").mkdir()
    with pytest.raises(tc.OptionsError, match=r"settings\.local\.json"):
        await tc.ask("Go.", plain(model, monkeypatch, cwd=below))


async def test_so_is_one_on_another_machine(model):
    write(place(model, "project"), f'{{{DENY}, "model": 1}}')
    with pytest.raises(tc.OptionsError, match=r"settings\.json.*model"):
        await tc.ask("Go.", model.options(launcher=FAR))


async def test_a_file_that_is_left_out_does_not_matter(model):
    write(place(model, "project"), "{")
    assert (await tc.ask("Go.", model.options(setting_sources=["user"]))).text == "Go."


@pytest.mark.parametrize(
    "text",
    ['{"cleanupPeriodDays": "never"}', '{"permissions": {"allow": ["Task",]}}'],
    ids=["value", "comma"],
)
async def test_a_dropped_file_that_guards_nothing_is_logged(model, caplog, text):
    write(place(model, "project"), text)
    assert (await tc.ask("Go.", model.options())).text == "Go."
    assert f"ignores all of {place(model, 'project')}" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("key", ["ask", "hooks", "sandbox", "allowedMcpServers", "disableAutoMode"])
def test_any_kind_of_guard_counts_in_any_encoding(tmp_path, key, encoding):
    (tmp_path / "a").write_text(f'{{"{key}": ', encoding)
    assert may_guard(str(tmp_path / "a"))


def test_a_file_that_cannot_be_read_may_guard(tmp_path):
    assert may_guard(str(tmp_path))


async def test_a_file_of_which_the_cli_skips_only_a_part_is_not_refused(model):
    rules = {"permissions": {"deny": ["bash(", "Bash(touch *)"]}, "hooks": {"Later": []}, "new": 1}
    write(place(model, "project"), json.dumps(rules))
    model.add(bash("touch ran"))
    await tc.ask("Go.", model.options(allowed_tools=["Bash"]))
    assert not (model.cwd / "ran").exists()


@pytest.mark.parametrize("text", [f"{{{DENY},}}", f'{{{DENY}, "a": NaN}}'], ids=["comma", "nan"])
async def test_a_clash_in_env_does_not_hide_a_broken_file(model, tmp_path, text):
    write(place(model, "project"), '{"env": {"BOTH": "theirs"}}')
    write(mine := tmp_path / "mine.json", text)
    with pytest.raises(tc.OptionsError, match=r"mine\.json: Invalid"):
        await tc.ask("Go.", model.options(settings=mine, env={"BOTH": "ours"}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
async def test_files_are_read_as_the_cli_reads_them(model, tmp_path, encoding):
    write(place(model, "project"), "")
    place(model, "project").write_text('{"env": {"BOTH": "é"}}\r\n', encoding)
    (mine := tmp_path / "mine.json").write_text(f'{{\r\n{DENY},\r\n"language": "é"}}', encoding)
    model.add(bash("touch ran"), bash("echo $BOTH"))
    await tc.ask("Go.", model.options(settings=mine, env={"BOTH": "ours"}, allowed_tools=["Bash"]))
    assert not (model.cwd / "ran").exists()
    assert model.requests[-1].tool_results[0].text == "ours"


@pytest.mark.parametrize("more", [{}, {"env": {"BOTH": "ours"}}], ids=["as it is", "merged"])
async def test_a_rule_stays_relative_to_its_file(model, more):
    folder = model.cwd / "a [b] (c)"
    rules = {"permissions": {"deny": ["Read(/secret)"]}, "env": {"BOTH": "theirs"}}
    write(folder / "mine.json", json.dumps(rules))
    (link := model.cwd / "link.json").symlink_to(folder / "mine.json")
    for path in (folder / "secret", model.cwd / "secret"):
        write(path, "kumquat")
        model.add(ToolCall("Read", {"file_path": str(path)}))
    await tc.ask("Go.", model.options(settings=link, **more))
    assert ["kumquat" in r.tool_results[0].text for r in model.requests[1:]] == [False, True]


@needs("bwrap", "socat")
async def test_so_does_a_path_of_the_sandbox(model):
    hidden = {"files": [{"path": "key", "mode": "deny"}]}
    sandbox = {"filesystem": {"denyRead": ["./secret"]}, "credentials": hidden}
    write(mine := model.cwd / "conf/mine.json", json.dumps({"sandbox": sandbox}))
    for name in ("secret", "key", "open"):
        write(mine.with_name(name), f"<{name}>")
    model.add(bash("cat conf/*[ytn]"))
    on = {"enabled": True, "enableWeakerNestedSandbox": True}
    await tc.ask("Go.", model.options(settings=mine, sandbox=on, allowed_tools=["Bash"]))
    assert re.findall(r"<(\w+)>", model.requests[-1].tool_results[0].text) == ["open"]


@pytest.mark.parametrize(
    ("entered", "given"),
    [
        ("at the start", "nothing"),
        ("by the program", "a dict"),
        ("by the model", "nothing"),
        ("by the model", "a file"),
        ("at the start", "a far file"),
        ("by the program", "a flag"),
    ],
)
async def test_in_plan_mode_a_command_that_writes_goes_to_the_gate(model, tmp_path, entered, given):
    write(mine := tmp_path / "mine.json", '{"language": "Welsh"}')
    fields = {
        "nothing": {},
        "a dict": {"settings": {"language": "Welsh"}},
        "a file": {"settings": mine},
        "a far file": {"settings": mine, "launcher": FAR},
        "a flag": {"extra_args": {"settings": str(mine)}},
    }[given]
    if entered == "by the model":
        model.add(ToolCall("EnterPlanMode"))
    model.add(bash("touch ran"))
    mode = "plan" if entered == "at the start" else "default"
    options = model.options(permission_mode=mode, can_use_tool=lambda r: tc.Deny("heron"), **fields)
    async with tc.open_session(options) as session:
        if entered == "by the program":
            await session.set_permission_mode("plan")
        await session.ask("Go.")
    assert "heron" in model.requests[-1].tool_results[0].text
    assert ("Welsh" in str(model.requests[-1].body)) == (given != "nothing")


@pytest.mark.parametrize("given", ["a dict", "a file"])
async def test_a_program_may_choose_auto_mode_for_its_plans(model, tmp_path, given):
    write(mine := tmp_path / "mine.json", '{"useAutoModeDuringPlan": true}')
    settings = mine if given == "a file" else json.loads(mine.read_text())
    async with tc.open_session(model.options(settings=settings)) as session:
        assert (await session.control("get_settings"))["effective"]["useAutoModeDuringPlan"]


async def test_a_start_with_no_settings_file_asks_about_none(model, monkeypatch, caplog):
    with caplog.at_level("DEBUG", "trio_claude"):
        async with tc.open_session(plain(model, monkeypatch)):
            pass
    assert ("initialize" in caplog.text, "get_settings" in caplog.text) == (True, False)
