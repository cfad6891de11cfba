"""What every combination plays on the real CLI: turns, two cancellations, and a resume.

It names no feature. Each `Feature` adds its own part to every act, and checks its own effect.
"""

import math
import random
import time
from contextlib import AsyncExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

from tests.support import FOREVER, bash, is_oldest_cli
from trio_claude.testing import Text

MODEL = "claude-sonnet-4-6"
REPLY_USD = (100 * 3 + 50 * 15) / 1e6  # what a scripted reply costs at that model's prices
REOPEN = "reopen"


@dataclass(eq=False)
class Act:
    """One prompt: what the model and the program do about it, and what came of that.

    A step is a reply of the model's, or a function from the request to one. A move is an async
    function of the session, or `REOPEN`, which leaves the session and resumes the conversation.
    """

    name: str
    fate: str = "answered"  # or "cancelled", in its last move, or "unfinished"
    early: bool = False  # whether the cancellation may come before the stall
    ends_session: bool = False  # whether it is the whole session's
    work_ends_a_session: bool = False  # whether a later session plays the steps after `work`
    conversation: str = "ours"
    moves: list = field(default_factory=list)
    # The steps, in order. Only `work` and `stall` may be handed to another agent.
    before: list = field(default_factory=list)
    work: list = field(default_factory=list)
    after: list = field(default_factory=list)
    stall: list = field(default_factory=list)
    answer: list = field(default_factory=list)
    # What happened.
    requests: list = field(default_factory=list)
    heard: set = field(default_factory=set)  # the prompts that reached the model
    asked_at: list | None = None  # the times of the requests in its last move
    turns: list = field(default_factory=list)
    pids: list = field(default_factory=list)

    @property
    def prompt(self):
        return f"Do the {self.name} job."

    @property
    def says(self):
        return f"Did the {self.name} job."

    @property
    def result(self):
        return self.turns[-1].result

    @property
    def told(self):
        """All that the tools told the model."""
        return "\n".join(told.text for request in self.requests for told in request.tool_results)

    @property
    def replies(self):
        """The fewest and the most that count. A cancellation may have cut the last one short."""
        return len(self.requests) - (self.fate == "cancelled"), len(self.requests)


class Feature:
    """Each method is called on the trial's features in the order of `FEATURES`."""

    kind = None  # no two of one kind go together
    brings = ()  # the features without which it means nothing
    called = None  # what a refusal must call it
    programs = ()  # which must be installed
    shell = ""  # run as part of every Bash command

    def __init__(self, trial):
        self.trial = trial

    def options(self, stack):
        """Its fields of `Options`. What it puts on the `ExitStack` outlasts the leak check."""
        return {}

    async def enter(self, stack):
        """Open what the sessions need, on the face."""

    def add_acts(self, acts):
        """Add to the story."""

    def plan(self, act):
        """Add its steps and moves."""

    def before_resume(self, session_id):
        """Take away what it promises that a resume can do without."""

    async def check(self, act):
        """Check its effect, as soon as an act has ended."""

    async def check_at_end(self):
        """Check its effect, once every session has ended."""


