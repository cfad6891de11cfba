import pickle

import pytest

import trio_claude as tc
from tests.support import ASSISTANT, RESULT, decode

[MESSAGE, A_RESULT] = decode(ASSISTANT + RESULT)
ARGUMENTS = {
    tc.ProcessError: (3, "boom"),
    tc.StreamError: (b"data",),
    tc.TurnFailedError: (A_RESULT,),
    tc.TurnTimeoutError: (A_RESULT,),
}


@pytest.mark.parametrize("name", [name for name in tc.__all__ if name.endswith("Error")])
def test_every_error_is_ours_and_pickles_whole(name):
    kind = getattr(tc, name)
    more = next((given for base, given in ARGUMENTS.items() if issubclass(kind, base)), ())
    error = kind("what happened", *more)
    if isinstance(error, tc.StreamError):
        error.preceding = [MESSAGE]
    twin = pickle.loads(pickle.dumps(error))
    assert isinstance(twin, tc.ClaudeError)
    assert (type(twin), str(twin), vars(twin)) == (kind, str(error), vars(error))
