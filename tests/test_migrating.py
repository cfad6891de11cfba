"""docs/migrating.md is true of the installed claude-agent-sdk, and of this library."""

import builtins
import dataclasses
import inspect
import json
import keyword
import os
import re
import signal
from contextlib import aclosing
from pathlib import Path

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk._errors import MessageParseError

import trio_claude as tc
from tests.support import ROOT, bash, executable, pid_in, running, write
from trio_claude import aio, conversations, launchers
from trio_claude.testing import HttpError

TEXT = (ROOT / "docs" / "migrating.md").read_text()
PAGE = re.sub(r"```.*?```", "", TEXT, flags=re.DOTALL)  # test_docs.py runs the snippets


def exported(*modules):
    return {name: getattr(module, name) for module in modules for name in module.__all__}


# With the page's names for instances, and the unexported error that it mentions.
THEIRS = exported(sdk) | {
    "client": sdk.ClaudeSDKClient,
    "result": sdk.ResultMessage,
    "MessageParseError": MessageParseError,
    "SyncHookJSONOutput": sdk.types.SyncHookJSONOutput,
    "AsyncHookJSONOutput": sdk.types.AsyncHookJSONOutput,
}
OURS = exported(tc, conversations, launchers) | {
    "session": tc.Session,
    "turn": tc.Turn,
    "result": tc.ResultMessage,
    "trio_claude": tc,
    "aio": aio,
}


def members(thing):
    """Its attributes, fields and parameters, and the parameters of its methods."""
    names = {*dir(thing), *getattr(thing, "__annotations__", ())}
    for function in (thing, *(vars(thing).values() if inspect.isclass(thing) else ())):
        if inspect.isfunction(function):
            names |= {*inspect.signature(function).parameters}
    return names


def unknown(text, *libraries):
    """The names in `text`'s code spans that no library has. A single letter is a placeholder."""
    known = {*dir(builtins), *keyword.kwlist}
    for library in libraries:
        known = known.union(library, *map(members, library.values()))

    def exists(name):
        owner, _, member = name.partition(".")
        if member:
            return any(member in members(lib[owner]) for lib in libraries if owner in lib)
        return name in known or len(name) == 1

    code = re.sub(r'".*?"', "", " ".join(re.findall(r"`(.*?)`", text)))
    return [name for name in re.findall(r"[A-Za-z_][\w.]*", code) if not exists(name)]


def rows(text=PAGE):
    """Each table row, as a dict from its column's title to its cell."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        titles, _, *body = ([*map(str.strip, row.split("|")[1:-1])] for row in table.splitlines())
        yield from (dict(zip(titles, cells, strict=True)) for cells in body)


def column(title, text=PAGE):
    return " ".join(row[title] for row in rows(text))


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n#")[0]


def mapped(when):
    """The classes that the table of errors gives for a case: theirs, or `None`, and ours."""
    (row,) = (row for row in rows(section("Errors")) if row["When"] == when)
    theirs, ours = (
        re.search(r"`(\w+)`", row[side]) for side in ("claude-agent-sdk", "trio-claude")
    )
    return theirs and THEIRS[theirs[1]], OURS[ours[1]]


def test_the_page_names_the_installed_release():
    assert f"claude-agent-sdk {sdk.__version__}." in PAGE


def test_every_name_exists_in_the_library_that_it_is_given_to():
    assert unknown(column("claude-agent-sdk"), THEIRS) == []
    assert unknown(column("trio-claude"), OURS) == []
    assert unknown(PAGE, THEIRS, OURS) == []


def test_every_exception_of_the_sdk_is_mapped():
    classes = {name: value for name, value in exported(sdk).items() if inspect.isclass(value)}
    errors = {name for name, value in classes.items() if issubclass(value, BaseException)}
    listed = re.findall(r"`(\w+)`", column("claude-agent-sdk", section("Errors")))
    assert "ResultError" in errors
    assert errors - set(listed) == set()


def test_every_option_and_method_keeps_its_name_or_is_explained():
    options = {field.name for field in dataclasses.fields(sdk.ClaudeAgentOptions)}
    options -= {field.name for field in dataclasses.fields(tc.Options)}
    explained = section("Options") + section("What it has that this lacks")
    assert [name for name in options if not re.search(rf"`{name}\b", explained)] == []
    methods = {name for name in dir(sdk.ClaudeSDKClient) if name[0] != "_"} - {*dir(tc.Session)}
    assert [name for name in methods if f"`client.{name}(" not in section("Calls")] == []


def their_options(model, **fields):
    """The SDK adds `env` to our environment, which conftest.py has scrubbed."""
    bundled = Path(sdk.__file__).parent / "_bundled" / "claude"
    defaults = {"cli_path": bundled, "cwd": model.cwd, "env": dict(model.options().env)}
    return sdk.ClaudeAgentOptions(**defaults | fields)


async def their_query(model, seen, prompt="Go.", **fields):
    async with aclosing(sdk.query(prompt=prompt, options=their_options(model, **fields))) as stream:
        async for message in stream:
            seen.append(message)


async def their_client(model, seen, **fields):
    async with sdk.ClaudeSDKClient(their_options(model, **fields)) as client:
        await client.query("Go.")
        async with aclosing(client.receive_messages()) as stream:
            async for message in stream:
                seen.append(message)


async def our_query(model, seen, prompt="Go.", **fields):
    async with tc.query(prompt, model.options(**fields)) as turn:
        async for message in turn:
            seen.append(message)


async def error_of(read, model, **fields):
    try:
        await read(model, [], **fields)
    except Exception as error:
        return error
    return None


def cli_that(directory, does):
    """A CLI that grants every control request, and meets the prompt with a shell command."""
    script = r"""#!/bin/sh
