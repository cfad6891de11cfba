"""`check_store`: the conformance tests for a `Store`."""

from __future__ import annotations

import pickle
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from .._options.store import ConversationInfo, Lease, Record, Store
from .._protocol.errors import ConversationBusyError

_RECORDS = [Record("", b"\0\xff\\ud83d\n"), Record("tool-results/a.txt", bytes(3_000_000))]


def check_store(store: Store) -> None:
    """Hold a store to the `Store` protocol, or raise an `AssertionError` that names the rule.

    It blocks, and waits for a lease to run out, so give the store a `lease_seconds` of about 1.
    It deletes the conversations that it writes.
    """
    for rule in (_keeps_records, _lists, _has_one_writer, _fences_a_late_writer):
        rule(pickle.loads(pickle.dumps(store)), str(uuid.uuid4()))


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(f"A store must {rule}.")


def _is_refused(call: Callable[[], object]) -> bool:
    try:
        call()
    except ConversationBusyError:
        return True
    return False


def _info(id: str, age: int = 0, cwd: str | None = None) -> ConversationInfo:
    return ConversationInfo(id, "a\0b", cwd, datetime.now(UTC) - timedelta(seconds=age), "tag")


def _remove(store: Store, lease: Lease) -> None:
    store.delete(lease)
    store.release(lease)


def _keeps_records(store: Store, id: str) -> None:
    _require(not store.load(id), "load no records for an unknown id")
    lease, info = store.acquire(id), _info(id)
    for count in (1, 2, 2, 1):
        store.append(lease, 0, _RECORDS[:count], info)
    _require([*store.load(id)] == _RECORDS, "keep records exactly, and skip those that it has")
    store.release(lease)
    later = store.acquire(id)
    _require((later.length, later.info) == (2, info), "give a lease the length and the info")
    _remove(store, later)
    last = store.acquire(id)
    _require(not store.load(id) and last.length == 0, "delete every record")
    _require(lease.epoch < later.epoch < last.epoch, "raise the epoch, even after a deletion")
    store.release(last)


def _lists(store: Store, cwd: str) -> None:
    infos = [_info(str(uuid.uuid4()), age, cwd) for age in (1, 2, 3)]
    leases = [store.acquire(info.id) for info in infos]
    for position in (1, 0, 2):
        store.append(leases[position], 0, _RECORDS[:1], infos[position])
    _require([*store.list(cwd, None)] == infos, "list a folder's conversations, newest first")
    _require([*store.list(cwd, 2)] == infos[:2] and not store.list(None, 0), "obey the limit")
    _require(infos[0] in store.list(None, None), "list every folder's when given none")
    for lease in leases:
        _remove(store, lease)
    _require(not store.list(cwd, None), "not list what was deleted")


def _has_one_writer(store: Store, id: str) -> None:
    leases: list[Lease] = []
    with ThreadPoolExecutor(8) as pool:
        [*pool.map(_is_refused, [lambda: leases.append(store.acquire(id))] * 8)]
    _require(len(leases) == 1, "grant a lease to exactly one of several who ask")
    store.release(leases[0])
    _require(_is_refused(lambda: store.renew(leases[0])), "not renew a lease that was released")


def _fences_a_late_writer(store: Store, id: str) -> None:
    old = store.acquire(id)
    for _ in range(4):
        time.sleep(store.lease_seconds * 0.3)
        store.renew(old)
    _require(_is_refused(lambda: store.acquire(id)), "keep a lease that is renewed")
    time.sleep(store.lease_seconds * 1.1)
    try:
        new = store.acquire(id)
    except ConversationBusyError:
        raise AssertionError("A store must let a lease run out.") from None
    _require(
        _is_refused(lambda: store.append(old, 0, _RECORDS, _info(id)))
        and _is_refused(lambda: store.renew(old))
        and _is_refused(lambda: store.delete(old)),
        "refuse a writer that has lost its lease",
    )
    store.release(old)
    _require(not _is_refused(lambda: store.renew(new)), "ignore the release of a lost lease")
    _remove(store, new)
