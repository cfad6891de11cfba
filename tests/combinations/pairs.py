"""Which features are paired, and running one combination."""

import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path

import trio_claude as tc
from tests.combinations.features import FEATURES
from tests.combinations.story import Trial
from tests.faces.driving import FACES
from trio_claude.testing import assert_no_leaks, open_scripted_model

PAIRS = [
    (one, other)
    for one, other in itertools.combinations(FEATURES, 2)
    if FEATURES[one].kind is None or FEATURES[one].kind != FEATURES[other].kind
]


def run(names, seed):
    """Returns "held", or "refused" for an `OptionsError` that names each. Anything else raises."""
    wanted = {*names, *(more for name in names for more in FEATURES[name].brings)}
    face = FACES[next((name for name in names if name in FACES), "trio")]()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        trial = Trial({name: FEATURES[name] for name in FEATURES if name in wanted}, seed, folder)
        model = stack.enter_context(open_scripted_model(then=trial.reply))
        try:
            trial.prepare(model, stack)
            with assert_no_leaks():
                face.run(trial.play)
        except BaseException as error:
            called = [FEATURES[name].called or name for name in names]
            if isinstance(error, tc.OptionsError) and all(word in str(error) for word in called):
                return "refused"
            error.add_note(
                f"Acts that had ended: {[act.name for act in trial.played]}\n"
                f"Chosen: {trial.chosen}\n"
                f'Repeat it: make soak ARGS="--only pairs --seed {seed} --pair {" ".join(names)}"'
            )
            raise
    return "held"
