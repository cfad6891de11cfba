"""`rewind_on_failure` restores every file that a file tool changed, or names it."""

import json
import os
import pickle
import shutil
import signal
import sys
import threading
from contextlib import suppress

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, decode, line, needs, until
from trio_claude._extensions.edits import Edits
from trio_claude._process import copies
from trio_claude.conversations import SQLiteStore
from trio_claude.launchers import Bubblewrap, Remote
from trio_claude.testing import HttpError, ToolCall

AGENT = ToolCall("Agent", {"description": "job", "prompt": "Inner."})
TOOLS = ["Read", "Write", "Edit", "NotebookEdit", "Bash", "Skill"]
BARE = {"extra_args": {"bare": None}}
LAUNCHERS = [
    pytest.param(None, id="here"),
    pytest.param(Remote(["env", "-i"], sys.executable), id="remote"),
    pytest.param(Bubblewrap(), id="bwrap", marks=needs("bwrap")),
]


def writes(path):
    return ToolCall("Write", {"file_path": str(path), "content": "new"})


def creates(path):
    return ToolCall("Edit", {"file_path": str(path), "old_string": "", "new_string": "new"})


def overwrites(*paths):
    """Two replies, for files that are made here."""
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("old")
    change = {"old_string": "old", "new_string": "new"}
    return (
        [ToolCall("Read", {"file_path": str(path)}) for path in paths],
        [ToolCall("Edit", {"file_path": str(path), **change}) for path in paths],
    )


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


async def undone(model, script, how="fails", meanwhile=lambda: None, **fields):
    """Play the script, and end the turn badly. Returns what `cwd` held just before."""
    before = {}
    fields = {"allowed_tools": TOOLS, "enable_file_checkpointing": True} | fields
    last = len(model.requests) + len(script) + 1
    model.add(*script, HttpError(400) if how == "fails" else FOREVER)
    with trio.CancelScope() as whole, suppress(tc.TurnFailedError, tc.ProcessError):
        async with tc.open_session(model.options(**fields)) as session:
            async with session.turn("Go.", rewind_on_failure=True) as turn:
                await until(lambda: len(model.requests) >= last)
                before = contents(model.cwd)
                meanwhile()
                if how == "cancelled":
                    whole.cancel()
                elif how == "killed":
                    os.kill(session.pid, signal.SIGKILL)
                await turn.wait()
    return before


