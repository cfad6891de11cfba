"""`PostgresStore` behind a pooler, and on servers that are not set up as they come."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest

import trio_claude as tc
from tests.servers import pgbouncer, postgres
from tests.support import needs, run_python
from trio_claude.conversations import ConversationInfo, Conversations, PostgresStore, Record
from trio_claude.testing import FakeCLI, check_store

pytestmark = needs("initdb", "pgbouncer")


def sql(url, statement):
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def database(server):
    """The URL of an empty one."""
    name = f"d{uuid.uuid4().hex}"
    sql(server.url, f"CREATE DATABASE {name} ENCODING utf8 TEMPLATE template0")
    return server.url.removesuffix("postgres") + name


def write(store, count=1):
    lease = store.acquire(id := str(uuid.uuid4()))
    for number in range(count):
        info = ConversationInfo(id, "", None, datetime.now(UTC))
        store.append(lease, number, [Record("", b"{}\n")], info)
    store.release(lease)
    return len(store.load(id))


def test_behind_pgbouncer_in_transaction_mode(server):
    settings = "SELECT name, setting FROM pg_settings"
    with pgbouncer(server) as url, ThreadPoolExecutor(4) as threads:
        before = sql(url, settings)
        assert [*threads.map(write, [PostgresStore(url)] * 8, [12] * 8)] == [12] * 8
        check_store(PostgresStore(url, lease_seconds=1))
        assert (sql(url, settings), sql(url, "SELECT * FROM pg_prepared_statements")) == (
            before,
            [],
        )


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_with_another_default_isolation(server, database, level):
    name = database.rpartition("/")[2]
    sql(server.url, f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    store = PostgresStore(database)
    with ThreadPoolExecutor(8) as threads:
        assert [*threads.map(write, [store] * 8, [10] * 8)] == [10] * 8
        lease = store.acquire(str(uuid.uuid4()))
        [*threads.map(store.renew, [lease] * 100)]
    store.release(lease)


@pytest.mark.parametrize("limit", ["privileges", "default_transaction_read_only"])
async def test_a_reader_lists_and_reads_but_starts_no_session(database, limit):
    sql(database, f"CREATE ROLE {(role := f'r{uuid.uuid4().hex}')} LOGIN")
    if limit == "privileges":
        sql(database, f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}")
    else:
        sql(database, f"ALTER ROLE {role} SUPERUSER; ALTER ROLE {role} SET {limit} = on")
    store, fake = PostgresStore(database.replace("tests@", f"{role}@")), FakeCLI()
    assert await Conversations(store).list() == []
    with pytest.raises(tc.ConversationNotFoundError):
        await Conversations(store).read(str(uuid.uuid4()))
    for _ in ("no tables", "tables"):
        with pytest.raises(tc.StoreError, match="may write"):
            await tc.ask("never", fake.options(store=store))
        await tc.ask("one", FakeCLI().options(store=PostgresStore(database)))
    newest, _ = await Conversations(store).list()
    assert (len(await Conversations(store).read(newest.id)), fake.prompts) == (2, [])


def test_an_idle_connection_that_the_server_has_closed(server, database):
    store = PostgresStore(f"{database}?application_name=dropped")
    lease = store.acquire(str(uuid.uuid4()))
    drop = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name"
    for call in (lambda: store.list(None, 1), lambda: write(store), lambda: store.release(lease)):
        assert sql(server.url, f"{drop} = 'dropped'") == [(True,)]
        call()
    store.release(store.acquire(lease.id))


async def test_a_crash_loses_no_turn_though_commits_are_asynchronous():
    with postgres() as server:
        store = PostgresStore(server.url)
        await Conversations(store).list()
        server.stop()
        server.start(synchronous_commit="off", wal_writer_delay="10s")
        id = (await tc.ask("kept", FakeCLI().options(store=store))).session_id
        lease = store.acquire(str(uuid.uuid4()))
        server.stop(crash=True)
        server.start()
        assert [message.text for message in await Conversations(store).read(id)] == ["kept"] * 2
        store.renew(lease)
        store.release(lease)


def test_a_writers_settings(database):
    """A writer that froze in mid-commit would hold its row, and a stricter commit is kept."""
    write(store := PostgresStore(f"{database}?options=-csynchronous_commit%3Dremote_apply"))
    sql(
        database,
        """ALTER TABLE trio_claude_records ADD settings TEXT DEFAULT
        current_setting('idle_in_transaction_session_timeout') || ' '
        || current_setting('synchronous_commit')""",
    )
    write(store)
    assert ("15s remote_apply",) in sql(database, "SELECT settings FROM trio_claude_records")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg://user:kumquat@127.0.0.1:{port}/db",
        "postgresql://user:kumquat%zz@127.0.0.1:{port}/db",
        "postgresql://user:kumquat%ff@127.0.0.1:{port}/db",
        "postgresql://user:kumquat@[::1/db",
        "postgresql://user:one@%2Fkumquat@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/kumquat@elsewhere/db",
        "postgresql://127.0.0.1:{port}/db?password=one&kumquat",
        "host=127.0.0.1 port={port} password=one kumquat",
        "postgresql://user:kumquat\0@127.0.0.1:{port}/db",
        b"postgresql://user:kumquat@127.0.0.1/db",
    ],
)
async def test_a_malformed_url_is_not_shown(server, url):
    with pytest.raises((tc.StoreError, tc.OptionsError), match=r"(?i)url") as caught:
        url = url.format(port=server.port) if isinstance(url, str) else url
        await Conversations(PostgresStore(url)).list()
    error = caught.value
    while error:
        assert "kumquat" not in f"{error} {error!r}"
        error = error.__cause__ or error.__context__


async def test_a_sound_url_gets_the_servers_reason(server):
    with pytest.raises(tc.StoreError, match='role "nobody" does not exist'):
        await Conversations(PostgresStore(server.url.replace("tests@", "nobody:a%40b@"))).list()


async def test_the_command_does_not_show_a_malformed_url(model):
    command = ("-m", "trio_claude", "conversations", "--source")
    code, _, err = await run_python(model, *command, "postgresql+psycopg://user:kumquat@/db")
    assert (code, "kumquat" in err, "postgresql://" in err) == (1, False, True)
