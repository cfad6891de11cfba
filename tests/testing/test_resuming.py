"""A fake's script and transcripts, from one session of a conversation to the next."""

import pytest

import trio_claude as tc
from tests.support import bash
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.testing import Crash, FakeCLI, Resume, open_scripted_model


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "store.db")


@pytest.fixture(params=["no-store", "store"])
def kept(request, store):
    return {"store": store} if request.param == "store" else {}


async def said(store, id):
    return [message.text for message in await Conversations(store).read(id) if message.text]


async def test_a_resume_goes_on_with_the_script_and_a_new_session_starts_it(run_fake, kept):
    fake = FakeCLI(["one", "two", "three"])
    options = run_fake(fake, **kept)
    first = await tc.ask("Go.", options)
    resumed = await tc.ask("Go.", run_fake(fake, resume=first.session_id, **kept))
    continued = await tc.ask("Go.", options.replace(continue_conversation=True))
    fresh = await tc.ask("Go.", options)
    assert (first.text, resumed.text, continued.text, fresh.text) == ("one", "two", "three", "one")
    assert first.session_id == resumed.session_id == continued.session_id != fresh.session_id


async def test_a_conversation_moves_between_memory_and_a_process(tmp_path):
    fake = FakeCLI(["one", "two", "three"])
    id = (await tc.ask("Go.", fake.options())).session_id
    assert (await tc.ask("Go.", fake.child_options(tmp_path, resume=id))).text == "two"
    assert (await tc.ask("Go.", fake.options(resume=id))).text == "three"


async def test_a_resume_does_not_repeat_a_crash(run_fake, kept):
    options = run_fake(FakeCLI(["one", Crash(3), "recovered"]), **kept)
    with pytest.raises(tc.ProcessError):
        async with tc.open_session(options) as session:
            id = (await session.ask("Go.")).session_id
            await session.ask("Crash.")
    assert (await tc.ask("Back.", options.replace(resume=id))).text == "recovered"


async def test_continue_takes_the_latest_saved_conversation_of_its_folder(tmp_path):
    options = FakeCLI(["one", "two"]).options(cwd=tmp_path)
    ids = [(await tc.ask("Go.", options)).session_id for _ in range(2)]
    await tc.ask("Go.", options.replace(persist_session=False))
    await tc.ask("Go.", options.replace(cwd="/"))
    assert (await tc.ask("Go.", options.replace(continue_conversation=True))).session_id == ids[1]


async def test_an_unknown_conversation_starts_the_script():
    result = await tc.ask("Go.", FakeCLI(["one"]).options(resume="elsewhere"))
    assert (result.text, result.session_id) == ("one", "elsewhere")


async def test_a_strict_fake_holds_each_session_to_its_part_of_the_script(run_fake, kept):
    options = run_fake(FakeCLI(["one", Resume(), "two", "three"], strict=True), **kept)
    again = options.replace(resume=(await tc.ask("Go.", options)).session_id)
    with pytest.raises(AssertionError, match=r"1 of the script's replies went unused.*three"):
        assert (await tc.ask("Go.", again)).text == "two"
    with pytest.raises(AssertionError, match="run out of replies"):
        async with tc.open_session(options) as session:
            await session.ask("Go.")
            await session.ask("One too many.")


async def test_a_resume_skips_what_the_last_session_left_of_its_part():
    options = FakeCLI(["one", "unsaid", Resume(), "two"]).options()
    again = options.replace(resume=(await tc.ask("Go.", options)).session_id)
    async with tc.open_session(again):  # with no turn, as one that only rewinds
        pass
    assert (await tc.ask("Go.", again)).text == "two"


async def test_unused_replies_are_named_from_their_own_part():
    fake = FakeCLI(["one", "unsaid", Resume(), "two"], strict=True)
    with pytest.raises(AssertionError, match=r"1 of the script's replies went unused.*unsaid"):
        await tc.ask("Go.", fake.options())


def test_resume_stands_between_replies():
    with pytest.raises(TypeError, match="between replies"):
        FakeCLI([["one", Resume()]])


async def test_a_stored_conversation_reads_as_the_real_clis(run_fake, store):
    script = [bash("true"), "A", Resume(), "B", Resume(), "C", Resume(), "D"]

    async def history(options):
        id = (await tc.ask("a", options)).session_id
        await tc.ask("b", options.replace(continue_conversation=True))
        fork = (await tc.ask("c", options.replace(resume=id, fork_session=True))).session_id
        at = next(m.uuid for m in await Conversations(store).read(fork) if m.text == "A")
        before = await said(store, fork)
        await tc.ask("d", options.replace(resume=fork, resume_session_at=at))
        return await said(store, id), before, await said(store, fork)

    async with open_scripted_model(script, strict=True) as model:
        real = await history(model.options(store=store, allowed_tools=["Bash"]))
    assert real == (list("aAbB"), list("aAbBcC"), list("aAdD"))
    fake = FakeCLI(script, strict=True)
    assert await history(run_fake(fake, store=store, allowed_tools=["Bash"])) == real


async def test_a_copy_in_the_store_goes_on_from_a_streamed_message(store):
    options = FakeCLI(["A", "B", "C"]).options(store=store)
    async with tc.open_session(options) as session:
        async with session.turn("a") as turn:
            [answer] = [m async for m in turn if isinstance(m, tc.AssistantMessage)]
        await session.ask("b")
    copy = await Conversations(store).fork(session.session_id, answer.uuid)
    await tc.ask("c", options.replace(resume=copy))
    assert await said(store, copy) == list("aAcC")


async def test_a_resume_carries_the_total_cost_but_not_the_cap_as_the_real_cli(model):
    async def totals(options):
        async with tc.open_session(options) as session:
            results = [await session.ask("Go.") for _ in range(2)]
        each = results[0].total_cost_usd
        again = options.replace(resume=session.session_id, max_budget_usd=1.5 * each)
        async with tc.open_session(again) as session:
            results += [await session.ask("Go."), await session.usage()]
        return [round(result.total_cost_usd / each) for result in results]

    assert await totals(FakeCLI().options()) == await totals(model.options()) == [1, 2, 3, 3]


async def test_a_cleared_conversation_is_a_new_one_that_can_be_resumed():
    options = FakeCLI(["A", "B"]).options()
    async with tc.open_session(options) as session:
        await session.ask("a")
        await session.ask("/clear", expand=True)
    result = await tc.ask("b", options.replace(resume=session.session_id))
    assert (result.text, result.total_cost_usd) == ("B", 0.001)
