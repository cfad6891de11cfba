"""`SQLiteStore` in a process that forks, and with names that are no file's."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import trio_claude as tc
from trio_claude.conversations import SQLiteStore

FORKS = """
import os, sys, threading, time
from datetime import UTC, datetime
from trio_claude.conversations import ConversationInfo, Record, SQLiteStore

def append(lease, number):
    info = ConversationInfo(lease.id, "", None, datetime.now(UTC))
    store.append(lease, number, [Record("", b"x" * 5000)], info)

def keep_writing():
    for number in range(200):
        append(held, number)

store = SQLiteStore(sys.argv[1])
held = store.acquire("parent")
writer = threading.Thread(target=keep_writing)
writer.start()
if sys.argv[2] == "idle":
    writer.join()
else:
    time.sleep(0.01)
(began, say_began), (left, say_left) = os.pipe(), os.pipe()
if os.fork() == 0:
    try:
        append(lease := store.acquire("child"), 0)
        os.write(say_began, b".")
        os.read(left, 1)
        append(lease, 1)
    finally:
        os._exit(sys.exception() is not None)
os.close(say_began)
os.read(began, 1)
writer.join()
store.release(held)
os.write(say_left, b".")
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.parametrize("parent", ["idle", "writing"])
def test_a_fork_loses_nothing(tmp_path, parent):
    subprocess.run([sys.executable, "-c", FORKS, tmp_path / "db", parent], check=True, timeout=60)
    store = SQLiteStore(tmp_path / "db")
    assert (len(store.load("parent")), len(store.load("child"))) == (200, 2)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("name", [":memory:", "file::memory:?cache=shared", "sqlite:///store.db"])
def test_a_name_that_is_no_path_is_refused(name):
    with pytest.raises(tc.OptionsError, match="path of a file"):
        SQLiteStore(name)


def test_a_file_of_that_name_still_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (SQLiteStore("./:memory:").list(None, None), (tmp_path / ":memory:").exists()) == (
        [],
        True,
    )
