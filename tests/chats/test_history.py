"""Keys, ids and what a chat remembers, on the real CLI."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

import trio_claude as tc
from tests.chats.agent import hanging, prompts, said
from tests.support import descendants, line, needs, transcript, until, write
from trio_claude.chats import open_chats
from trio_claude.chats._past import name_entry
from trio_claude.chats._turn import ChatTurn
from trio_claude.chats._undo import recover
from trio_claude.chats._view import view_of
from trio_claude.conversations import Conversations
from trio_claude.launchers import Bubblewrap, Remote
from trio_claude.testing import FakeCLI, StructuredOutput


def conversations(model, kept):
    return Conversations(kept.get("store") or model.cwd.parent / "home/.claude")


async def test_keys_never_collide_and_keep_their_ids():
    keys = [("a", "b"), "a/b", ("a/b",), "", (), ("",), ("", ""), "ab", ("a:1:b",), ("ab", "")]
    keys += ["\ud83d\ude00", "😀", "\ud800", "\ud801", "\0", "é", "e\u0301"]
    async with open_chats(FakeCLI().options(), size=1) as chats:
        assert len({*map(chats.conversation_id, keys)}) == len(keys)
        assert (
            chats.conversation_id(("team-1", "thread-7")) == "bad0f0a9-3a47-4d94-b427-afd39168f4a9"
        )
        assert chats.conversation_id("é") == "1f236a20-009e-4c11-b89d-c7e5c8a3f4e0"
        for key in (7, ["a"], ("a", 7), (("a",),), None):
            with pytest.raises(TypeError, match="key is a str"):
                await chats.ask(key, "Hello")


async def test_each_chat_goes_on_with_its_own_history(model, kept):
    options = model.options(**kept)
    async with open_chats(options, size=1) as chats:
        assert (await chats.history("a"), await chats.pending("a")) == ([], [])
        answers = [(await chats.ask(key, text)).text for key, text in ("a1", "a2", "b3", "a4")]
        assert answers == ["1", "1|2", "3", "1|2|4"]
    async with open_chats(options, size=1) as chats:
        result = await chats.ask("b", "5")
        assert (result.text, result.session_id) == ("3|5", chats.conversation_id("b"))
        assert said(await chats.history("b")) == ["3", "3", "5", "3|5"]
    assert said(await conversations(model, kept).read(result.session_id))[-1] == "3|5"


async def test_an_id_that_is_used_again_replaces_its_prompt_and_all_after_it(model, kept):
    options, odd = model.options(**kept), '"\n\0😀/'
    async with open_chats(options, size=1) as chats:
        for id, text in (("", "1"), (odd, "2"), ("c", "3")):
            await chats.ask("a", text, id=id)
        assert (await chats.ask("a", "two", id=odd)).text == "1|two"
        assert (await chats.ask("a", "three", id="c")).text == "1|two|three"  # which is new again
        assert prompts(await chats.history("a")) == [("", "1"), (odd, "two"), ("c", "three")]
    async with open_chats(options, size=1) as chats:
        assert (await chats.ask("a", "three", id="c")).text == "1|two|three"
        assert (await chats.ask("a", "one", id="")).text == "one"
        result = await chats.ask("a", "nameless")
        assert said(await chats.history("a")) == ["one", "one", "nameless", "one|nameless"]
        assert result.total_cost_usd == pytest.approx(8 * result.cost_usd)
        [_, (id, _)] = prompts(await chats.history("a"))
        assert (await chats.ask("a", "named", id=id)).text == "one|named"
    assert (await tc.ask("x", options.replace(resume=result.session_id))).text == "one|named|x"


async def test_a_prompt_from_before_a_compaction_is_shown_and_can_be_replaced(model, kept):
    options = model.options(**kept)
    async with open_chats(options, size=1) as chats:
        for text in "123":
            id = (await chats.ask("a", text, id=text)).session_id
    model.add("A summary.")
    await tc.ask("/compact", options.replace(resume=id), expand=True)
    await conversations(model, kept).rename(id, "Kept")
    async with open_chats(options, size=1) as chats:
        assert [text for _, text in prompts(await chats.history("a"))] == ["1", "2", "3"]
        assert (await chats.ask("a", "two", id="2")).text == "1|two"
    assert [each.title for each in await conversations(model, kept).list()] == ["Kept"]


async def test_a_replacement_that_never_starts_replaces_nothing(model, kept):
    options = model.options(**kept)
    async with open_chats(options, size=1) as chats:
        await chats.ask("a", "1", id="x")
    for broken, error in (
        (options.replace(budget=tc.Budget(1, spent_usd=1)), tc.BudgetError),
        (options.replace(cli_path="/no/claude"), tc.CLINotFoundError),
    ):
        async with open_chats(broken, size=1) as chats:
            with pytest.raises(error):
                await chats.ask("a", "one", id="x")
            assert said(await chats.history("a")) == ["1", "1"]
    async with open_chats(options, size=1) as chats:
        assert (await chats.ask("a", "2")).text == "1|2"


async def test_a_replacement_that_a_hook_blocks_replaces_nothing(model, kept):
    moderate = tc.Hook(
        "UserPromptSubmit", lambda it: tc.Deny("No.") if it.prompt == "bad" else None
    )
    async with open_chats(model.options(**kept, hooks=[moderate]), size=1) as chats:
        await chats.ask("a", "1", id="x")
        for id in "y", "x":
            with pytest.raises(tc.TurnFailedError, match="did not reach"):
                await chats.ask("a", "bad", id=id)
            assert said(await chats.history("a")) == ["1", "1"]
        assert (await chats.ask("a", "2")).text == "1|2"
        assert said(await chats.history("a")) == ["1", "1", "2", "1|2"]


@pytest.mark.parametrize(("prompt", "left"), [("held", ["1", "2"]), ("hang", ["1", "hang"])])
async def test_a_host_that_dies_leaves_the_old_prompt_or_the_new(model, tmp_path, prompt, left):
    async def hold(submitted):
        if submitted.prompt == "held":
            held.set()
            await trio.sleep_forever()

    home, held = model.cwd.parent / "home", trio.Event()
    options = model.options(hooks=[tc.Hook("UserPromptSubmit", hold)])
    async with open_chats(options, size=1) as chats:
        for text in "12":
            await chats.ask("a", text, id=text)
        await chats.start_turn("a", prompt, id="2")
        await until(lambda: held.is_set() or '"content":"hang"' in transcript(model))
        shutil.copytree(home / ".claude/projects", tmp_path / "as it was left")
    shutil.rmtree(home / ".claude/projects")
    shutil.copytree(tmp_path / "as it was left", home / ".claude/projects")
    async with open_chats(options, size=1) as chats:
        assert [text for _, text in prompts(await chats.history("a"))] == left
        assert (await chats.ask("a", "3")).text == "|".join([*left, "3"])
        assert [*home.rglob("trio-claude-undo*")] == []


def test_what_version_1_cut_off_is_put_back(tmp_path):
    write(path := tmp_path / "id.jsonl", "kept\nnew\n")
    write(tmp_path / "id/trio-claude-undo", '{"version":1,"keep":5}\ncut off\n')
    recover(path)
    assert path.read_text() == "kept\ncut off\n"


def test_putting_it_back_may_itself_be_cut_short(tmp_path):
    named = (name_entry("u", "x") + line({"type": "user", "uuid": "u"})).decode()
    write(path := tmp_path / "id.jsonl", named)
    write(tmp_path / "id/trio-claude-undo", f'{{"version":1,"keep":0}}\n{named}more\n')
    recover(path)
    assert path.read_text() == f"{named}more\n"


async def test_in_mid_turn_the_history_ends_where_the_running_turn_begins(model, kept):
    async with open_chats(model.options(**kept), size=1) as chats:
        await chats.ask("a", "1", id="x")
        await chats.ask("a", "2", id="y")
        turn = await hanging(chats, "a", id="y")
        history = await chats.history("a")
        assert (said(history), history[-1].id) == (["1", "1", "hang"], "y")
        assert history[-1].uuid == turn.prompt_id == chats.running("a").prompt_id
        turn.cancel()
        await turn.wait()
        assert chats.running("a") is None
        assert said(await chats.history("a")) == ["1", "1", "hang", "Thinking"]


async def test_a_first_prompts_id_is_on_disk_while_its_turn_runs(model):
    async with open_chats(model.options(), size=1) as chats:
        await hanging(chats, "a", id="my-name")
        files = lambda: model.cwd.parent.glob("home/.claude/projects/*/*.jsonl")  # noqa: E731
        await until(lambda: any("my-name" in path.read_text() for path in files()))


async def test_delete_stops_the_chat_and_leaves_nothing_of_it(model, kept):
    async with open_chats(model.options(**kept, allowed_tools=["Bash"]), size=2) as chats:
        await chats.delete("unknown")
        await chats.ask("a", "run yes kumquat | head -20000")
        await chats.ask("b", "plum")
        turn = await hanging(chats, "a")
        await chats.delete("a")
        assert (turn.result.interrupted, await chats.history("a")) == (True, [])
        files = [path for path in model.cwd.parent.rglob("*") if path.is_file()]
        assert [path for path in files if b"kumquat" in path.read_bytes()] == []
        assert len(await conversations(model, kept).list()) == 1
        assert [(await chats.ask(key, "1")).text for key in "ab"] == ["1", "plum|1"]


async def test_a_resumed_cli_stays_for_the_next_turn_and_goes_with_its_chat(model, kept):
    before = descendants(os.getpid())
    async with open_chats(model.options(**kept), size=1) as chats:
        for _ in range(2):
            await chats.ask("a", "1", id="x")
        assert descendants(os.getpid()) != before
        await chats.delete("a")
        assert descendants(os.getpid()) == before


def test_a_running_prompt_whose_name_is_not_yet_written_is_shown_once():
    turn = ChatTurn("c", "name", prompt="Hi")
    turn.shared = SimpleNamespace(prompt_id="u")
    data = line({"type": "user", "uuid": "u", "message": {"content": "Hi"}})
    assert prompts(view_of("c", data, turn).messages) == [("name", "Hi")]


async def test_a_chat_that_was_changed_from_outside_is_not_served_from_memory(model, kept):
    async with open_chats(model.options(**kept), size=1) as chats:
        id = (await chats.ask("a", "1")).session_id
        await tc.ask("2", model.options(**kept, resume=id))
        assert (await chats.ask("a", "3")).text == "1|2|3"


async def test_typed_output_needs_no_made_up_reply(model, kept):
    model.add(*[StructuredOutput([n]) for n in range(3)])
    async with open_chats(model.options(**kept, output_type=list[int]), size=1) as chats:
        assert [(await chats.ask(key, "Go")).output() for key in "aba"] == [[0], [1], [2]]
        assert len(prompts(await chats.history("a"))) == 2


@needs("bwrap")
async def test_in_a_sandbox(model, kept):
    options = model.options(**kept, launcher=Bubblewrap())
    async with open_chats(options, size=1, needs_approval=["Bash"]) as chats:
        await chats.ask("a", "1", id="x")
        await chats.ask("a", "2", id="y")
        assert (await chats.ask("a", "two", id="y")).text == "1|two"
        call = (await chats.ask("a", "run echo inside")).deferred
        assert (await (await chats.decide("a", call.id, tc.Allow())).wait()).text == "Told: inside"
        assert (await chats.ask("a", "one", id="x")).text == "one"
        await chats.delete("a")
        assert (await chats.ask("a", "new")).text == "new"


async def test_on_another_machine_a_store_is_needed_and_enough(model, store):
    options = model.options(launcher=Remote(["env", "-i"], "/usr/bin/python3"))
    with pytest.raises(tc.OptionsError, match="Give the chats a store"):
        async with open_chats(options, size=1):
            pass
    async with open_chats(options.replace(store=store), size=1) as chats:
        await chats.ask("a", "1")
        await chats.ask("a", "2", id="y")
        assert (await chats.ask("a", "two", id="y")).text == "1|two"


async def test_a_chat_that_version_1_stored_opens_whole(model, store, tmp_path):
    sample = json.loads(await trio.Path(Path(__file__).with_name("chat-v1.json")).read_text())
    await Conversations(store).list()
    with closing(sqlite3.connect(tmp_path / "chats.db")) as database, database:
        for table, rows in sample.items():
            for row in rows:
                values = [each["utf8"].encode() if type(each) is dict else each for each in row]
                database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", values)
    async with open_chats(model.options(store=store), size=1, needs_approval=["Bash"]) as chats:
        history = await chats.history(("user", "1"))
        assert prompts(history) == [("x", "one"), ("y", "run echo no"), ("z", "run echo yes")]
        assert [
            each.approved for each in (await chats._view(("user", "1"))).decisions.values()
        ] == [False]
        [call] = await chats.pending(("user", "1"))
        turn = await chats.decide(("user", "1"), call.id, tc.Allow())
        assert (await turn.wait()).text.startswith("Told: yes")