while read -r frame; do
  id=$(printf %s "$frame" | sed -n 's/.*"request_id": *\("[^"]*"\).*/\1/p')
  [ "$id" ] || { DOES; exit; }
  echo '{"type":"control_response","response":{"subtype":"success","request_id":'$id'}}'
done
"""
    return executable(directory / "cli", script.replace("DOES", does))


async def assert_as_mapped(when, model, **fields):
    theirs, ours = mapped(when)
    errors = [await error_of(read, model, **fields) for read in (their_query, their_client)]
    assert [error and type(error) for error in errors] == [theirs, theirs]
    error = await error_of(our_query, model, **fields)
    assert type(error) is ours
    return errors[0], error


@pytest.mark.parametrize(
    ("when", "option", "name"),
    [
        ("There is no CLI", "cli_path", "absent"),
        ("The CLI is not executable", "cli_path", "plain"),
        ("The working directory is missing", "cwd", "absent"),
    ],
)
async def test_a_failed_start_raises_what_the_page_says(model, tmp_path, when, option, name):
    write(tmp_path / "plain", "")
    await assert_as_mapped(when, model, **{option: tmp_path / name})


@pytest.mark.parametrize(
    ("when", "does"),
    [
        ("The CLI exits with code 0 in mid-turn", "exit 0"),
        ("A line is broken JSON", "echo '{broken'"),
    ],
)
async def test_a_broken_turn_raises_what_the_page_says(model, tmp_path, when, does):
    await assert_as_mapped(when, model, cli_path=cli_that(tmp_path, does))


async def test_both_report_a_crash_and_ours_has_its_words(model, tmp_path):
    cli = cli_that(tmp_path, "echo out of memory >&2; exit 3")
    theirs, ours = await assert_as_mapped("The CLI crashes, or refuses a flag", model, cli_path=cli)
    assert (theirs.exit_code, ours.exit_code) == (3, 3)
    assert ("out of memory" in theirs.stderr, "out of memory" in ours.stderr) == (False, True)


async def test_their_query_yields_a_failed_result_and_then_raises(model):
    model.add(HttpError(400))
    seen = []
    with pytest.raises(mapped("A turn fails")[0]) as caught:
        await their_query(model, seen)
    assert seen[-1].is_error
    assert caught.value.api_error_status == 400


# Its receive_response() drops two inner generators unclosed, which trio warns of.
@pytest.mark.filterwarnings("ignore:Async generator 'claude_agent_sdk:ResourceWarning")
async def test_their_client_yields_a_failed_result_and_raises_nothing(model):
    model.add(HttpError(400))
    async with sdk.ClaudeSDKClient(their_options(model)) as client:
        await client.query("Go.")
        seen = [message async for message in client.receive_response()]
    assert seen[-1].is_error


async def test_our_query_yields_a_failed_result_and_only_waiting_raises(model):
    model.add(HttpError(400))
    async with tc.query("Go.", model.options()) as turn:
        seen = [message async for message in turn]
        with pytest.raises(mapped("A turn fails")[1]) as caught:
            await turn.wait()
    assert seen[-1].is_error
    assert caught.value.result.api_error_status == 400
    assert not isinstance(caught.value, tc.ProcessError)


@pytest.mark.parametrize(("read", "is_ours"), [(their_query, False), (our_query, True)])
async def test_the_defaults_differ(model, read, is_ours):
    write(model.cwd / "note.txt", "medlar")
    write(model.cwd / ".claude/settings.json", '{"permissions": {"defaultMode": "dontAsk"}}')
    model.add(bash("sleep 60 >/dev/null 2>&1 & echo $! >pid"))
    seen = []
    await read(model, seen, "See @note.txt", allowed_tools=["Bash"])
    pid = await pid_in(model.cwd / "pid")
    if stayed := running(pid):
        os.kill(pid, signal.SIGKILL)
    request = model.requests[0]
    init = next(message for message in seen if getattr(message, "subtype", "") == "init")
    like_ours = {
        "system prompt": len(request.system) > 1000,
        "@-paths": "medlar" not in json.dumps(request.body),
        "partial messages": any(hasattr(message, "event") for message in seen),
        "background": "run_in_background"
        not in request.tools["Bash"]["input_schema"]["properties"],
        "permission mode": init.data["permissionMode"] == "default",
        "processes": not stayed,
    }
    assert like_ours == dict.fromkeys(like_ours, is_ours)


async def test_a_hook_that_raises_lets_the_tool_run_only_in_theirs(model):
    async def broken(*_):
        raise KeyError("broken")

    model.add(bash("touch theirs"), "Done.", bash("touch ours"))
    hooks = {"PreToolUse": [sdk.HookMatcher(hooks=[broken])]}
    await their_query(model, [], allowed_tools=["Bash"], hooks=hooks)
    with pytest.raises(KeyError, match="broken"):
        await our_query(model, [], allowed_tools=["Bash"], hooks=[tc.Hook("PreToolUse", broken)])
    assert [name for name in ("theirs", "ours") if (model.cwd / name).exists()] == ["theirs"]