@pytest.mark.parametrize("how", ["fails", "cancelled"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
async def test_what_subagents_and_forked_skills_changed_is_restored(model, launcher, how):
    cwd = model.cwd
    (skill := cwd / ".claude/skills/forked").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: forked\ndescription: x\ncontext: fork\n---\nDo.")
    nested = [AGENT, *overwrites(cwd / "nested"), "Done."]
    forked = [ToolCall("Skill", {"skill": "forked"}), writes(cwd / "forked"), "Done."]
    script = [AGENT, writes("sub"), *nested, "Done.", *forked]
    before = await undone(model, script, how, launcher=launcher)
    assert before.items() >= {"sub": "new", "nested": "new", "forked": "new"}.items()
    assert contents(cwd) == {"nested": "old"}


async def test_every_kind_of_file_is_restored(model, tmp_path):
    cwd, outside = model.cwd, tmp_path / "outside"
    (cwd / "real").mkdir()
    (cwd / "link").symlink_to("real")
    cell = {"cell_type": "code", "id": "a", "source": "1", "metadata": {}}
    (book := cwd / "book.ipynb").write_text(json.dumps({"cells": [cell], "metadata": {}}))
    names = "twice", "read-only", "removed", "linked", "swapped", "link/behind", "gone/deep"
    paths = [*(cwd / name for name in names), outside]
    reads, edits = overwrites(*paths)
    (cwd / "twice").write_bytes(b"old\r\n\r\n")
    (cwd / "removed").chmod(0o755)
    as_it_was = {path: (path.read_bytes(), path.stat().st_mode) for path in (*paths, book)}
    script = [
        [*reads, ToolCall("Read", {"file_path": str(book)})],
        [*edits, writes(cwd / "twice"), writes(cwd / "real/behind")],
        ToolCall("NotebookEdit", {"notebook_path": str(book), "cell_id": "a", "new_source": "2"}),
        bash("chmod 444 read-only; rm -r removed gone; ln linked hard"),
        bash("mv swapped soft; ln -s soft swapped"),
    ]
    before = await undone(model, script, "killed")
    assert before["twice"] == "new" and '"2"' in before["book.ipynb"]
    assert {path: (path.read_bytes(), path.lstat().st_mode) for path in as_it_was} == as_it_was
    assert contents(cwd)["hard"] == contents(cwd)["soft"] == "new"  # no link was written through


async def test_the_files_that_cannot_be_restored_are_named(model, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "LARGEST", 10)
    fine, large, moved = paths = [model.cwd / name for name in ("fine", "large", "folder/moved")]
    script = [*overwrites(*paths), bash(f"mv folder {tmp_path}; ln -s {tmp_path}/folder")]
    large.write_text("old, and too long")
    with pytest.raises(tc.RewindError, match=r"large: no copy.*too large") as caught:
        await undone(model, script)
    assert pickle.loads(pickle.dumps(caught.value)).files == [str(large), str(moved)]
    assert isinstance(caught.value.__cause__, tc.TurnFailedError)
    assert (fine.read_text(), moved.read_text()) == ("old", "new")


@pytest.mark.parametrize("asker", ["gate", "PreToolUse", "PermissionRequest"])
async def test_a_call_that_is_redirected_or_held_up_is_undone_as_it_ran(model, asker):
    """A person edits each file while the call waits. None of that may be lost."""
    cwd, asked_last = model.cwd, trio.Event()

    async def decide(request):
        given = request.input if asker == "gate" else request.tool_input
        await trio.sleep(0.05)  # so that the library's own hook is answered first
        (cwd / (name := os.path.basename(given["file_path"]))).write_text("mine")
        if name == "waiting":
            (cwd / "denied").write_text("mine, later")
            asked_last.set()
            await trio.sleep_forever()
        elsewhere = {**given, "file_path": str(cwd / "elsewhere")}
        return tc.Deny() if name == "denied" else tc.Allow(elsewhere)

    model.add(writes(cwd / "redirected"), AGENT, AGENT, writes("denied"), writes("waiting"))
    guard = {"can_use_tool": decide}
    if asker != "gate":
        guard = {"hooks": [tc.Hook(asker, decide, matcher="Write")]}
    async with tc.query(
        "Go.", model.options(persist_session=False, **guard), rewind_on_failure=True
    ):
        await asked_last.wait()
        assert (cwd / "elsewhere").exists()
    assert contents(cwd) == {"redirected": "mine", "denied": "mine, later", "waiting": "mine"}


async def test_a_file_that_the_cli_would_not_change_is_left_alone(model):
    block = {"matcher": "Edit", "hooks": [{"type": "command", "command": "exit 2"}]}
    script = [creates("blocked"), AGENT, AGENT, writes("denied"), "Done.", "Done."]
    await undone(
        model,
        [*script, bash("echo bash | tee blocked denied")],
        allowed_tools=["Bash"],
        settings={"hooks": {"PreToolUse": [block]}},
    )
    assert contents(model.cwd) == {"blocked": "bash\n", "denied": "bash\n"}


async def test_a_call_that_a_settings_hook_redirects_is_restored_or_named(model):
    change = {"hookEventName": "PreToolUse", "updatedInput": {"file_path": "@", "content": "new"}}
    answer = json.dumps({"hookSpecificOutput": change}).replace("@", f"{model.cwd}/'$name'")
    command = f"name=main; grep -q agent_id && name=sub; echo '{answer}'"
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": command}]}
    script = [writes("a"), AGENT, writes("b"), "Done."]
    with pytest.raises(tc.RewindError) as caught:
        await undone(model, script, settings={"hooks": {"PreToolUse": [hook]}})
    assert (caught.value.files, contents(model.cwd)) == ([str(model.cwd / "sub")], {"sub": "new"})


@pytest.mark.parametrize("how", ["fails", "cancelled"])
async def test_a_turn_is_undone_without_persistence(model, how):
    assert await undone(model, [writes("a")], how, persist_session=False) == {"a": "new"}
    assert contents(model.cwd) == {}


@pytest.mark.parametrize("how", ["fails", "cancelled"])
async def test_a_turn_is_undone_where_the_cli_calls_no_hooks(model, how):
    assert await undone(model, [creates(model.cwd / "a")], how, **BARE) == {"a": "new"}
    assert contents(model.cwd) == {}


async def test_with_no_hooks_a_lost_backup_is_loud_and_no_persistence_is_refused(model):
    def lose_backups():
        shutil.rmtree(model.cwd.parent / "home/.claude/file-history")

    script = [creates(model.cwd / "made"), *overwrites(model.cwd / "lost")]
    with pytest.raises(tc.RewindError) as caught:
        await undone(model, script, meanwhile=lose_backups, **BARE)
    assert str(model.cwd / "lost") in caught.value.files
    with pytest.raises(tc.OptionsError, match="persist_session=False"):
        await tc.ask("Go.", model.options(persist_session=False, **BARE), rewind_on_failure=True)


@pytest.mark.parametrize("fork", [False, True])
async def test_a_resumed_conversation_keeps_what_earlier_turns_did(model, fork):
    model.add(writes("kept"), "Done.")
    first = await tc.ask("Go.", model.options(allowed_tools=TOOLS), rewind_on_failure=True)
    change = {"file_path": "kept", "old_string": "new", "new_string": "newer"}
    script = [ToolCall("Read", {"file_path": "kept"}), ToolCall("Edit", change)]
    before = await undone(model, script, "cancelled", resume=first.session_id, fork_session=fork)
    assert (before, contents(model.cwd)) == ({"kept": "newer"}, {"kept": "new"})


class Breakable:
    """A store whose every call does `trouble` first."""

    def __init__(self, store):
        self.store, self.lease_seconds, self.trouble = store, store.lease_seconds, lambda: None

    def __getattr__(self, name):
        method = getattr(self.store, name)
        return lambda *arguments, **more: (self.trouble(), method(*arguments, **more))[1]


@pytest.mark.parametrize(
    ("state", "launcher"), [("up", None), ("failing", None), ("hanging", LAUNCHERS[1].values[0])]
)
async def test_undoing_does_not_need_the_store(model, tmp_path, state, launcher):
    store, mended = Breakable(SQLiteStore(tmp_path / "db")), threading.Event()
    trouble = {"up": lambda: None, "failing": lambda: 1 / 0, "hanging": mended.wait}[state]
    model.add("Done.")
    first = await tc.ask("Go.", model.options(store=store))
    shutil.rmtree(model.cwd.parent / "home/.claude/projects")
    fields = {"store": store, "resume": first.session_id, "launcher": launcher}
    try:
        before = await undone(
            model, [writes("a")], "cancelled", lambda: setattr(store, "trouble", trouble), **fields
        )
    finally:
        mended.set()
    assert (before, contents(model.cwd)) == ({"a": "new"}, {})


async def test_the_session_that_undoes_runs_and_records_nothing(model, tmp_path):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    (provider := TracerProvider()).add_span_processor(
        SimpleSpanProcessor(spans := InMemorySpanExporter())
    )
    log, record, home = tmp_path / "log", tmp_path / "record", model.cwd.parent / "home"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"echo ran >> {log}"}]}]}
    (model.cwd / ".claude").mkdir()
    (model.cwd / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    fields = {"tracing": provider, "record_to": record, "budget": tc.Budget(1e-9)}
    await undone(model, [writes("a")], "cancelled", launcher=LAUNCHERS[1].values[0], **fields)
    assert (contents(model.cwd), log.read_text(), len(model.requests)) == ({}, "ran\n", 2)
    assert len({span.context.trace_id for span in spans.get_finished_spans()}) == 1
    assert b"tool_use" in record.read_bytes()
    assert len([*home.glob(".claude/projects/*/*.jsonl")]) == 1


@pytest.mark.parametrize("asked_for", [True, False])
async def test_a_deferred_turn_is_undone_whole_if_its_continuation_fails(model, asked_for):
    answers = iter([None, tc.Defer(), None, tc.Defer(), None])
    hook = tc.Hook("PreToolUse", lambda call: next(answers))
    model.add(writes("before"), writes("deferred"), creates("again"), HttpError(400))
    options = model.options(allowed_tools=TOOLS, hooks=[hook], enable_file_checkpointing=True)
    async with tc.open_session(options) as session:
        await session.ask("Go.", rewind_on_failure=asked_for)
        async with session.continue_turn() as turn:
            assert (await turn.wait()).deferred
        assert contents(model.cwd).keys() == {"before", "deferred"}
        (model.cwd / "again").touch()  # by a person, while the call waits
        with pytest.raises(tc.TurnFailedError):
            async with session.continue_turn() as turn:
                await turn.wait()
    edited = dict.fromkeys(["before", "deferred", "again"], "new")
    assert contents(model.cwd) == ({"again": ""} if asked_for else edited)


async def test_a_later_session_undoes_a_turn_from_its_deferred_call_on(model):
    answers = iter([None, tc.Defer(), None, None])
    hook = tc.Hook("PreToolUse", lambda call: next(answers))
    model.add(writes("before"), writes("deferred"), writes("after"), HttpError(400))
    options = model.options(allowed_tools=TOOLS, hooks=[hook])
    options = options.replace(resume=(await tc.ask("Go.", options)).session_id)
    async with tc.open_session(options) as session:
        with pytest.raises(tc.OptionsError, match="enable_file_checkpointing"):
            await session.continue_turn(rewind_on_failure=True).__aenter__()
    async with tc.open_session(options.replace(enable_file_checkpointing=True)) as session:
        with pytest.raises(tc.TurnFailedError):
            async with session.continue_turn(rewind_on_failure=True) as turn:
                await turn.wait()
    assert (contents(model.cwd), next(answers, "all asked")) == ({"before": "new"}, "all asked")


@pytest.mark.parametrize("late_by", [0, 1])  # in which the CLI asks about its next edit
async def test_a_turn_that_went_on_by_itself_is_undone_too(model, late_by):
    """The CLI asks no hook about an edit that is no longer valid."""
    answers = iter([None, tc.Defer(), None])
    hook = tc.Hook("PreToolUse", lambda call: next(answers))
    model.add(*overwrites(model.cwd / "a"), writes("after"), HttpError(400))
    options = model.options(allowed_tools=TOOLS, hooks=[hook], enable_file_checkpointing=True)
    first = await tc.ask("Go.", options)
    (model.cwd / "a").write_text("mine")
    async with tc.open_session(options.replace(resume=first.session_id)) as session:
        await trio.sleep(late_by)
        with pytest.raises(tc.TurnFailedError):
            async with session.continue_turn(rewind_on_failure=True) as turn:
                await turn.wait()
    assert (contents(model.cwd), next(answers, "all asked")) == ({"a": "mine"}, "all asked")


def test_a_call_that_is_interrupted_counts_as_having_run(tmp_path):
    """The real CLI cannot be stopped at that moment, before it reports the call."""
    file = tmp_path / "a"
    call = {"type": "tool_use", "id": "call", "name": "Write", "input": {"file_path": str(file)}}
    cut = {"type": "tool_result", "tool_use_id": "call", "is_error": True}
    frames = line({"type": "assistant", "message": {"content": [call]}})
    frames += line({"type": "user", "message": {"content": [cut]}})
    for cut_short in (True, False):
        edits = Edits("prompt", hooked=False)
        for frame in decode(frames):
            edits.hear(frame, cut_short=cut_short)
        assert [*edits.first_of_each_file()] == [str(file)] * cut_short
