"""A sample of the pairs, with every feature in it. `make soak` runs them all."""

import pytest

from tests.combinations.features import FEATURES
from tests.combinations.pairs import PAIRS, run
from tests.support import needs

SAMPLE = [
    ("trio", "typed"),
    ("aio", "deferred-python"),
    ("sync", "reuse"),
    ("store", "ssh"),
    ("bubblewrap", "undo"),
    ("pool", "budget"),
    ("tracing", "subagents"),
    ("undo", "subagents"),
    ("deferred-bash", "budget"),
    ("tracing", "deferred-bash"),
    ("gateway", "hard-budget"),
]


def case(pair):
    programs = [program for name in pair for program in FEATURES[name].programs]
    return pytest.param(pair, id="+".join(pair), marks=needs(*programs))


@pytest.mark.parametrize("pair", [case(pair) for pair in SAMPLE])
def test_two_features_hold_together_through_a_cancellation_and_a_resume(pair):
    assert run(pair, seed=1) == "held"


def test_the_sample_leaves_out_no_feature():
    assert set(SAMPLE) <= set(PAIRS)
    assert {name for pair in SAMPLE for name in pair} == set(FEATURES)
