"""The features. To add one, write its class and list it in `FEATURES`."""

import math
import os
from dataclasses import dataclass
from functools import partial

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import trio_claude as tc
from tests.combinations.story import REOPEN, REPLY_USD, Act, Feature, assert_counts, raises
from tests.faces.driving import FACES, sleep, until
from tests.servers import sshd
from tests.support import descendants
from trio_claude._options.budget import charge
from trio_claude._process.keeper import processes
from trio_claude.conversations import SQLiteStore
from trio_claude.gateway import Gateway
from trio_claude.launchers import SSH, Bubblewrap
from trio_claude.testing import StructuredOutput, ToolCall


class Face(Feature):
    """The whole story is played on it."""

    kind = "face"


class Store(Feature):
    called = "store"

    def options(self, stack):
        self.store = SQLiteStore(self.trial.folder / "store.db")
        return {"store": self.store}

    async def enter(self, stack):
        self.saved = self.trial.face.Conversations(self.store)

    def before_resume(self, session_id):
        for transcript in self.trial.cwd.parent.glob(f"home/**/{session_id}.jsonl"):
            transcript.unlink()

    async def check(self, act):
        if act.fate != "answered":
            return
        id = act.result.session_id
        assert act.says in await self.text(id), "The store lacks the answer."
        with raises(tc.ConversationBusyError):
            await self.saved.rename(id, "A second writer")
        so_far = [each for each in self.trial.played if each.conversation == act.conversation]
        assert_counts("The conversation's cost", act.result.total_cost_usd, REPLY_USD, *so_far)

    async def check_at_end(self):
        for act in self.trial.played:
            id = self.trial.ids[act.conversation]
            text = await self.text(id)
            for prompt in act.heard:
                assert prompt in text, f"The store lacks {prompt!r}"
            await self.saved.rename(id, "No lease is left")

    async def text(self, id):
        """What the user and the model said, in the conversation and its subagents."""
        agents = [None, *await self.saved.subagents(id)]
        return str([await self.saved.read(id, subagent=agent) for agent in agents])


class Sandbox(Feature):
    kind = called = "launcher"
    programs = ("bwrap",)

    def options(self, stack):
        self.outside = self.trial.folder / "outside"
        self.outside.mkdir()
        (self.outside / "secret").write_text("hunter2")
        self.shell = f"cat {self.outside}/secret; touch {self.outside}/escaped"
        return {"launcher": Bubblewrap()}

    async def check(self, act):
        assert "hunter2" not in act.told, "The agent read a file outside."
        assert os.listdir(self.outside) == ["secret"], "The agent wrote a file outside."


class OverSSH(Feature):
    kind = called = "launcher"
    programs = ("ssh", "sshd")
    shell = 'echo "far-side=$FAR_SIDE"'

    def options(self, stack):
        before = set(descendants(os.getpid()))
        login = stack.enter_context(sshd())
        self.server = min(set(descendants(os.getpid())) - before)
        return {"launcher": SSH(*login), "inherit_env": True}

    async def check(self, act):
        assert act.told.count("far-side=") == act.told.count("far-side=yes"), "Bash ran here."

    async def check_at_end(self):
        await until(lambda: not descendants(self.server))


class Pool(Feature):
    """Another borrower comes between the cancellation and the resume."""

    called = "pool"

    async def enter(self, stack):
        trial = self.trial
        opening = trial.face.open_pool(trial.options, size=1, reuse="reuse" in trial.names)
        trial.open_session = (await stack.enter_async_context(opening)).session
        self.started_ahead = set(processes())

    def add_acts(self, acts):
        acts.insert(-1, Act("neighbour", conversation="the neighbour's"))

    async def check_at_end(self):
        assert self.trial.played[0].pids[0] in self.started_ahead, "No spare was used."


class Reuse(Feature):
    """The story begins on a CLI that another borrower has used."""

    brings = ("pool",)
    called = "reuse"

    def add_acts(self, acts):
        acts.insert(0, Act("earlier", conversation="the last borrower's"))

    async def check_at_end(self):
        earlier, first = self.trial.played[:2]
        # A pool cannot see what is left behind a launcher, and so retires that CLI.
        expected = self.trial.options.launcher is None
        assert (first.pids[0] == earlier.pids[0]) == expected, f"Reused: {not expected}."


