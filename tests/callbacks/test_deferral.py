"""A deferred call waits until the program goes on with it, in its own session or a later one."""

import math
import os
import signal
import sys
from dataclasses import dataclass
from functools import partial

import pytest
import trio

import trio_claude as tc
from tests.callbacks import mcp_server
from tests.support import ROOT, bash, environment_for, exists, needs, python, read_until, until
from trio_claude.conversations import SQLiteStore
from trio_claude.launchers import Bubblewrap, Remote
from trio_claude.testing import Delay, FakeCLI, Resume, ToolCall, cancel_everywhere

LOG = bash("echo ran >> log")
ADD = {"a": 2, "b": 3}
STDIO = tc.McpStdioServer(sys.executable, [ROOT / "tests/callbacks/mcp_server.py"])


class Person:
    """A hook that gives these verdicts in turn."""

    def __init__(self, *verdicts):
        self.asked, self._verdicts = [], iter(verdicts)
        self.hooks = [tc.Hook("PreToolUse", self._decide)]

    async def _decide(self, call):
        self.asked.append(call.tool_use_id)
        return next(self._verdicts)


async def go_on(session):
    async with session.continue_turn() as turn:
        return await turn.wait()


async def go_on_later(options, first):
    async with tc.open_session(options.replace(resume=first.session_id)) as session:
        assert session.deferred == first.deferred
        return await go_on(session)


def runs(model):
    return sum(path.read_text().count("ran") for path in model.cwd.glob("log"))


def told(model):
    [result] = model.requests[-1].tool_results
    return result


@pytest.mark.parametrize(
    ("kind", "has_store", "launcher"),
    [
        ("python", False, None),
        ("python", True, None),
        pytest.param("python", False, Bubblewrap(), marks=needs("bwrap")),
        ("mounted", True, Remote(["env", "-i"], sys.executable)),
        ("external", False, None),
    ],
    ids=["python", "store", "bwrap", "mounted-remote-store", "external"],
)
async def test_a_servers_tool_goes_on_here_and_later(model, tmp_path, kind, has_store, launcher):
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    person = Person(tc.Defer(), tc.Allow(), tc.Defer(), tc.Allow())
    server = {"python": None, "mounted": mcp_server.build(), "external": STDIO}[kind]
    options = model.options(
        hooks=person.hooks,
        store=SQLiteStore(tmp_path / "db") if has_store else None,
        launcher=launcher,
        **({"mcp_servers": {kind: server}} if server else {"python_tools": [add]}),
    )
    model.add(*[ToolCall(f"mcp__{kind}__add", ADD)] * 2, "Done.")
    async with tc.open_session(options) as session:
        first = await session.ask("Go.")
        second = await go_on(session)
        assert (told(model).tool_use_id, "5" in told(model).text) == (first.deferred.id, True)
    assert (await go_on_later(options, second)).text == "Done."
    assert (told(model).tool_use_id, "5" in told(model).text) == (second.deferred.id, True)
    assert person.asked == [first.deferred.id] * 2 + [second.deferred.id] * 2


async def test_a_call_goes_on_in_its_own_session_once_and_is_charged_once(model):
    model.add(LOG, "Done.")
    person, budget = Person(tc.Defer(), tc.Defer(), tc.Allow()), tc.Budget(1)
    async with tc.open_session(model.options(hooks=person.hooks, budget=budget)) as session:
        first, pid = await session.ask("Go."), session.pid
        assert (await go_on(session)).deferred == session.deferred == first.deferred
        last = await go_on(session)
        assert (last.text, last.session_id, session.deferred) == ("Done.", first.session_id, None)
        assert (exists(pid), exists(session.pid)) == (False, True)
        with pytest.raises(RuntimeError, match="no deferred turn"):
            await go_on(session)
        assert (await session.ask("next")).text == "next"
    assert (runs(model), person.asked) == (1, [first.deferred.id] * 3)
    assert budget.spent_usd == session.total_cost_usd == pytest.approx(3 * first.cost_usd)


async def test_the_gate_is_asked_about_a_call_that_goes_on(model):
    model.add(LOG)
    hooks = Person(tc.Defer(), None).hooks
    options = model.options(hooks=hooks, can_use_tool=lambda request: tc.Deny("Not today."))
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        await go_on(session)
    assert (runs(model), told(model).text) == (0, "Not today.")


