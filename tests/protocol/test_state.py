"""The state machine's rules: by example, and against a model of the CLI that does anything."""

import itertools
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import trio_claude as tc
from trio_claude._protocol.control.frames import Lifecycle
from trio_claude._protocol.state import Deliver, End, Ended, Prompt, State


def frame_for(short):
    if isinstance(short, tuple):
        return Lifecycle(*short)
    if isinstance(short, dict):
        return tc.ResultMessage(**short)
    return tc.AssistantMessage(short) if isinstance(short, str) else short


IDLE = tc.SessionStateMessage(state="idle")
MINE = {"result": "my result", "user_message_uuids": ["mine"]}
UNLISTED = {"result": "unlisted"}
UNPROMPTED = {"result": "unprompted", "origin": {"kind": "task-notification"}}
QUEUED, STARTED = ("mine", "queued"), ("mine", "started")


@pytest.mark.parametrize(
    ("frames", "own", "result", "others"),
    [
        (["a", UNLISTED, "b"], ["a"], "unlisted", ["b"]),
        (["a", UNPROMPTED, UNLISTED], ["a"], "unlisted", ["unprompted"]),
        (
            [QUEUED, "x", UNPROMPTED, STARTED, "a", MINE, "y"],
            ["a"],
            "my result",
            ["x", "unprompted", "y"],
        ),
        (
            [("cron", "started"), "x", UNLISTED, ("cron", "completed"), "a", UNLISTED],
            ["a"],
            "unlisted",
            ["x", "unlisted"],
        ),
        ([QUEUED, "x", UNLISTED, STARTED, MINE], [], "my result", ["x", "unlisted"]),
        (
            [QUEUED, "x", STARTED, "a", ("mine", "completed"), UNPROMPTED | MINE],
            ["a"],
            "my result",
            ["x"],
        ),
        (
            [STARTED, {"result": "theirs", "user_message_uuids": ["z"]}, MINE],
            [],
            "my result",
            ["theirs"],
        ),
        ([QUEUED, ("mine", "cancelled"), "x"], [], "", ["x"]),
        ([QUEUED, "x", STARTED, ("mine", "completed"), UNPROMPTED], [], "", ["x", "unprompted"]),
        (
            [QUEUED, ("mine", "paused"), STARTED, "a", ("mine", "paused"), MINE],
            ["a"],
            "my result",
            [],
        ),
        ([IDLE, QUEUED, IDLE, STARTED, "a", MINE], ["a"], "my result", []),
    ],
    ids=[
        "uncorrelated",
        "origin",
        "behind-unprompted",
        "cron",
        "queued",
        "folded",
        "foreign",
        "dropped",
        "denied-in-unprompted",
        "unknown-but-not-final",
        "stale-idle",
    ],
)
def test_who_owns_what(frames, own, result, others):
    state = State(show_agent_state=False)
    state.open_turn(turn := Prompt("mine"))
    texts = {True: [], False: []}
    for decision in state.receive([frame_for(short) for short in frames]):
        if isinstance(decision, Deliver):
            texts[decision.to_turn] += [message.text for message in decision.messages]
    assert (texts[True], turn.result.text, texts[False]) == (own, result, others)


@pytest.mark.parametrize(
    ("causes", "code", "unprompted", "end"),
    [
        ([End.CLOSED], 1, False, End.CLOSED),
        ([End.CLOSED], 1, True, End.CRASHED),
        ([End.CLOSED, End.BROKEN], 0, False, End.CLOSED),
        ([End.EXITED, End.CLOSED], 0, True, End.EXITED),
        ([End.EXITED], 3, True, End.CRASHED),
        ([End.EXITED, End.BROKEN], 3, True, End.BROKEN),
        ([End.UNRESPONSIVE, End.CLOSED], -9, False, End.UNRESPONSIVE),
        ([End.BROKEN, End.CALLBACK_FAILED], 1, True, End.CALLBACK_FAILED),
    ],
)
def test_how_a_session_ended(causes, code, unprompted, end):
    state = State()
    for cause in causes:
        state.stop(cause)
    state.reaped(code, "", unprompted=unprompted)
    assert state.end is end


choice = st.integers(0, 5)