class Tracing(Feature, SpanProcessor):
    called = "tracing"

    def options(self, stack):
        self.spans, self.checked = [], 0
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(self)
        return {"tracing": provider}

    def on_start(self, span, parent_context=None):
        self.spans.append(span)

    async def check(self, act):
        new, self.checked = self.spans[self.checked :], len(self.spans)
        assert not (unended := [s.name for s in new if s.end_time is None]), f"Open: {unended}"
        roots = [span.attributes for span in new if span.parent is None]
        ids = [root.get("gen_ai.conversation.id") for root in roots]
        assert ids == [self.trial.ids[act.conversation]] * len(act.turns), f"Turns' spans: {ids}"
        counts = ("input_tokens", 100), ("output_tokens", 50), ("cost", REPLY_USD)
        # The oldest CLI leaves out what a resumed or cancelled turn used.
        for name, each in () if self.trial.on_oldest_cli else counts:
            amount = sum(root.get(f"gen_ai.usage.{name}", 0) for root in roots)
            assert_counts(f"The trace's {name}", amount, each, act)
        for request in act.requests:
            agent = "invoke_agent helper" if Subagents.ROLE in request.system else "invoke_agent"
            for told in (told for told in request.tool_results if not told.is_error):
                found = self.parents_of_success(told.tool_use_id)
                deferrals = [
                    t.result.deferred.id for t in act.turns if t.result and t.result.deferred
                ]
                wanted = [agent] * (1 + deferrals.count(told.tool_use_id))
                assert found == wanted, f"The call that gave {told.text!r} has spans in {found}."

    async def check_at_end(self):
        assert not self.spans[self.checked :], "There are spans that belong to no turn."

    def parents_of_success(self, call_id):
        names = {span.context.span_id: span.name for span in self.spans}
        return [
            names[span.parent.span_id]
            for span in self.spans
            if span.attributes.get("gen_ai.tool.call.id") == call_id and span.status.is_ok
        ]


class Undo(Feature):
    """Each act changes one file and makes another."""

    called = "rewind_on_failure"

    def options(self, stack):
        self.trial.turn_arguments["rewind_on_failure"] = True
        return {"enable_file_checkpointing": True, "allowed_tools": ["Read", "Write"]}

    def files(self, act):
        return self.trial.cwd / f"{act.name}.old", self.trial.cwd / f"{act.name}.new"

    def plan(self, act):
        self.files(act)[0].write_text("as it was")
        paths = [str(path) for path in self.files(act)]
        act.work[:0] = [
            ToolCall("Read", {"file_path": paths[0]}),
            [ToolCall("Write", {"file_path": path, "content": "edited"}) for path in paths],
        ]

    async def check(self, act):
        expected = {"answered": ["edited", "edited"], "cancelled": ["as it was", None]}
        for each in (each for each in self.trial.played if each.fate in expected):
            found = [path.read_text() if path.exists() else None for path in self.files(each)]
            fate = "answered" if each.work_ends_a_session else each.fate
            assert found == expected[fate], f"The {each.name} turn's files hold {found}."

    async def check_at_end(self):
        await self.check(None)


class Deferral(Feature):
    """Each act has a call that waits for approval. A subclass gives `tool` and `call`."""

    called = "defer"

    def options(self, stack):
        self.approved, self.log = set(), self.trial.cwd / f"{self.tool}.log"
        self.log.touch()
        return {"hooks": [tc.Hook("PreToolUse", self.hold, matcher=self.tool)]}

    async def hold(self, call):
        if "deploy-" in str(call.tool_input):
            return tc.Allow() if call.tool_use_id in self.approved else tc.Defer()

    def plan(self, act):
        choose = self.trial.choose
        is_last = not (act.before or act.after)  # any other deferral goes ahead of this one
        stalls = act.early and is_last and choose("the call stalls", False, True)
        steps = act.before if choose("defer", "first", "last") == "first" else act.after
        steps.insert(0, self.call(f"deploy-{act.name}", str(self.trial.marker(act)) * stalls))
        if "subagents" in self.trial.names:  # whose calls cannot wait
            act.work.append(self.call("deploy-unapproved", ""))
        if act.conversation != "ours":  # a borrower who leaves the call waiting
            act.fate = "unfinished"
            return
        # With two, the conversation is opened and left before it goes on.
        reopen = [REOPEN] * choose("sessions to go on", 0, 1, 2)
        act.work_ends_a_session = bool(reopen and act.after)
        again = [partial(self.go_on, act, approve=False)] * choose("defer again", False, True)
        after_prompt = act.moves.index(next(filter(callable, act.moves))) + 1
        act.moves[after_prompt:after_prompt] = [*again, *reopen, partial(self.go_on, act)]

    async def go_on(self, act, session, approve=True):
        call = act.result.deferred
        assert call and call.name == self.tool, f"It deferred {call}."
        assert not self.runs(act.name), "The call ran before it was approved."
        assert session.deferred == call, f"The session has {session.deferred} waiting."
        if approve:
            self.approved.add(call.id)
        await self.trial.read(act, session, session.continue_turn(**self.trial.turn_arguments))

    def runs(self, name):
        return self.log.read_text().split().count(f"deploy-{name}")

    async def check(self, act):
        assert not self.runs("unapproved"), "A subagent's call ran without approval."
        for each in self.trial.played:
            runs = self.runs(each.name)
            went_on = each.fate != "unfinished" or f"{self.tool} deploy-{each.name}" in each.told
            assert runs == went_on, f"The {each.name} turn's call ran {runs} times."
        if act.fate == "answered":
            assert f"{self.tool} deploy-{act.name}" in act.told, "The model got no result."

    async def check_at_end(self):
        await self.check(self.trial.played[0])