async def test_what_the_program_has_changed_still_holds(model):
    model.add(LOG, bash("touch other"), "Done.")
    options = model.options(
        hooks=Person(tc.Defer(), None, None).hooks, allowed_tools=["Bash(echo:*)"]
    )
    async with tc.open_session(options.replace(permission_mode="acceptEdits")) as session:
        await session.update_settings({"permissions": {"deny": ["Bash(echo:*)"]}})
        await session.set_mcp_servers({"late": tc.McpStdioServer("false")})
        await session.ask("Go.")
        await session.set_model("claude-haiku-4-5")
        await session.set_permission_mode("default")
        await go_on(session)
        assert [each.name for each in await session.mcp_status()] == ["late"]
    assert (list(model.cwd.iterdir()), model.requests[-1].model) == ([], "claude-haiku-4-5")


async def test_a_change_that_is_still_unanswered_is_carried_over(model):
    model.add(LOG, "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    async with tc.open_session(options) as session, trio.open_nursery() as nursery:
        await session.ask("Go.")
        os.kill(pid := session.pid, signal.SIGSTOP)
        for step in partial(session.set_model, "claude-haiku-4-5"), partial(go_on, session):
            nursery.start_soon(step)
            await trio.testing.wait_all_tasks_blocked()
        os.kill(pid, signal.SIGCONT)
    assert (runs(model), model.requests[-1].model) == (1, "claude-haiku-4-5")


async def test_going_on_waits_for_a_store_that_is_behind(model, tmp_path):
    """From a copy that lacked the end, the first call would run again."""

    class Failing(SQLiteStore):
        outages = 0

        def append(self, *args):
            if self.outages:
                self.outages -= 1
                raise OSError("It is down.")
            super().append(*args)

    def second(call):
        store.outages = math.inf
        return tc.Defer()

    model.add(LOG, bash("touch second"), "Done.")
    verdicts = iter([lambda call: tc.Defer(), lambda call: tc.Allow(), second])
    hook = tc.Hook("PreToolUse", lambda call: next(verdicts, lambda call: tc.Allow())(call))
    options = model.options(hooks=[hook], store=(store := Failing(tmp_path / "db")))
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        with pytest.raises(tc.StoreError, match="not saved"):
            await go_on(session)
        with pytest.raises(tc.StoreError, match="not saved"):
            await go_on(session)
        store.outages = 3
        assert (await go_on(session)).text == "Done."
    assert (runs(model), (model.cwd / "second").exists()) == (1, True)


async def test_a_pool_does_not_lend_out_a_cli_that_took_anothers_place(model):
    model.add(ToolCall("Read", {"file_path": __file__}), "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    async with tc.open_pool(options, size=1, reuse=True) as pool:
        async with pool.session() as earlier:
            await earlier.ask("Go.")
            await go_on(earlier)
            pid = earlier.pid
        async with pool.session() as session:
            assert session.pid != pid


async def test_a_call_to_a_server_that_was_added_late_goes_on(model):
    model.add(ToolCall("mcp__late__add", ADD), "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    async with tc.open_session(options) as session:
        await session.set_mcp_servers({"late": STDIO})
        await session.ask("Go.")
        await go_on(session)
        assert (await session.set_mcp_servers({})).removed == ["late"]
    assert "5" in told(model).text


async def test_a_mode_that_the_turn_entered_still_holds(model):
    model.add(bash("touch first"), bash("touch second"), "Done.")
    verdicts = iter([tc.Allow(mode="acceptEdits"), tc.Deny()])
    hooks = Person(None, tc.Defer(), None).hooks
    async with tc.open_session(
        model.options(hooks=hooks, can_use_tool=lambda request: next(verdicts))
    ) as session:
        await session.ask("Go.")
        await go_on(session)
    assert (model.cwd / "second").exists()


async def test_max_budget_usd_is_for_the_whole_session():
    fake = FakeCLI([LOG, "Done."])
    options = fake.options(hooks=Person(tc.Defer(), tc.Allow()).hooks, max_budget_usd=0.0015)
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        with pytest.raises(tc.TurnFailedError, match="budget_exhausted"):
            await go_on(session)


async def test_max_budget_usd_leaves_out_what_an_earlier_borrower_spent(model):
    model.add("One.", "Two.", "Three.", ToolCall("Read", {"file_path": __file__}), "Done.")
    verdicts = iter([tc.Defer(), tc.Allow()])  # with Bash guarded, the oldest CLI is not reused
    options = model.options(hooks=[tc.Hook("PreToolUse", lambda _: next(verdicts), matcher="Read")])
    cap = 3.5 * (await tc.ask("Go.", options)).cost_usd
    async with tc.open_pool(options.replace(max_budget_usd=cap), size=1, reuse=True) as pool:
        async with pool.session() as earlier:
            await earlier.ask("Go.")
            await earlier.ask("Go.")
        async with pool.session() as session:
            await session.ask("Go.")
            assert session.pid == earlier.pid
            assert (await go_on(session)).text == "Done."


async def test_what_another_cli_could_not_keep_is_refused_by_name():
    rule = tc.PermissionUpdate("addRules", [tc.PermissionRule("Write")], "deny")
    restricts = {"can_use_tool": lambda request: tc.Allow(updated_permissions=[rule])}
    for name, fields in ("persist_session", {"persist_session": False}), ("Write", restricts):
        options = FakeCLI([LOG, LOG]).options(hooks=Person(None, tc.Defer()).hooks, **fields)
        async with tc.open_session(options) as session:
            await session.ask("Go.")
            with pytest.raises(tc.OptionsError, match=name):
                await go_on(session)
            assert (await session.ask("next")).text == "next"


async def test_typed_output_comes_after_a_deferral_and_is_not_itself_deferred(model):
    @dataclass
    class Report:
        says: str

    model.add(LOG, ToolCall("StructuredOutput", {"says": "done"}))
    hooks = Person(tc.Defer(), tc.Allow(), tc.Defer()).hooks
    async with tc.open_session(model.options(hooks=hooks, output_type=Report)) as session:
        assert (await session.ask("Go.")).deferred.name == "Bash"
        assert (await go_on(session)).output(Report) == Report("done")


async def test_the_call_that_goes_on_shows_in_its_turns_activity(model):
    model.add(bash("echo out"), "Done.")
    async with tc.open_session(
        model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    ) as session:
        call = (await session.ask("Go.")).deferred
        async with session.continue_turn() as turn:
            started, finished = [each async for each in turn.activity()]
    assert (started, finished.output) == (tc.ToolStarted(call.id, "Bash", call.input), "out")


async def test_each_continuation_is_a_response_with_an_id_of_its_own():
    hooks, ids = Person(*[tc.Defer(), tc.Allow()] * 2).hooks, set()
    async with tc.open_session(FakeCLI([LOG, LOG, "Done."]).options(hooks=hooks)) as session:
        await session.ask("Go.")
        while session.deferred:
            async with session.continue_turn() as turn:
                ids.add((await turn.response()).id)
    assert len(ids) == 2


async def test_rewinding_to_a_continued_turn_names_the_prompt_to_use():
    options = FakeCLI([LOG, "Done."]).options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        async with session.continue_turn() as turn:
            await turn.wait()
        with pytest.raises(tc.ControlError, match="the turn that was deferred"):
            await session.rewind_files(turn.prompt_id)


async def test_a_prompt_drops_a_call_that_this_session_deferred(model):
    model.add(LOG)
    async with tc.open_session(model.options(hooks=Person(tc.Defer()).hooks)) as session:
        first = await session.ask("Go.")
        await session.add_context("By the way.")
        await session.wait_idle()
        assert session.deferred == first.deferred
        assert (await session.ask("new")).text == "new"
        with pytest.raises(RuntimeError, match="no deferred turn"):
            await go_on(session)
    assert (runs(model), told(model).is_error) == (0, True)


async def test_opening_and_leaving_neither_runs_the_call_nor_loses_it(model):
    model.add(LOG, "Done.")
    budget, spent = tc.Budget(1), tc.Budget(1e-9)
    options = model.options(allowed_tools=["Bash"], budget=budget)
    first = await tc.ask("Go.", options.replace(hooks=Person(tc.Defer()).hooks, budget=spent))
    resumed = options.replace(resume=first.session_id)
    async with tc.open_session(resumed) as session:
        await session.interrupt()
    unrelated = [tc.Hook("PreToolUse", print, matcher="Read")]
    with pytest.raises(KeyError):
        async with tc.open_session(resumed.replace(hooks=unrelated)):
            raise KeyError
    async with tc.open_pool(options, size=1) as pool, pool.session(resume=first.session_id):
        pass
    async with tc.open_session(resumed.replace(budget=spent)) as session:
        with pytest.raises(tc.BudgetError):
            await go_on(session)
    assert (runs(model), len(model.requests), budget.spent_usd) == (0, 1, 0)
    assert ((await go_on_later(options, first)).text, runs(model)) == ("Done.", 1)


@pytest.mark.parametrize(
    ("has_store", "launcher"),
    [(False, None), (True, None), pytest.param(False, Bubblewrap(), marks=needs("bwrap"))],
    ids=["plain", "store", "bwrap"],
)
async def test_a_call_that_was_killed_does_not_run_again(model, tmp_path, has_store, launcher):
    model.add(bash("echo ran >> log; test -e killed || sleep 60"), "Done.")
    hooks = Person(tc.Defer(), tc.Allow(), tc.Allow()).hooks
    store = SQLiteStore(tmp_path / "db") if has_store else None
    options = model.options(hooks=hooks, store=store, launcher=launcher)
    with pytest.raises(tc.ProcessError):
        async with tc.open_session(options) as session:
            first = await session.ask("Go.")
            async with session.continue_turn() as turn:
                await until(lambda: runs(model))
                os.kill(session.pid, signal.SIGKILL)
                await turn.wait()
    (model.cwd / "killed").touch()
    assert ((await go_on_later(options, first)).text, runs(model)) == ("Done.", 1)
    assert "may have run" in told(model).text


async def test_the_entry_of_a_started_call_is_read_in_its_first_version(model):
    model.add(LOG, "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    first = await tc.ask("Go.", options)
    [transcript] = model.cwd.parent.rglob(f"{first.session_id}.jsonl")
    entry = '{"type":"trio-claude-call","version":1,"toolUseID":"ID","started":true}\n'
    transcript.write_text(transcript.read_text() + entry.replace('"ID"', f'"{first.deferred.id}"'))
    assert ((await go_on_later(options, first)).text, runs(model)) == ("Done.", 0)


async def test_a_call_whose_start_the_store_cannot_take_does_not_run(model, tmp_path):
    class Failing(SQLiteStore):
        def append(self, lease, length, records, info):
            if not told_so() and any(b"trio-claude-call" in record.data for record in records):
                raise OSError("It is down.")
            super().append(lease, length, records, info)

    def told_so():
        return len(model.requests) > 1

    model.add(LOG, "Done.")
    hooks = Person(tc.Defer(), tc.Allow()).hooks
    options = model.options(hooks=hooks, store=Failing(tmp_path / "db"))
    await go_on_later(options, await tc.ask("Go.", options))
    assert (runs(model), "did not run" in told(model).text) == (0, True)


async def test_a_stored_call_that_is_deferred_again_has_not_started(model, tmp_path):
    model.add(LOG, "Done.")
    hooks = Person(tc.Defer(), tc.Defer(), tc.Allow()).hooks
    options = model.options(hooks=hooks, store=SQLiteStore(tmp_path / "db"))
    again = await go_on_later(options, await tc.ask("Go.", options))
    assert ((await go_on_later(options, again)).text, runs(model)) == ("Done.", 1)


async def test_a_killed_host_leaves_the_call_deferred(model):
    program = (
        "import sys, time, trio_claude as tc, trio_claude.sync\n"
        "with tc.sync.open_session(tc.Options(resume=sys.argv[1], cwd=sys.argv[2])) as s:\n"
        "    print(s.pid, flush=True); time.sleep(60)"
    )
    model.add(LOG, "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    first = await tc.ask("Go.", options)
    env = environment_for(model) | {"PYTHONPATH": str(ROOT)}
    async with python("-c", program, first.session_id, model.cwd, env=env) as host:
        pid = int(await read_until(host.stdout, b"\n"))
    await until(lambda: not exists(pid))
    assert ((await go_on_later(options, first)).text, runs(model)) == ("Done.", 1)


@pytest.mark.parametrize("moment", ['"state":"running"', "hook_callback"])
async def test_cancelling_as_the_cli_takes_the_call_up_leaves_it_deferred(model, caplog, moment):
    class Canceller:
        """Sees the frame as it is logged, which is just before the session does."""

        def filter(self, record):
            if moment in record.getMessage():
                scope.cancel()
            return True

    def unused() -> None:
        """Its server's handshake is still going on."""

    model.add(LOG, "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks, python_tools=[unused])
    first = await tc.ask("Go.", options)
    with caplog.at_level("DEBUG", "trio_claude"), trio.CancelScope() as scope:
        caplog.handler.addFilter(Canceller())
        async with tc.open_session(options.replace(resume=first.session_id)):
            pytest.fail("It was not cancelled.")
    assert ((await go_on_later(options, first)).text, runs(model)) == ("Done.", 1)


@pytest.mark.parametrize("has_store", [False, True])
async def test_going_on_can_be_cancelled_anywhere_before_it_is_entered(tmp_path, has_store):
    async def scenario(region):
        ran = []
        fake = FakeCLI([LOG, "Done."], tool_outputs={"Bash": ran.append})
        store = SQLiteStore(tmp_path / "db") if has_store else None
        options = fake.options(hooks=Person(tc.Defer(), tc.Allow()).hooks, store=store)
        async with tc.open_session(options) as session:
            first, turn = await session.ask("Go."), None
            with region:
                async with session.continue_turn() as turn:
                    await turn.wait()
            if turn is None:
                for _ in range(30):  # each step of the restart that goes on behind
                    assert session.deferred == first.deferred
                    await trio.lowlevel.checkpoint()
                await session.interrupt()
                assert (session.deferred, ran) == (first.deferred, [])
                assert ((await go_on(session)).text, len(ran)) == ("Done.", 1)
            assert len(ran) <= 1

    assert await cancel_everywhere(scenario, region=True) > 3


async def test_a_session_cancelled_at_any_step_of_going_on_leaks_nothing():
    async def scenario():
        options = FakeCLI([LOG]).options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
        async with tc.open_session(options) as session:
            await session.ask("Go.")
            await go_on(session)

    assert await cancel_everywhere(scenario) > 10


async def test_a_prompt_sent_while_the_cli_is_replaced_comes_after_the_call(autojump_clock):
    ran = []
    fake = FakeCLI([LOG], startup=[Delay(1)], tool_outputs={"Bash": ran.append})
    options = fake.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    async with tc.open_session(options) as session, trio.open_nursery() as nursery:
        await session.ask("Go.")
        nursery.start_soon(go_on, session)
        await trio.sleep(0.5)
        await session.send("new")
    assert (len(ran), fake.prompts) == (1, ["Go.", "new"])


async def test_going_on_does_not_use_up_a_resume_in_a_fakes_script():
    fake = FakeCLI([LOG, "Rest.", Resume(), "Later."])
    options = fake.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    first = await tc.ask("Go.", options)
    assert (await go_on_later(options, first)).text == "Rest."
    assert (await tc.ask("Go.", options.replace(resume=first.session_id))).text == "Later."


async def test_a_pool_goes_on_in_the_folder_that_a_spare_was_given_late(model):
    hooks = [tc.Hook("PreToolUse", lambda call: next(verdicts))]
    async with tc.open_pool(model.options(hooks=hooks), size=1) as pool:
        for name in "abc":
            (folder := model.cwd / name).mkdir()
            async with pool.session(cwd=folder) as session:
                if name == "c":
                    model.add(LOG, "Done.")
                    verdicts = iter([tc.Defer(), tc.Allow()])
                    await session.ask("Go.")
                    await go_on(session)
    assert (folder / "log").read_text() == "ran\n"


async def test_a_fork_goes_on_as_itself(model):
    model.add(LOG, "Done.")
    options = model.options(hooks=Person(tc.Defer(), tc.Allow()).hooks)
    first = await tc.ask("Go.", options)
    async with tc.open_session(options.replace(resume=first.session_id, fork_session=True)) as fork:
        id = fork.session_id
        assert (await go_on(fork)).session_id == id != first.session_id