class Trial:
    def __init__(self, features, seed, folder):
        self.names = list(features)
        self.folder = folder  # which is not the agent's
        self.chosen = {}
        self.ids = {}  # by conversation
        self.played = []
        self.turn_arguments = {}
        self.features = [feature(self) for feature in features.values()]
        self._seed = seed
        self._scripts = {}

    def choose(self, question, *answers):
        """The same for one seed and set of features, whatever else has been chosen."""
        chance = random.Random(f"{self._seed} {sorted(self.names)} {question}")
        return self.chosen.setdefault(question, chance.choice(answers))

    def prepare(self, model, stack):
        self.cwd = model.cwd
        fields = {"model": MODEL, "allowed_tools": ["Bash"], "idle_timeout": 60}
        for feature in self.features:
            for name, value in feature.options(stack).items():
                fields[name] = fields.get(name, []) + value if isinstance(value, list) else value
        self.options = model.options(**fields)

    # What the model does

    def bash(self, command):
        return bash("; ".join([*(each.shell for each in self.features if each.shell), command]))

    def script(self, prompt, act, steps):
        """Whichever agent was last given this prompt takes these steps, and repeats the last."""
        self._scripts[prompt] = act, steps

    def reply(self, request):
        prompt = max(self._scripts, key="".join(request._prompts()).rfind)
        act, steps = self._scripts[prompt]
        act.requests.append(request)
        act.heard.add(prompt)
        if act.asked_at is not None:
            act.asked_at.append(time.monotonic())
        step = steps.pop(0) if len(steps) > 1 else steps[0]
        return step(request) if callable(step) else step

    def marker(self, act):
        """The file that a step makes as it stalls, which is the sign to cancel."""
        return self.cwd / f"{act.name}.stalled"

    def _stall(self, act):
        def in_mid_reply(request):
            self.marker(act).touch()
            return [Text("Half of an"), FOREVER]

        if self.choose(f"{act.name} turn stalls in", "Bash", "a reply") == "Bash":
            return self.bash(f"touch {self.marker(act)}; sleep 300")
        return in_mid_reply

    def _acts(self):
        """One cancellation waits until all the work is done, and the other may come early."""
        early = self.choose("early", "interrupted", "killed")
        interrupted = [Act("interrupted", "cancelled", early == "interrupted"), Act("next")]
        killed = [Act("killed", "cancelled", early == "killed", ends_session=True)]
        if self.choose("cancel first", "a turn", "a session") == "a turn":
            middle = interrupted + killed
        else:
            middle = killed + interrupted
            interrupted[0].moves.append(REOPEN)
        if self.choose("resume before that", False, True):
            middle[0].moves.append(REOPEN)
        return [Act("first"), *middle, Act("resumed", moves=[REOPEN])]

    def _plan(self):
        acts = self._acts()
        for feature in self.features:
            feature.add_acts(acts)
        for act in acts:
            act.moves.append(partial(self._send, act))
            act.work.append(self.bash(f"echo ran-{act.name}"))
            act.answer.append(act.says)
            if act.fate == "cancelled":
                act.stall.append(self._stall(act))
            for feature in self.features:
                feature.plan(act)
            self.script(act.prompt, act, act.before + act.work + act.after + act.stall + act.answer)
        return acts

    # What the program does

    def open_session(self, **changes):
        return self.face.open_session(self.options.replace(**changes))

    async def read(self, act, session, block):
        """Read the turn that a block yields, to its end."""
        act.pids.append(session.pid)
        self.on_oldest_cli = is_oldest_cli(session)
        try:
            async with block as turn:
                act.turns.append(turn)
                await turn.wait()
        finally:
            self.ids.setdefault(act.conversation, session.session_id)

    async def _send(self, act, session):
        await self.read(act, session, session.turn(act.prompt, **self.turn_arguments))

    def _cancelling(self, act):
        """At its stall, or if early, so many milliseconds after a request of its last move."""
        count = self.choose("after request", 1, 2, 3, 4) if act.early else math.inf
        lag = self.choose("ms", *range(0, 80, 5)) / 1000

        def is_time():
            past = [at for at in act.asked_at or () if at + lag < time.monotonic()]
            return len(past) >= count or self.marker(act).exists()

        return self.face.cancelled_once(is_time)

    async def play(self, face):
        self.face = face
        async with AsyncExitStack() as stack:
            for feature in self.features:
                await feature.enter(stack)
            for conversation, moves in sittings(self._plan()):
                await self._sit(self.ids.get(conversation), moves)
        for feature in self.features:
            await feature.check_at_end()

    async def _sit(self, resume, moves):
        """Make these moves in one session."""
        for feature in self.features if resume else ():
            feature.before_resume(resume)
        killed = next((a for a, move in moves if a.ends_session and move is a.moves[-1]), None)
        async with self._cancelling(killed) if killed else nullcontext():
            async with self.open_session(**{"resume": resume} if resume else {}) as session:
                for act, move in moves:
                    await (self._finish(act, session) if move is act.moves[-1] else move(session))
        if killed:
            await self._check(killed)

    async def _finish(self, act, session):
        act.asked_at = []
        interrupted = act.fate == "cancelled" and not act.ends_session
        async with self._cancelling(act) if interrupted else nullcontext():
            await act.moves[-1](session)
        await self._check(act)

    # What holds with any features

    async def _check(self, act):
        self.played.append(act)
        if act.fate == "answered":
            assert f"ran-{act.name}" in act.told, f"Its command did not run: {act.told}"
            assert not act.result.interrupted, f"It was interrupted: {act.result}"
            assert act.says in act.result.text, f"It got the answer {act.result.text!r}."
        # That CLI exits without a result while a subagent runs.
        is_excused = act.ends_session and self.on_oldest_cli and not act.result
        if act.fate == "cancelled" and not is_excused:
            assert act.result and act.result.interrupted, f"It ended with {act.result}."
        for turn in act.turns[:-1] if is_excused else act.turns:
            assert turn.result.session_id == self.ids[act.conversation], "Its session id changed."
        for request in act.requests[:1]:
            for earlier in self.played:
                known = earlier.prompt in str(request.body["messages"])
                ours = earlier.conversation == act.conversation
                assert known == ours, f"The model {'lost' if ours else 'saw'} {earlier.prompt!r}"
        for feature in self.features:
            await feature.check(act)


def sittings(acts):
    """For each session, its conversation and its moves. One with no moves is opened and left."""
    found = []
    for act in acts:
        moves = act.moves
        if not found or found[-1][0] != act.conversation:
            moves = moves if moves[0] is REOPEN else [REOPEN, *moves]
        for move in moves:
            if move is REOPEN:
                found.append((act.conversation, []))
            else:
                found[-1][1].append((act, move))
    return found


def assert_counts(what, amount, each, *acts):
    """That `amount` is `each` for every reply that the model gave in these acts."""
    fewest, most = map(sum, zip(*(act.replies for act in acts), strict=True))
    counted = round(amount / each, 6)
    assert fewest <= counted <= most, f"{what} counts {counted:g} replies, and there were {most}."


@contextmanager
def raises(kind):
    """pytest's own fails with a `BaseException`, which would end the soak."""
    with suppress(kind):
        yield
        raise AssertionError(f"There was no {kind.__name__}.")
