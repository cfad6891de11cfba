"""With a store, an answered turn is never lost, and a conversation has one writer."""

import json
import os
import pickle
import re
import shutil
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
import trio
import trio.testing

import trio_claude as tc
from tests.support import FOREVER, bash, first_delta, needs, next_result, python, read_until, until
from trio_claude.conversations import (
    ConversationInfo,
    Conversations,
    PostgresStore,
    Record,
    SQLiteStore,
)
from trio_claude.testing import FakeCLI, Text, ToolCall, check_store

HOST = """
import os, pickle, sys, trio, trio_claude as tc
async def main():
    async with tc.open_session(pickle.load(sys.stdin.buffer)) as session:
        for prompt in sys.argv[1:]:
            result = await session.ask(prompt)
        print(result.session_id, result.total_cost_usd, "end", flush=True)
        os.kill(os.getpid(), 9)
trio.run(main)
"""


def elsewhere(model, tmp_path, **fields):
    """Another machine: the first one's files are gone, and HOME and cwd differ."""
    shutil.rmtree(model.cwd.parent / "home", ignore_errors=True)
    root = tmp_path / uuid.uuid4().hex
    (root / "cwd").mkdir(parents=True)
    return model.options(cwd=root / "cwd", env={"HOME": str(root)}, **fields)


def history(model):
    return json.dumps(model.requests[-1].body["messages"])


async def when_free(options):
    with trio.fail_after(30):
        while True:
            try:
                return await tc.ask("three", options)
            except tc.ConversationBusyError:
                await trio.sleep(0.1)


def test_conformance(make_store):
    before = set(os.listdir("/dev/fd"))
    check_store(make_store(lease_seconds=1))
    assert set(os.listdir("/dev/fd")) <= before, "Nothing is held open while unused."


class Unfenced(SQLiteStore):
    def renew(self, lease):
        pass


def test_the_conformance_tests_can_fail(tmp_path):
    with pytest.raises(AssertionError, match="not renew a lease that was released"):
        check_store(Unfenced(tmp_path / "store.db"))


async def test_a_killed_hosts_conversation_goes_on_elsewhere(model, make_store, tmp_path):
    store = make_store(lease_seconds=1)
    async with python("-c", HOST, "kumquat", "medlar") as host:
        await host.stdin.send_all(pickle.dumps(model.options(store=store)))
        id, cost, _ = (await read_until(host.stdout, b"end")).decode().split()
        assert await host.wait() == -9
    result = await when_free(elsewhere(model, tmp_path, store=store, resume=id))
    assert re.findall("kumquat|medlar|three", history(model)) == [
        *["kumquat"] * 2,
        *["medlar"] * 2,
        "three",
    ]
    assert (result.session_id, result.total_cost_usd) == (id, pytest.approx(float(cost) * 1.5))
    texts = [message.text for message in await Conversations(store).read(id)]
    assert texts == ["kumquat", "kumquat", "medlar", "medlar", "three", "three"]


async def test_everything_comes_back(model, make_store, tmp_path):
    store, job = make_store(), {"description": "job", "prompt": "Inner."}
    model.add(bash("seq 30000"), ToolCall("Agent", job), "Inner done.", Text(["nul\0", " \ud83d"]))
    model.add(["Half", FOREVER])
    async with tc.open_session(model.options(store=store, allowed_tools=["Bash"])) as session:
        async with session.turn("Go.") as turn:
            assert not [m async for m in turn if isinstance(m, tc.UnknownMessage)]
        async with session.turn("Cancelled.") as turn:
            await first_delta(turn)
    id, conversations = session.session_id, Conversations(store)
    assert "nul\0 \ufffd" in [message.text for message in await conversations.read(id)]
    for fork in (False, True, False):
        options = elsewhere(model, tmp_path, store=store, resume=id, fork_session=fork)
        async with tc.open_session(options) as session:
            await session.ask("Back.")
            path = re.search(r"saved to: (/\S+?\.txt)", history(model))[1]
            model.add(ToolCall("Read", {"file_path": path, "offset": 29999, "limit": 2}))
            await session.ask("Read it.")
        assert "30000" in model.requests[-1].tool_results[0].text
        assert ("Half" in history(model), Path(path).exists()) == (True, False)  # noqa: ASYNC240
        assert (session.session_id != id) == fork
        id = session.session_id
        [agent] = await conversations.subagents(id)
        assert (await conversations.read(id, subagent=agent))[-1].text == "Inner done."