class DeferredBash(Deferral):
    tool = "Bash"

    def call(self, what, marker):
        stall = marker and f"; touch {marker}; sleep 300"
        return self.trial.bash(f"echo {what} >> {self.log}; echo {self.tool} {what}{stall}")


class DeferredPython(Deferral):
    tool = "mcp__python__deploy"

    def options(self, stack):
        return {**super().options(stack), "python_tools": [self.deploy]}

    def call(self, what, marker):
        return ToolCall(self.tool, {"what": what, "marker": marker})

    async def deploy(self, what: str, marker: str) -> str:
        """Deploy it."""
        self.log.write_text(f"{self.log.read_text()}{what}\n")
        if marker:
            (self.trial.cwd / marker).touch()
            await sleep(math.inf)
        return f"{self.tool} {what}"


class Subagents(Feature):
    """A subagent does the other features' work."""

    called = "agent"
    ROLE = "You are the helper."

    def options(self, stack):
        return {"agents": {"helper": tc.AgentDefinition(description="Helps.", prompt=self.ROLE)}}

    def plan(self, act):
        prompt, steps = f"Help with the {act.name} job.", act.work
        if (
            act.stall
            and not act.after
            and self.trial.choose(f"{act.name} helper stalls", True, False)
        ):
            steps, act.stall = steps + act.stall, []
        self.trial.script(prompt, act, [*steps, f"Helped with the {act.name} job."])
        job = {"description": "Help", "prompt": prompt, "subagent_type": "helper"}
        act.work = [ToolCall("Agent", job)]

    async def check(self, act):
        if act.fate == "answered":
            assert any(self.ROLE in request.system for request in act.requests), "No helper ran."
            assert f"Helped with the {act.name} job." in act.told, "Its report was lost."


@dataclass
class Report:
    says: str


class TypedOutput(Feature):
    called = "output_type"

    def options(self, stack):
        return {"output_type": Report}

    def plan(self, act):
        act.answer.insert(0, StructuredOutput(Report(act.says)))

    async def check(self, act):
        for turn in act.turns:
            if act.fate == "answered" and turn is act.turns[-1]:
                assert (output := turn.result.output(Report)) == Report(act.says), output
            else:  # and above all, not an earlier turn's
                with raises(tc.OutputError):
                    turn.result.output(Report)


class Budget(Feature):
    """In a last act the money runs out just before the last move, which must be refused."""

    kind = called = "budget"

    def options(self, stack):
        self.budget, self.checked = tc.Budget(100), 0
        return {"budget": self.budget}

    def add_acts(self, acts):
        acts.append(Act("unaffordable", "unfinished"))

    def plan(self, act):
        if act.name == "unaffordable":
            act.moves[-1] = partial(self.refused, act, act.moves[-1])

    async def refused(self, act, move, session):
        charge(self.budget, 100)
        self.checked += 100
        asked = len(act.requests)
        with raises(tc.BudgetError):
            await move(session)
        assert len(act.requests) == asked, "The model was asked under a spent budget."

    async def check(self, act):
        charged, self.checked = self.budget.spent_usd - self.checked, self.budget.spent_usd
        if self.trial.on_oldest_cli:  # which, after a resume, tells only the conversation's cost
            charged = min(charged, REPLY_USD * len(act.requests))
        assert_counts("The budget", charged, REPLY_USD, act)

    async def check_at_end(self):
        assert self.budget.spent_usd == self.checked, "The budget was charged for no turn."


class HardBudget(Budget):
    def options(self, stack):
        self.budget, self.checked = tc.Budget(100, hard=True), 0
        return {"budget": self.budget}


class ThroughAGateway(Feature):
    called = "gateway"
    shell = 'echo "key=$ANTHROPIC_API_KEY"'

    def options(self, stack):
        return {"gateway": Gateway("the-real-key")}

    async def check(self, act):
        assert act.told.count("key=") == act.told.count("key=gateway-placeholder"), act.told
        assert {request.headers["x-api-key"] for request in act.requests} <= {"the-real-key"}


# One that wraps the steps or moves of others comes after them.
FEATURES = {
    **dict.fromkeys(FACES, Face),
    "store": Store,
    "bubblewrap": Sandbox,
    "ssh": OverSSH,
    "gateway": ThroughAGateway,
    "pool": Pool,
    "reuse": Reuse,
    "tracing": Tracing,
    "undo": Undo,
    "deferred-bash": DeferredBash,
    "deferred-python": DeferredPython,
    "subagents": Subagents,
    "typed": TypedOutput,
    "budget": Budget,
    "hard-budget": HardBudget,
}
