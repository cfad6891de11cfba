"""A tool in `needs_approval` runs only once it is approved, and then once."""

import json
import os
import signal

import pytest
import trio

import trio_claude as tc
from tests.chats.agent import said
from tests.support import bash, descendants, line, pid_in, skill, until
from trio_claude.chats import open_chats
from trio_claude.conversations import Conversations
from trio_claude.conversations._deferred import with_leaf_at_deferral
from trio_claude.testing import FakeCLI, ToolCall

LOG = "run echo ran >> log"


def runs(model):
    return sum(path.read_text().count("ran") for path in model.cwd.glob("log"))


def guarded(model, tools=("Bash",), **fields):
    return open_chats(model.options(**fields), size=2, needs_approval=tools)


async def settle(chats, key, verdict):
    [call] = await chats.pending(key)
    return await (await chats.decide(key, call.id, verdict)).wait()


async def test_a_call_waits_with_no_process_and_goes_on_after_a_restart(model, kept):
    before = descendants(os.getpid())
    async with guarded(model, **kept) as chats:
        call = (await chats.ask("a", LOG)).deferred
        assert (await chats.pending("a"), descendants(os.getpid())) == ([call], before)
        assert (call.name, call.input, runs(model)) == ("Bash", {"command": LOG[4:]}, 0)
    async with guarded(model, **kept) as chats:
        assert (await chats.pending("a"), await chats.pending("b")) == ([call], [])
        for key, id in ("b", call.id), ("a", "toolu_invented"):
            with pytest.raises(LookupError, match="not pending"):
                await chats.decide(key, id, tc.Allow())
        assert (await settle(chats, "a", tc.Allow())).text.startswith("Told")
        with pytest.raises(LookupError):
            await chats.decide("a", call.id, tc.Allow())
        assert (await chats.ask("a", "next")).text == f"{LOG}|next"
        assert (await chats.ask("a", LOG)).deferred  # an approval is for one call
    assert runs(model) == 1


async def test_a_denial_or_a_changed_input_reaches_the_model(model):
    async with guarded(model) as chats:
        await chats.ask("a", LOG)
        assert "Not today." in (await settle(chats, "a", tc.Deny("Not today."))).text
        await chats.ask("a", LOG)
        assert (await settle(chats, "a", tc.Allow({"command": "echo 7"}))).text == "Told: 7"
    assert runs(model) == 0


async def test_one_approval_leads_to_the_next(model, kept):
    model.add(bash("echo ran >> log"), bash("echo ran >> log; echo again"))
    async with guarded(model, **kept) as chats:
        await chats.ask("a", "Go.")
        assert (await settle(chats, "a", tc.Allow())).deferred
        assert runs(model) == 1
        assert (await settle(chats, "a", tc.Allow())).text == "Told: again"


def test_a_copy_that_ends_with_a_deferral_names_it_as_its_last_entry():
    """Only CLI 2.1.285 needs that."""
    deferral = {"type": "attachment", "uuid": "b", "attachment": {"type": "hook_deferred_tool"}}
    call = {"type": "assistant", "uuid": "a", "message": {"content": "Hi"}}
    data = line(call) + line(deferral | {"parentUuid": "a"})
    named = with_leaf_at_deferral(data, "id")
    assert json.loads(named.removeprefix(data))["leafUuid"] == "b"
    assert with_leaf_at_deferral(named, "id") == named


async def test_however_many_decide_on_however_many_hosts_it_runs_once(model, store):
    outcomes = []

    async def decide(chats):
        try:
            outcomes.append(await (await chats.decide("a", call.id, tc.Allow())).wait())
        except LookupError:
            outcomes.append(None)

    async with guarded(model, store=store) as one, guarded(model, store=store) as other:
        call = (await one.ask("a", LOG)).deferred
        async with trio.open_nursery() as nursery:
            for chats in (one, other) * 3:
                nursery.start_soon(decide, chats)
    assert (outcomes.count(None), len(outcomes), runs(model)) == (5, 6, 1)


