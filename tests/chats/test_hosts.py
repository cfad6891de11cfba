"""Several hosts on one store."""

import threading

import pytest
import trio

import trio_claude as tc
from tests.chats.agent import hanging, said
from tests.servers import postgres
from tests.support import FOREVER, needs, until
from trio_claude._pool.slots import Slots
from trio_claude.chats import open_chats
from trio_claude.chats._in_store import ChatInStore
from trio_claude.chats._saving import TurnWriter
from trio_claude.conversations import PostgresStore, Record, SQLiteStore
from trio_claude.conversations._files import TRANSCRIPT
from trio_claude.conversations._sql import LastLease
from trio_claude.testing import FakeCLI


async def take_turns(model, store):
    options = model.options(store=store)
    async with open_chats(options, size=1) as one:
        async with open_chats(options, size=1) as other:
            for n, chats in enumerate([one, other, one, one, other, one], 1):
                result = await chats.ask("a", str(n), if_busy="refuse")
                assert result.text == "|".join("123456"[:n])
            stored = store.load(result.session_id)
        assert store.load(result.session_id) == stored  # though that CLI wrote as it exited
        assert said(await one.history("a"))[::2] == [*"123456"]


async def test_any_host_serves_the_next_turn(model, store, caplog):
    await take_turns(model, store)
    assert caplog.text == ""


@needs("initdb")
async def test_any_host_serves_the_next_turn_on_postgres(model):
    with postgres() as server:
        await take_turns(model, PostgresStore(server.url))


async def test_a_turn_waits_for_another_hosts_and_holds_no_place_meanwhile(model, store):
    options, answers = model.options(store=store), []

    async def ask():
        answers.append((await other.ask("a", "2")).text)

    async with open_chats(options, size=1) as one, open_chats(options, size=1) as other:
        await other.ask("a", "1")
        await hanging(one, "a")
        with pytest.raises(tc.ConversationBusyError):
            await other.ask("a", "never", if_busy="refuse")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
            await trio.testing.wait_all_tasks_blocked()
            assert ((await other.ask("b", "free")).text, answers) == ("free", [])
            await one.interrupt("a")
    assert answers == ["1|hang|2"]


async def test_a_chat_that_was_deleted_and_is_as_long_again_is_another(store):
    fakes = FakeCLI(), FakeCLI()
    async with open_chats(fakes[0].options(store=store), size=1) as one:
        async with open_chats(fakes[1].options(store=store), size=1) as other:
            id = (await one.ask("a", "old")).session_id
            length = len(store.load(id))
            await other.delete("a")
            await other.ask("a", "new")
            assert len(store.load(id)) == length
            await one.ask("a", "next")
            assert said(await one.history("a")) == ["new", "new", "next", "next"]
            assert len(fakes[0].launches) == 2


async def test_the_lease_is_kept_while_a_cli_is_slow_to_come(tmp_path, monkeypatch):
    class Counting(SQLiteStore):
        renewals = 0

        def renew(self, lease):
            Counting.renewals += 1
            super().renew(lease)

    async def take(self):
        await until(lambda: Counting.renewals >= 2)
        return await real(self)

    real = Slots.take
    monkeypatch.setattr(Slots, "take", take)
    async with open_chats(FakeCLI().options(store=Counting(tmp_path / "db", 0.4)), size=1) as chats:
        assert (await chats.ask("a", "1")).text == "1"


async def test_a_call_that_was_abandoned_before_its_thread_began_takes_no_lease(store):
    storage = ChatInStore("id", tc.Options(), store)
    await storage.close()
    await storage.take()
    assert store.acquire("id").epoch == 1


async def test_a_turns_last_commit_gives_the_lease_back_and_no_earlier_one_does(tmp_path):
    class Counting(SQLiteStore):
        releases = appends = 0

        def release(self, lease):
            Counting.releases += 1
            super().release(lease)

        def append(self, *args):
            super().append(*args)
            Counting.appends += 1

    store = Counting(tmp_path / "db", 2)
    async with open_chats(FakeCLI(["One.", FOREVER]).options(store=store), size=1) as chats:
        id = (await chats.ask("a", "1")).session_id
        assert Counting.releases == 0
        store.release(store.acquire(id))
        before = Counting.appends
        await chats.start_turn("a", "2")
        await until(lambda: Counting.appends > before)
        with pytest.raises(tc.ConversationBusyError):
            store.acquire(id)


async def test_a_last_commit_that_is_repeated_leaves_the_chat_free(tmp_path):
    class Unsure(SQLiteStore):
        failures = 1

        def append(self, lease, *args):
            super().append(lease, *args)
            if isinstance(lease, LastLease) and self.failures:
                self.failures -= 1
                raise OSError("The reply was lost.")

    store = Unsure(tmp_path / "db")
    async with open_chats(FakeCLI().options(store=store), size=1) as chats:
        await chats.ask("a", "1")
        assert store.failures == 0
        await chats.ask("a", "2", if_busy="refuse")
        assert said(await chats.history("a")) == [*"1122"]


def test_a_renewal_that_the_last_commit_would_overtake_leaves_the_chat_free(tmp_path):
    renewing, committed = threading.Event(), threading.Event()

    class Slow(SQLiteStore):
        def renew(self, lease):
            renewing.set()
            committed.wait(0.2)  # in vain, if the commit waits for this
            super().renew(lease)

    store = Slow(tmp_path / "db")
    writer = TurnWriter(store, "id")
    writer.take()
    writer.is_in_turn = True
    writer.add(Record(TRANSCRIPT, b"{}\n"))
    (renewal := threading.Thread(target=writer.renew)).start()
    renewing.wait()
    writer.save_and_give_back()
    committed.set()
    renewal.join()
    writer.finish()
    store.release(lease := store.acquire("id"))
    assert lease.length == 1


async def test_a_turn_that_the_store_refuses_is_no_answer_and_no_history(tmp_path, monkeypatch):
    class Failing(SQLiteStore):
        is_down = False

        def append(self, *args):
            if Failing.is_down:
                raise OSError("The disk is full.")
            super().append(*args)

    monkeypatch.setattr("trio_claude.conversations._saver._RETRY_FOR", 0)
    async with open_chats(FakeCLI().options(store=Failing(tmp_path / "db")), size=1) as chats:
        await chats.ask("a", "1")
        Failing.is_down = True
        with pytest.raises(tc.StoreError, match="disk is full"):
            await chats.ask("a", "2")
        Failing.is_down = False
        await chats.ask("a", "3", if_busy="refuse")
        assert said(await chats.history("a")) == ["1", "1", "3", "3"]
