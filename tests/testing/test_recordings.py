"""Recording across resumes, and replaying: session by session, and into a store."""

import uuid
from pathlib import Path

import pytest

import trio_claude as tc
from tests.support import RECORDINGS, bash, decode
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.testing import FakeCLI

SAMPLES = Path(__file__).parent


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "store.db")


async def said(store, id):
    return [message.text for message in await Conversations(store).read(id) if message.text]


@pytest.mark.parametrize("recorded_with_store", [False, True])
async def test_a_recording_replays_into_a_store(
    model, run_fake, store, tmp_path, recorded_with_store
):
    capture = tmp_path / "capture"
    model.add(bash("true"), "A", "B")
    live = model.options(record_to=capture, store=store if recorded_with_store else None)
    await tc.ask("b", live.replace(resume=(await tc.ask("a", live)).session_id))
    options = run_fake(FakeCLI.replay(capture), store=store)
    for _ in range(2):
        id = (await tc.ask("x", options)).session_id
        assert (await tc.ask("y", options.replace(resume=id))).session_id == id
        assert await said(store, id) == list("xAyB")
    assert len(await Conversations(store).list()) == 2 + recorded_with_store
    async with tc.query("x", options.replace(store=None)) as turn:
        assert [m async for m in turn if isinstance(m, tc.UnknownMessage)] == []


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_version_1_recordings_replay_into_a_store(path, store):
    messages = decode(path.read_bytes())
    results = [m for m in messages if isinstance(m, tc.ResultMessage)]
    ids = {}
    async with tc.open_session(FakeCLI.replay(path).options(store=store)) as session:
        for result in results:
            async with session.turn("Go.") as turn:
                assert [m async for m in turn][-1].uuid == result.uuid
            ids[turn.result.session_id] = result.session_id
    assert len(ids) == len({result.session_id for result in results})
    saved = await Conversations(store).list()
    assert saved
    for info in saved:
        stored = await Conversations(store).read(info.id)
        assert [m.content for m in stored if isinstance(m, tc.AssistantMessage)] == [
            m.content
            for m in messages
            if isinstance(m, tc.AssistantMessage)
            and (m.session_id, m.parent_tool_use_id) == (ids[info.id], None)
        ]


async def test_a_resume_adds_to_the_recording_which_replays_session_by_session(
    model, run_fake, tmp_path
):
    async def converse(options):
        first = await tc.ask("a", options)
        again = options.replace(resume=first.session_id)
        async with tc.open_session(again):
            pass
        results = [first, await tc.ask("b", options.replace(continue_conversation=True))]
        results += [await tc.ask("c", again.replace(fork_session=True)) for _ in range(2)]
        return [(result.text, result.session_id) for result in results]

    capture = tmp_path / "capture"
    model.add("A", "B", "C", "D")
    live = await converse(model.options(record_to=capture))
    assert [text for text, _ in live] == list("ABCD")
    assert await converse(run_fake(FakeCLI.replay(capture))) == live
    assert (await tc.ask("x", FakeCLI.replay(capture, session=2).options())).text == "C"


async def test_a_resume_that_fails_loses_nothing_and_is_no_session(model, tmp_path):
    options = model.options(record_to=tmp_path / "capture")
    first = await tc.ask("a", options)
    before = (tmp_path / "capture").read_bytes()
    with pytest.raises(tc.ProcessError, match="could not resume"):
        await tc.ask("lost", options.replace(resume=str(uuid.uuid4())))
    await tc.ask("b", options.replace(resume=first.session_id))
    assert (tmp_path / "capture").read_bytes().startswith(before)
    assert (await tc.ask("x", FakeCLI.replay(options.record_to, session=1).options())).text == "b"


async def test_half_a_line_does_not_spoil_the_next_session(tmp_path):
    capture = tmp_path / "capture"
    options = FakeCLI(["A", "B"]).options(record_to=capture)
    id = (await tc.ask("a", options)).session_id
    capture.write_bytes(capture.read_bytes() + b'{"type":"assis')
    await tc.ask("b", options.replace(resume=id))
    assert b'{"type":"assis' in capture.read_bytes().splitlines()
    replayed = FakeCLI.replay(capture).options()
    assert (await tc.ask("x", replayed)).text == "A"
    assert (await tc.ask("y", replayed.replace(resume=id))).text == "B"


async def test_a_recording_of_one_session_is_only_its_stdout(tmp_path):
    await tc.ask("a", FakeCLI().options(record_to=tmp_path / "capture", resume="elsewhere"))
    assert (tmp_path / "capture").read_bytes().startswith(b'{"type":"control_response"')


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
async def test_a_version_2_recording_still_opens(tmp_path, newline):
    sample = (SAMPLES / "recording-v2.ndjson").read_bytes()
    (tmp_path / "saved").write_bytes(sample.replace(b"\n", newline))
    options = FakeCLI.replay(tmp_path / "saved").options()
    async with tc.open_session(options) as session:
        assert (await session.ask("x")).text == "Noted."
        with pytest.raises(tc.ProcessError, match="no more turns"):
            await session.ask("The next is another session's.")
    assert (await tc.ask("y", options.replace(resume=session.session_id))).text == "Plums."


def test_a_later_version_or_a_missing_session_is_refused(tmp_path):
    sample = SAMPLES / "recording-v2.ndjson"
    with pytest.raises(ValueError, match="holds 2 sessions"):
        FakeCLI.replay(sample, session=2)
    (tmp_path / "later").write_bytes(sample.read_bytes().replace(b'"version":2}', b'"version":3}'))
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        FakeCLI.replay(tmp_path / "later")


async def test_a_replay_that_resumes_its_own_original_adds_to_it(store, tmp_path):
    options = FakeCLI(["A"]).options(store=store, record_to=tmp_path / "capture")
    id = (await tc.ask("a", options)).session_id
    await tc.ask("x", FakeCLI.replay(options.record_to).options(store=store, resume=id))
    assert await said(store, id) == list("aAxA")