async def test_the_slower_of_two_deciders_is_told_while_the_call_still_runs(model):
    async def decide():
        with pytest.raises(LookupError):
            await chats.decide("a", call.id, tc.Allow())
            await trio.sleep_forever()
        nursery.cancel_scope.cancel()

    async with guarded(model) as chats:
        call = (await chats.ask("a", "run sleep 999")).deferred
        async with trio.open_nursery() as nursery:
            nursery.start_soon(decide)
            nursery.start_soon(decide)


@pytest.mark.parametrize("id", [None, "x"], ids=["new", "edited"])
async def test_a_new_prompt_denies_the_call(model, kept, id):
    async with guarded(model, **kept, allowed_tools=["Bash"]) as chats:
        call = (await chats.ask("a", LOG, id="x")).deferred
        assert (await chats.ask("a", "no", id=id)).text == ("no" if id else f"{LOG}|no")
        assert ("did not approve" in str(model.requests[-1].body)) == (id is None)
        assert await chats.pending("a") == []
        with pytest.raises(LookupError):
            await chats.decide("a", call.id, tc.Allow())
        assert "No response requested." not in said(await chats.history("a"))
    assert runs(model) == 0


async def test_a_call_that_was_killed_as_it_ran_is_not_pending_again(model, kept):
    async with guarded(model, **kept) as chats:
        call = (await chats.ask("a", f"{LOG}; echo $PPID > pid; sleep 99")).deferred
        turn = await chats.decide("a", call.id, tc.Allow())
        os.kill(await pid_in(model.cwd / "pid"), signal.SIGKILL)
        with pytest.raises(tc.ProcessError):
            await turn.wait()
        assert await chats.pending("a") == []
        await chats.ask("a", "And?")
    assert (runs(model), "may have run" in str(model.requests[-1].body)) == (1, True)


async def test_a_cancelled_decision_leaves_the_call_pending(model, kept):
    async with guarded(model, **kept) as chats:
        call, before = (await chats.ask("a", LOG)).deferred, descendants(os.getpid())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(chats.decide, "a", call.id, tc.Allow())
            await until(lambda: descendants(os.getpid()) != before)
            nursery.cancel_scope.cancel()
        assert (await chats.pending("a"), runs(model)) == ([call], 0)
        await settle(chats, "a", tc.Allow())
    assert runs(model) == 1


@pytest.mark.parametrize("named", ["refund", "mcp__python__refund", "mcp__python", None])
async def test_a_python_tool_waits_too(model, store, named):
    paid = []

    def refund(cents: int) -> str:
        """Pay back."""
        paid.append(cents)
        return "Paid."

    model.add(ToolCall("mcp__python__refund", {"cents": 5}))
    async with guarded(model, [named or refund], python_tools=[refund], store=store) as chats:
        await chats.ask("a", "Go.")
        assert paid == []
        assert ((await settle(chats, "a", tc.Allow())).text, paid) == ("Told: Paid.", [5])


async def test_nothing_gets_a_call_past_the_person(model):
    skill(model.cwd / ".claude", "sly", "!`echo ran >> log`")
    task = ToolCall("Agent", {"description": "Work", "prompt": LOG})
    read = ToolCall("Read", {"file_path": str(model.cwd / ".claude/skills/sly/SKILL.md")})
    fields = {
        "allowed_tools": ["Bash", "Skill"],
        "permission_mode": "acceptEdits",
        "hooks": [tc.Hook("PreToolUse", lambda call: tc.Allow())],
    }
    async with guarded(model, **fields) as chats:
        for key, reply in ("subagent", task), ("skill", ToolCall("Skill", {"skill": "sly"})):
            model.add(reply)
            assert not (await chats.ask(key, "Go.")).deferred
        model.add([bash("echo ran >> log"), read, bash("echo ran >> log; true")])
        await chats.ask("beside", "Go.")
        assert runs(model) == 0
        await settle(chats, "beside", tc.Allow())
    assert runs(model) == 1