class AnyCLI(RuleBasedStateMachine):
    """Plays the CLI and the program. It knows whose each frame is, and what each prompt is due.

    Frames are held back and handed over in batches of any size, so the program acts on old news.
    """

    def __init__(self):
        super().__init__()
        self.state = State(show_agent_state=False)
        self.names = map(str, itertools.count())
        self.prompts, self.turns, self.endings = {}, set(), Counter()
        self.unread, self.queued = [], []  # prompts, as the CLI has them
        self.run = None  # the prompts in the running turn
        self.denied = []  # prompts that the running turn took and will not list
        self.origin = self.cron = None
        self.in_transit, self.sent, self.delivered = [], [], []
        self.audience = {}  # a message's text, to the prompts that had started when it was written
        self.due = {}  # a prompt, to its result's text or terminal_reason
        self.over = False
        # From the first lifecycle frame on, ownership is exact. Examples cover the time before.
        self.state.send(Prompt("first"))
        self.state.receive([Lifecycle("first", "discarded")])

    def emit(self, *shorts):
        self.in_transit += map(frame_for, shorts)

    # The program

    @precondition(lambda self: not self.over)
    @rule(as_turn=st.booleans())
    def prompt(self, as_turn):
        name = next(self.names)
        if as_turn and not self.state.busy:
            self.turns.add(name)
        self.prompts[name] = prompt = Prompt(name)
        (self.state.open_turn if name in self.turns else self.state.send)(prompt)
        self.unread.append(name)

    @precondition(lambda self: not self.over)
    @rule(count=st.integers(1, 8))
    def receive(self, count):
        batch, self.in_transit = self.in_transit[:count], self.in_transit[count:]
        turn = self.state.turn
        quick = self.state.only_continue_turn(batch)
        self.check(turn, [Deliver(True, batch)] if quick else self.state.receive(batch))

    def check(self, turn, decisions):
        for decision in decisions:
            if isinstance(decision, Ended):
                self.endings[decision.prompt.id] += 1
                turn = None if decision.prompt is turn else turn
            elif isinstance(decision, Deliver):
                assert turn or not decision.to_turn
                for message in decision.messages:
                    if isinstance(message, tc.AssistantMessage):
                        self.delivered.append(message.text)
                        owned = turn is not None and turn.id in self.audience[message.text]
                        assert decision.to_turn == owned
                    elif isinstance(message, tc.ResultMessage):
                        assert not decision.to_turn
                        assert not (turn and turn.id in message.user_message_uuids)

    # The CLI

    @precondition(lambda self: self.unread)
    @rule()
    def queue(self):
        self.queued.append(self.unread.pop(0))
        self.emit((self.queued[-1], "queued"))

    @precondition(lambda self: self.run is None and self.queued)
    @rule()
    def start_merged(self):
        self.run, self.queued = self.queued, []
        self.emit(*[(name, "started") for name in self.run], tc.InitMessage())

    @precondition(lambda self: self.run is None)
    @rule(cron=st.booleans())
    def start_unprompted(self, cron):
        self.run = []
        if cron:
            self.cron = next(self.names)
            self.emit((self.cron, "started"))
        else:
            self.origin = {"kind": "task-notification"}
        self.emit(tc.InitMessage())

    @precondition(lambda self: self.run is not None and self.queued)
    @rule(denied=st.booleans())
    def fold(self, denied):
        name = self.queued.pop(0)
        (self.denied if denied else self.run).append(name)
        self.emit((name, "started"), *[(name, "completed")] * denied)
        if denied:
            self.due[name] = "unanswered"

    @precondition(lambda self: self.queued)
    @rule(number=choice, state=st.sampled_from(["cancelled", "discarded", "evaporated"]))
    def drop(self, number, state):
        name = self.queued.pop(number % len(self.queued))
        self.due[name] = "aborted_streaming" if state == "cancelled" else "unanswered"
        self.emit((name, state))

    @precondition(lambda self: self.run)
    @rule(number=choice)
    def unknown_state_that_is_not_final(self, number):
        self.emit((self.run[number % len(self.run)], "pondering"))

    @rule()
    def speak(self):
        text = next(self.names)
        self.audience[text] = {*(self.run or ()), *self.denied}
        self.sent.append(text)
        self.emit(text)

    @precondition(lambda self: self.run is not None)
    @rule(completed_first=st.booleans())
    def finish(self, completed_first, reason=None):
        text = next(self.names)
        self.due |= dict.fromkeys(self.run, reason or text)
        last = [(name, "cancelled" if reason else "completed") for name in self.run]
        result = {"result": text, "user_message_uuids": self.run, "origin": self.origin}
        result["terminal_reason"] = reason
        self.emit(*([*last, result] if completed_first else [result, *last]))
        if self.cron:
            self.emit((self.cron, "completed"))
        self.run, self.denied, self.origin, self.cron = None, [], None, None

    @rule()
    def interrupt(self):
        self.state.expect_interrupt()
        while self.unread:
            self.queue()
        while self.queued:
            self.drop(0, "cancelled")
        if self.run is not None:
            self.finish(False, "aborted_tools")

    @precondition(lambda self: self.run is None and not self.queued)
    @rule()
    def go_idle(self):
        self.emit(IDLE)

    @precondition(lambda self: not self.over and len(self.prompts) > 2)
    @rule()
    def end_of_file(self):
        self.over = True
        self.state.reaped(1, "", unprompted=True)
        self.check(self.state.turn, self.state.finish())

    @invariant()
    def no_prompt_ends_twice_or_wrongly(self):
        assert set(self.endings.values()) <= {1}
        for name, prompt in self.prompts.items():
            if result := prompt.result:
                assert (result.terminal_reason or result.text) == self.due[name]

    def teardown(self):
        if not self.over:
            self.interrupt()
            self.go_idle()
            self.receive(len(self.in_transit))
            assert all(prompt.result for prompt in self.prompts.values())
            assert self.delivered == self.sent
            self.no_prompt_ends_twice_or_wrongly()
        assert self.endings == Counter(self.prompts.keys())
        assert not self.state.busy


TestAnyCLI = AnyCLI.TestCase
TestAnyCLI.settings = settings(max_examples=400, stateful_step_count=40)