async def test_compaction_and_clear_come_back(model, tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    model.add("a", "b", "<summary>A summary.</summary>")
    async with tc.open_session(model.options(store=store)) as session:
        for prompt in ("kumquat", "two", "/compact"):
            first = await session.ask(prompt, expand=True)
        await session.ask("/clear", expand=True)
        await session.ask("medlar")
        await tc.ask("Back.", model.options(store=store, resume=first.session_id))
        assert re.findall("kumquat|A summary|medlar", history(model)) == ["A summary"]
    await tc.ask("Back.", elsewhere(model, tmp_path, store=store, resume=session.session_id))
    assert set(re.findall("kumquat|A summary|medlar", history(model))) == {"medlar"}
    latest = await tc.ask("Latest.", model.options(store=store, continue_conversation=True))
    assert latest.session_id == session.session_id


async def test_a_second_opener_is_refused_until_the_first_has_left(make_store):
    options = FakeCLI().options(store=make_store(lease_seconds=0.8))
    async with tc.open_session(options) as session:
        again = options.replace(resume=(await session.ask("one")).session_id)
        await trio.sleep(1)  # so it has been renewed
        with pytest.raises(tc.ConversationBusyError, match="Another session"):
            await tc.ask("two", again)
    await tc.ask("two", again)
    with pytest.raises(tc.ConversationNotFoundError):
        await tc.ask("two", options.replace(resume=str(uuid.uuid4())))
    with pytest.raises(tc.OptionsError, match="already has"):
        await tc.ask("two", options.replace(session_id=again.resume))


@pytest.mark.parametrize("reads_late", [False, True])
async def test_a_writer_that_lost_its_lease_adds_nothing(tmp_path, caplog, reads_late):
    store = Unfenced(tmp_path / "store.db", lease_seconds=0.2)
    async with tc.open_session(FakeCLI().options(store=store)) as stalled:
        id = (await stalled.ask("one")).session_id
        await when_free(FakeCLI().options(store=store, resume=id))
        with pytest.raises(tc.ConversationBusyError, match="lost its lease") as caught:
            async with stalled.turn("late") as turn:
                if reads_late:
                    await until(lambda: "has not taken the end" in caplog.text)
                await turn.wait()
        assert caught.value.result.text == "late"
        with pytest.raises(tc.ConversationBusyError):
            await stalled.ask("later")
    assert b"late" not in b"".join(record.data for record in store.load(id))


@pytest.mark.parametrize("on", ["real", "fake"])
async def test_a_reused_cli_has_given_up_a_conversation_when_its_block_is_left(model, tmp_path, on):
    store = SQLiteStore(tmp_path / "store.db")
    options, pids = (model if on == "real" else FakeCLI()).options(store=store), set()
    async with tc.open_pool(options, size=1, reuse=True) as pool:
        for prompt in ("kumquat", "medlar"):
            async with pool.session() as session:
                id = (await session.ask(prompt)).session_id
            store.release(store.acquire(id))
            pids.add(session.pid)
            await tc.ask("Back.", options.replace(resume=id))
            assert prompt.encode() in b"".join(record.data for record in store.load(id))
    assert len(pids) == 1


@needs("initdb")
async def test_an_outage_fails_the_turn_and_a_later_commit_catches_up(server, monkeypatch):
    monkeypatch.setattr("trio_claude.conversations._saver._RETRY_FOR", 0.3)
    store = PostgresStore(server.url)
    async with tc.open_session(FakeCLI().options(store=store)) as session:
        await session.ask("one")
        server.stop()
        try:
            with pytest.raises(tc.StoreError, match="not saved") as caught:
                async with session.turn("two") as turn:
                    await turn.wait()
            assert (caught.value.result.text, turn.result) == ("two", None)
            await session.send("three")
            with pytest.raises(tc.StoreError):
                await next_result(session.messages())
            with pytest.raises(tc.StoreError):
                await tc.ask("never", FakeCLI().options(store=store))
        finally:
            server.start()
        await session.ask("four")
        saved = await Conversations(store).read(session.session_id)
    assert [message.text for message in saved][::2] == ["one", "two", "three", "four"]


async def test_cancellation_does_not_wait_for_a_hung_store(tmp_path, caplog):
    hung, release = threading.Event(), threading.Event()

    class Hanging(SQLiteStore):
        def append(self, *args):
            hung.set()
            release.wait()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tc.ask, "Go.", FakeCLI().options(store=Hanging(tmp_path / "store.db")))
        await until(hung.is_set)
        nursery.cancel_scope.cancel()
    assert "has not taken the end" in caplog.text
    release.set()


