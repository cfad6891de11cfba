"""With a store, an id can be used again after a kill, and deleted means all of it."""

import os
import pickle
import uuid
from contextlib import suppress

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, needs, python, running, until, write
from trio_claude.conversations import Conversations, Record, SQLiteStore
from trio_claude.launchers import Bubblewrap
from trio_claude.testing import FakeCLI, ToolCall

HOST = """
import pickle, sys, time, trio, trio_claude as tc
from trio_claude.conversations import SQLiteStore
if sys.argv[1] == "nothing":
    SQLiteStore.append = lambda *_: time.sleep(60)
async def main():
    async with tc.open_session(pickle.load(sys.stdin.buffer)) as session:
        print(session.pid, flush=True)
        await session.send("kumquat")
        await trio.sleep_forever()
trio.run(main)
"""


def holding(model, word):
    files = [path for path in model.cwd.parent.rglob("*") if path.is_file()]
    return [path for path in files if model.cwd not in path.parents and word in path.read_bytes()]


@pytest.mark.parametrize(
    ("saved", "fork"), [("nothing", False), ("prompt", False), ("nothing", True)]
)
async def test_a_host_that_is_killed_early_leaves_its_id_usable(model, tmp_path, saved, fork):
    store, id = SQLiteStore(tmp_path / "store.db", lease_seconds=0.4), str(uuid.uuid4())
    options = model.options(store=store, session_id=id)
    if fork:
        origin = await tc.ask("before", model.options(store=store))
        options = options.replace(resume=origin.session_id, fork_session=True)
    model.add(FOREVER)
    async with python("-c", HOST, saved) as host:
        await host.stdin.send_all(pickle.dumps(options))
        pid = int(await host.stdout.receive_some())
        await until(lambda: len(model.requests) > fork)
        await until(lambda: saved == "nothing" or "kumquat" in str(store.load(id)))
    await until(lambda: not running(pid))
    assert holding(model, b"kumquat")
    with trio.fail_after(30):
        while True:
            with suppress(tc.ConversationBusyError):
                assert (await tc.ask("again", options)).session_id == id
                break
    await tc.ask("later", model.options(store=store, resume=id))
    said = ["before"] * 2 * fork + ["again", "again", "later", "later"]
    assert [message.text for message in await Conversations(store).read(id)] == said
    assert b"kumquat" not in b"".join(record.data for record in store.load(id))
    assert [text.strip() for text in model.requests[-1]._prompts()] == said[::2]
    with pytest.raises(tc.OptionsError, match="already has"):
        await tc.ask("never", options)


async def test_a_first_turn_that_was_cancelled_keeps_its_id(model, tmp_path):
    options = model.options(store=SQLiteStore(tmp_path / "db"), session_id=str(uuid.uuid4()))
    model.add(FOREVER)
    async with tc.query("kumquat", options):
        await until(lambda: model.requests)
    with pytest.raises(tc.OptionsError, match="already has"):
        await tc.ask("never", options)


async def test_a_copied_conversation_keeps_its_id(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    async with tc.open_session(FakeCLI().options(store=store)) as session:
        await session.ask("one")
    [_, reply] = await Conversations(store).read(session.session_id)
    id = await Conversations(store).fork(session.session_id, reply.uuid)
    with pytest.raises(tc.OptionsError, match="already has"):
        await tc.ask("never", FakeCLI().options(store=store, session_id=id))


@pytest.mark.parametrize("launcher", [None, pytest.param(Bubblewrap(), marks=needs("bwrap"))])
async def test_deleted_means_all_of_it(model, make_store, launcher):
    store, id, file = make_store(), str(uuid.uuid4()), str(model.cwd / "file")
    options = model.options(
        store=store,
        launcher=launcher,
        allowed_tools=["Bash", "Write"],
        enable_file_checkpointing=True,
        background_tasks=True,
    )
    other = await tc.ask("medlar", options)
    work = [
        bash("yes kumquat | head -30000"),
        bash("echo kumquat", run_in_background=True),
        *(ToolCall("Write", {"file_path": file, "content": f"kumquat {n}"}) for n in range(2)),
        ToolCall("Agent", {"description": "job", "prompt": "kumquat", "run_in_background": False}),
    ]
    for how in ({"session_id": id}, {"resume": id}):
        model.add(*work, "Inner done.", "Done.")
        await tc.ask("kumquat", options.replace(**how))
    assert len(holding(model, b"kumquat")) >= 3
    await Conversations(store).delete(id)
    assert (holding(model, b"kumquat"), [*model.cwd.parent.rglob(f"*{id}*")]) == ([], [])
    assert holding(model, b"medlar") and await Conversations(store).read(other.session_id)
    await tc.ask("again", options.replace(session_id=id))
    assert [message.text for message in await Conversations(store).read(id)] == ["again"] * 2


async def test_an_id_is_free_though_its_plain_copy_was_out_of_reach(model, tmp_path):
    store, home = SQLiteStore(tmp_path / "store.db"), model.cwd.parent / "home"
    id = (await tc.ask("kumquat", model.options(store=store))).session_id
    os.rename(home, tmp_path / "away")
    await Conversations(store).delete(id)
    os.rename(tmp_path / "away", home)
    await tc.ask("again", model.options(store=store, session_id=id))
    assert "kumquat" not in str(model.requests[-1].body)


async def test_a_plain_copys_place_of_version_1(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    id = (await tc.ask("one", FakeCLI().options(store=store))).session_id
    write(copy := tmp_path / "projects" / "-a" / f"{id}.jsonl", "")
    lease = store.acquire(id)
    place = b'{"version":1,"config":"%b","temp":"%b"}' % (bytes(tmp_path), bytes(tmp_path))
    store.append(lease, lease.length, [Record("trio-claude-plain-copy", place)], lease.info)
    store.release(lease)
    await Conversations(store).delete(id)
    assert not copy.exists()