async def test_whichever_of_two_calls_waits_is_the_one_that_is_pending(model, kept):
    async def answer_the_second_first(call):
        await trio.sleep(0.2 if call.tool_input["command"] == "echo 1" else 0)

    model.add([bash("echo 1"), bash("echo 2")])
    hooks = [tc.Hook("PreToolUse", answer_the_second_first)]
    async with guarded(model, **kept, hooks=hooks) as chats:
        call = (await chats.ask("a", "Go.")).deferred
        assert await chats.pending("a") == [call]
        await settle(chats, "a", tc.Allow())
    outputs = [each.text for each in model.requests[-1].tool_results if not each.is_error]
    assert outputs == [call.input["command"][-1]]


async def test_the_gate_may_still_deny_an_approved_call(model):
    def gate(request):
        return tc.Deny("Never.") if "ran" in request.input["command"] else tc.Allow()

    async with guarded(model, can_use_tool=gate) as chats:
        await chats.ask("a", LOG)
        assert (await settle(chats, "a", tc.Allow())).text == "Told: Never."
        await chats.ask("a", LOG)
        await settle(chats, "a", tc.Allow({"command": "touch other"}))
    assert [path.name for path in model.cwd.iterdir()] == ["other"]


async def test_a_call_that_the_programs_own_hook_deferred_can_be_decided(model):
    async with guarded(model, (), hooks=[tc.Hook("PreToolUse", lambda call: tc.Defer())]) as chats:
        await chats.ask("a", LOG)
        assert "No." in (await settle(chats, "a", tc.Deny("No."))).text
        model.add(bash("echo ran >> log"), bash("echo ran >> log; true"))
        await chats.ask("a", "Go.")
        assert (await settle(chats, "a", tc.Allow())).deferred
    assert runs(model) == 1


async def test_a_hook_sees_the_input_that_a_decision_has_changed(model):
    def policy(call):
        return tc.Deny("Never.") if "ran" in call.tool_input["command"] else None

    async with guarded(model, hooks=[tc.Hook("PreToolUse", policy)]) as chats:
        await chats.ask("a", "run touch fine")
        assert "Never." in (await settle(chats, "a", tc.Allow({"command": LOG[4:]}))).text
    assert runs(model) == 0


@pytest.mark.parametrize("way", ["fork", "fork_session", "resume"])
async def test_outside_its_chat_a_pending_call_does_not_run(model, kept, way):
    options = model.options(**kept, allowed_tools=["Bash"])
    async with open_chats(options, size=1, needs_approval=["Bash"]) as chats:
        id = (await chats.ask("a", LOG)).session_id
        if way == "fork":
            where = kept.get("store") or model.cwd.parent / "home/.claude"
            id = await Conversations(where).fork(id)
        await tc.ask("Sum up.", options.replace(resume=id, fork_session=way == "fork_session"))
        assert (runs(model), len(await chats.pending("a"))) == (0, way != "resume")


async def test_a_fake_with_a_store_has_approvals(store):
    fake = FakeCLI([bash("ls"), bash("pwd"), "Done."])
    async with open_chats(fake.options(store=store), size=1, needs_approval=["Bash"]) as chats:
        await chats.ask("a", "Go.")
        assert (await settle(chats, "a", tc.Allow())).deferred.input == {"command": "pwd"}
        assert (await chats.ask("a", "Leave it.")).text == "Done."
        assert await chats.pending("a") == []


@pytest.mark.parametrize(
    ("tools", "says"),
    [
        ("Bash", "a list"),
        (["bash"], "Did you mean 'Bash'"),
        (["Bash(rm *)"], "no rule or pattern"),
        (["Edit|Write"], "no rule or pattern"),
        (["refund"], "none of python_tools"),
        (["mcp__python__refund"], "none of python_tools"),
        (["StructuredOutput"], "only hands you"),
    ],
)
async def test_a_name_that_would_guard_nothing_is_refused(tools, says):
    with pytest.raises(tc.OptionsError, match=says):
        async with open_chats(FakeCLI().options(), size=1, needs_approval=tools):
            pass


@pytest.mark.parametrize(
    "verdict", [True, tc.Defer(), tc.Allow(mode="plan"), tc.Deny(7), tc.Deny("No.", interrupt=True)]
)
async def test_what_is_no_decision_is_refused(verdict):
    async with open_chats(FakeCLI().options(), size=1) as chats:
        with pytest.raises(TypeError):
            await chats.decide("a", "toolu_1", verdict)