async def test_a_turn_counts_as_saved_though_what_follows_it_is_not(tmp_path, caplog):
    began, gates = threading.Event(), [threading.Event(), threading.Event()]
    next_gate = iter(gates).__next__

    class Slow(SQLiteStore):
        def append(self, *args):
            began.set()
            next_gate().wait()
            super().append(*args)

    async with tc.open_session(FakeCLI().options(store=Slow(tmp_path / "store.db"))) as session:
        await session.send("Go.")
        await until(began.is_set)
        await session.add_context("More.")
        await trio.testing.wait_all_tasks_blocked()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.aclose)
            await trio.testing.wait_all_tasks_blocked()
            gates[0].set()
    gates[1].set()
    assert "has not taken the end" in caplog.text
    assert (await next_result(session.messages())).text == "Go."


def test_an_append_past_the_end_is_refused(make_store):
    store, id = make_store(), str(uuid.uuid4())
    lease, records = store.acquire(id), [Record("", b"%d" % number) for number in range(50)]
    info = ConversationInfo(id, "", None, datetime.now(UTC))
    with pytest.raises(tc.StoreError, match="lost the end"):
        store.append(lease, 1, records, info)
    store.append(lease, 0, records, info)
    assert store.load(id) == records
    store.release(lease)


async def test_a_cli_that_saves_nothing_is_an_error(model, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude" / "projects").touch()
    options = model.options(store=SQLiteStore(tmp_path / "store.db"), env={"HOME": str(tmp_path)})
    with pytest.raises(tc.StoreError, match="mirrored nothing"):
        await tc.ask("Go.", options)


@needs("initdb")
def test_stores_share_ten_connections(server):
    stores = [PostgresStore(f"{server.url}?application_name=counted") for _ in range(40)]
    with ThreadPoolExecutor(40) as pool:
        leases = list(pool.map(lambda store: store.acquire(str(uuid.uuid4())), stores))
    with psycopg.connect(server.url) as connection:
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'"
        assert 1 <= connection.execute(query).fetchone()[0] <= 10
    for lease in leases:
        stores[0].release(lease)


async def test_version_1_opens_and_a_newer_one_is_left_alone(tmp_path):
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(Path(__file__).with_name("store-v1.sql").read_text())
    conversations = Conversations(SQLiteStore(path))
    [info] = await conversations.list()
    assert [m.text for m in await conversations.read(info.id)] == [info.title] * 2 == ["kept"] * 2
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE trio_claude_schema SET version = 2")
    before = path.read_bytes()
    with pytest.raises(tc.StoreError, match="schema version 2"):
        await tc.ask("Go.", FakeCLI().options(store=SQLiteStore(path)))
    assert path.read_bytes() == before
