"""Each face is written out, so this holds it to the trio one: names, types and summaries."""

import inspect
import re

import pytest

import trio_claude as tc
from trio_claude import aio, chats, sync
from trio_claude.conversations import Conversations

# What a face spells in its own way, on purpose.
TAKE_A_NURSERY = {"connect", "Session.start_turn", "Session.start_continued_turn"}
OWN_PARAMETERS = {*TAKE_A_NURSERY, "Conversations.copy_to"}
NEVER_WAIT = {chats.Chats.conversation_id, chats.Chats.running}
OWN_SUMMARIES = {*TAKE_A_NURSERY, "Session.aclose"}


def members(face):
    for name in face.__all__:
        ours, real = getattr(face, name), getattr(tc, name, getattr(chats, name, Conversations))
        if not inspect.isclass(real):
            yield name, ours, real
        elif ours is not real:  # `aio.Turn` is the trio class itself
            public = {member for member in dir(real) if member[0] != "_"}
            assert {each for each in dir(ours) if each[0] != "_"} - {"close"} == public, name
            for member in sorted(public):
                yield f"{name}.{member}", getattr(ours, member), getattr(real, member)


def as_written(face, real):
    """The trio signature, as it should read on this face."""
    signature = inspect.signature(real)
    parameters, returns = list(signature.parameters.values()), signature.return_annotation
    if inspect.isasyncgenfunction(inspect.unwrap(real)):
        returns = re.sub(
            r"^AsyncIterator\[(.*)\]", r"AbstractAsyncContextManager[\1, None]", returns
        )
    if face is sync and "timeout" not in signature.parameters and real not in NEVER_WAIT:
        how = {"default": None, "annotation": "float | None"}
        parameters.append(inspect.Parameter("timeout", inspect.Parameter.KEYWORD_ONLY, **how))
        parameters.sort(key=lambda each: each.kind)
    text = str(inspect.Signature(parameters, return_annotation=returns))
    if face is sync:  # where an iterable of prompts could not be told from one prompt's blocks
        return text.replace("AsyncIterable", "Iterator").replace("Async", "")
    return text


def summary(member):
    return re.split(r"\.\s", inspect.getdoc(member) + " ")[0].replace(
        "n async iterable", "n iterator"
    )


@pytest.mark.parametrize("face", [aio, sync])
def test_a_face_has_the_names_types_and_summaries_of_the_trio_one(face):
    for name, ours, real in members(face):
        if isinstance(real, property):
            ours, real = ours.fget, real.fget
            assert inspect.signature(ours) == inspect.signature(real), name
        elif name not in OWN_PARAMETERS:
            assert str(inspect.signature(ours)) == as_written(face, real), name
        is_async = face is aio and inspect.iscoroutinefunction(real)
        assert inspect.iscoroutinefunction(ours) == is_async, name
        assert not hasattr(ours, "__wrapped__"), name
        assert summary(ours) == summary(real) or (name in OWN_SUMMARIES and summary(ours)), name


def test_every_function_of_the_trio_face_that_waits_has_its_counterparts():
    functions = (inspect.unwrap(getattr(tc, name)) for name in tc.__all__)
    waiting = {
        each.__name__
        for each in functions
        if inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
    }
    assert "connect" in waiting
    assert waiting <= set(aio.__all__) == set(sync.__all__)
