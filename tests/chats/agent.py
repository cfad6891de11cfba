"""A model that the prompt steers, and that otherwise says what it has heard."""

from tests.support import FOREVER, bash
from trio_claude import AssistantMessage
from trio_claude.testing import HttpError

FROM_THE_CLI = ("[Request interrupted", "<", "Continue from where you left off.")


def heard(request):
    said = (text.strip() for text in request._prompts())
    return [text for text in said if not text.startswith(FROM_THE_CLI)]


def agent(request):
    last = request._from_user()[-1]["content"]
    texts = [] if isinstance(last, str) else [each.get("text", "<") for each in last]
    if request.tool_results and all(text.startswith(FROM_THE_CLI) for text in texts):
        return "Told: " + "; ".join(each.text for each in request.tool_results)
    match request.prompt.strip().partition(" "):
        case "run", _, command:
            return bash(command)
        case "hang", _, _:
            return ["Thinking", FOREVER]
        case "fail", _, _:
            return HttpError(400, "No good.")
    return "|".join(heard(request))


def said(history):
    return [each.text for each in history if each.text]


def prompts(history):
    return [(m.id, m.text) for m in history if m.text and not isinstance(m, AssistantMessage)]


async def hanging(chats, key, **more):
    turn = await chats.start_turn(key, "hang", **more)
    assert await anext(turn.text_stream()) == "Thinking"
    return turn
