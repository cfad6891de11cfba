"""The real clients, on the real CLI. After each story, the history equals what was streamed."""

import base64
import json
from contextlib import asynccontextmanager

import pytest

from tests.support import FOREVER, bash, until
from tests.web.files import PDF, PNG
from tests.web.serving import serving
from trio_claude.testing import Delay, Disconnect, HttpError, Thinking, TokenCap, ToolCall


class UIChat:
    """The class that `useChat` wraps."""

    path = "vercel"

    def __init__(self, version):
        self.version = version

    async def open(self, messages):
        source = "globalThis.chat = await uiChat(version, url, 'c', messages)"
        await self.js(source, version=self.version, url=self.url, messages=messages)

    async def begin(self, text, files=(), replacing=None):
        files = [
            {"type": "file", "mediaType": kind, "url": data_url(kind, data)} for kind, data in files
        ]
        message = {"text": text, "files": files, **({"messageId": replacing} if replacing else {})}
        await self.js("globalThis.running = chat.sendMessage(message)", message=message)

    async def begin_deciding(self, approved, reason=None):
        source = """const it = chat.lastMessage.parts.find((p) => p.state === 'approval-requested');
            const { id } = it.approval;
            await chat.addToolApprovalResponse({ id, approved, reason: reason ?? undefined });
            globalThis.running = chat.sendMessage()"""
        await self.js(source, approved=approved, reason=reason)

    async def regenerate(self):
        await self.js("await chat.regenerate()")

    async def end(self):
        return await self.js("await running; return chat.error?.message")

    async def messages(self):
        messages = await self.js("return chat.messages")
        for each in messages:  # a step that was taken back leaves its start, which shows nothing
            if each["parts"][-1:] == [{"type": "step-start"}]:
                each["parts"].pop()
        return messages

    async def shown(self):
        def line(part):
            if part["type"] != "dynamic-tool":
                return part.get("text")
            failed = part["state"] in ("output-error", "output-denied")
            return part["toolName"], "failed" if failed else part.get("output")

        parts = [part for each in await self.messages() for part in each["parts"]]
        return [*filter(None, map(line, parts))]


class HttpAgent:
    path, version = "ag_ui", None

    async def open(self, messages):
        source = """globalThis.chat = await agUiAgent(url, 'c', messages);
            globalThis.run = (given) => {
              let failure = null;
              const subscriber = { onRunErrorEvent: ({ event }) => void (failure = event.message) };
              globalThis.running = chat.runAgent(given, subscriber).then(() => failure);
            }"""
        await self.js(source, url=self.url, messages=messages)

    async def begin(self, text, files=(), replacing=None):
        parts = [
            {
                "type": "image" if kind.startswith("image") else "document",
                "source": {"type": "data", "value": encoded(data), "mimeType": kind},
            }
            for kind, data in files
        ]
        source = """const at = chat.messages.findIndex((m) => m.id === id);
            if (id) chat.setMessages(chat.messages.slice(0, at));
            chat.addMessage({ id: id ?? crypto.randomUUID(), role: 'user', content });
            const cancel = ({ id }) => ({ interruptId: id, status: 'cancelled' });
            run({ resume: chat.pendingInterrupts.map(cancel) })"""
        content = [*parts, {"type": "text", "text": text}] if parts else text
        await self.js(source, id=replacing, content=content)

    async def begin_deciding(self, approved, reason=None):
        source = """const answered = chat.messages.map((m) => m.toolCallId);
            const calls = chat.messages.flatMap((m) => m.toolCalls ?? []);
            const interruptId = calls.find(({ id }) => !answered.includes(id)).id;
            run({ resume: [{ interruptId, status: 'resolved', payload: { approved, reason } }] })"""
        await self.js(source, approved=approved, reason=reason)

    async def regenerate(self):
        await self.js(
            """const last = chat.messages.findLastIndex((m) => m.role === 'user');
            chat.setMessages(chat.messages.slice(0, last + 1)); run({}); await running"""
        )

    async def end(self):
        return await self.js("return await running")

    async def messages(self):
        messages = await self.js("return chat.messages")
        return [each for each in messages if each.get("content") != "" or each["role"] == "tool"]

    async def shown(self):
        lines = []
        for each in await self.messages():
            if each["role"] == "tool":
                lines[-1] = lines[-1][0], "failed" if "metadata" in each else each["content"]
            elif calls := each.get("toolCalls"):
                lines.append((calls[0]["function"]["name"], None))
            else:
                content = each["content"]
                lines.append(content if isinstance(content, str) else content[-1]["text"])
        return lines


def encoded(data):
    return base64.b64encode(data).decode()


def data_url(kind, data):
    return f"data:{kind};base64,{encoded(data)}"


@pytest.fixture(params=["ai6", "ai7", "ag_ui"])
def client(request):
    return HttpAgent() if request.param == "ag_ui" else UIChat(int(request.param[-1]))


@asynccontextmanager
async def talking(js, client, options, server="hypercorn", tools=(), **how):
    chats = {"needs_approval": tools}
    async with serving(options, server, chats=chats, sdk_version=client.version, **how) as http:
        client.js, client.http, client.url = js, http, f"{http.base_url}/{client.path}"
        await reload(client)
        yield


async def history(client):
    return (await client.http.get(f"/{client.path}/c")).json()


async def reload(client):
    await client.open(await history(client))


async def say(client, text, **more):
    await client.begin(text, **more)
    assert await client.end() is None


async def decide(client, *decision):
    await client.begin_deciding(*decision)
    assert await client.end() is None


async def sees(client, text):
    await client.js("await until(() => JSON.stringify(chat.messages).includes(text))", text=text)


async def expect(client, *lines):
    assert await client.shown() == [*lines]
    assert await history(client) == await client.messages()


async def test_text_reasoning_and_calls_arrive_and_a_subagents_text_does_not(
    js, client, model, server
):
    odd = 'é 😀 \u2028 "x"\r\n\ndata: [DONE]\n\n'
    task = ToolCall("Agent", {"description": "Work", "prompt": "Help."})
    model.add([Thinking("Let me see."), odd, bash("sleep 0.2; echo 1"), bash("echo 2; false")])
    model.add([ToolCall("Read", {"file_path": "/no/file"}), bash("echo 3")], task)
    model.add(["Aside.", bash("echo 4")], "Report.", ["Long ", TokenCap()], "answer.")
    async with talking(js, client, model.options(allowed_tools=["Bash", "Read"]), server):
        await say(client, "Go.")
        *_, report, _, _ = await client.shown()
        assert "Report." in report[1]
        calls = ("Bash", "1"), ("Bash", "failed"), ("Read", "failed"), ("Bash", "3"), report
        await expect(client, "Go.", "Let me see.", odd, *calls, "Long ", "answer.")


async def test_without_partial_messages_it_is_the_same(js, client, model):
    model.add([Thinking("Hm."), "One.", bash("echo 1")], "Two.")
    options = model.options(allowed_tools=["Bash"], include_partial_messages=False)
    async with talking(js, client, options):
        await say(client, "Go.")
        await expect(client, "Go.", "Hm.", "One.", ("Bash", "1"), "Two.")


async def test_edit_and_regenerate(js, client, model, store):
    async with talking(js, client, model.options(store=store)):
        for text in "123":
            await say(client, text)
        await say(client, "two", replacing=(await client.messages())[2]["id"])
        await expect(client, "1", "1", "two", "1|two")
        await reload(client)
        model.add("Again.")
        await client.regenerate()
        await expect(client, "1", "1", "two", "Again.")
        await say(client, "one", replacing=(await client.messages())[0]["id"])
        await expect(client, "one", "one")


async def test_approvals_outlive_the_server(js, client, model, store, server):
    model.add(["First.", bash("echo 1"), bash("echo 1")], bash("echo 3"), bash("echo 4"), "Done.")
    options = model.options(store=store)
    async with talking(js, client, options, server, ["Bash"]):
        await say(client, "Go.")
        assert set((await client.shown())[2:]) == {("Bash", None), ("Bash", "failed")}
        assert await history(client) == await client.messages()
    async with talking(js, client, options, server, ["Bash"]):
        await decide(client, True)
        await decide(client, False, "Not that.")
        assert "Not that." in model.requests[-1].tool_results[0].text
        await decide(client, False)
        both = (await client.shown())[2:4]
        assert set(both) == {("Bash", "1"), ("Bash", "failed")}
        await expect(client, "Go.", "First.", *both, *[("Bash", "failed")] * 2, "Done.")


async def test_a_new_prompt_passes_over_the_call(js, client, model):
    async with talking(js, client, model.options(), tools=["Bash"]):
        await say(client, "run touch made")
        await say(client, "no")
        if client.version:  # whose streams cannot change an earlier message
            await reload(client)
        await expect(client, "run touch made", ("Bash", "failed"), "no", "run touch made|no")
    assert not (model.cwd / "made").exists()


@pytest.mark.parametrize(
    ("reply", "mark", "left"),
    [
        (["Half of", FOREVER], "Half of", ["Half of"]),
        (bash("sleep 99; echo slept"), "slept", [("Bash", "failed")]),
        (["So.", Thinking("One two", delay=99)], "One", ["So."]),
        (FOREVER, "Go.", []),
    ],
    ids=["text", "call", "reasoning", "nothing"],
)
async def test_stopped_by_a_route(js, client, model, store, reply, mark, left):
    model.add(reply)
    options = model.options(store=store, allowed_tools=["Bash"])
    async with talking(js, client, options, on_disconnect="continue"):
        await client.begin("Go.")
        await sees(client, mark)
        await until(lambda: model.requests)
        await client.http.post("/stop/c")
        assert await client.end() is None
        if (client.version, mark) == (6, "One"):  # the CLI drops it, and 6 cannot take it back
            await reload(client)
        await say(client, "next")
        await expect(client, "Go.", *left, "next", "Go.|next")


async def test_a_failure_is_shown_and_the_chat_goes_on(js, client, model):
    model.add(["So.", bash("true")], HttpError(400, "The secret."))
    async with talking(js, client, model.options(allowed_tools=["Bash"])):
        await client.begin("Go.")
        assert await client.end() == "The agent could not finish its answer (TurnFailedError)."
        await say(client, "next")
        assert await history(client) == await client.messages()


@pytest.mark.parametrize("retry", ["Half of it, and the rest.", "Something else."])
async def test_text_that_a_retry_withdraws_is_not_there_twice(js, client, model, retry):
    model.add(["So.", bash("echo 1")], ["Half of it", Delay(0.3), Disconnect()], retry)
    async with talking(js, client, model.options(allowed_tools=["Bash"])):
        await say(client, "1")
        if client.version == 6 and retry == "Something else.":
            shown = json.dumps(await client.messages())
            assert shown.count('"withdrawn": true') == shown.count("Half")
            await reload(client)
        await expect(client, "1", "So.", ("Bash", "1"), retry)


@pytest.mark.parametrize("client", ["ai7", "ag_ui"], indirect=True)
@pytest.mark.parametrize("cut", [Thinking("Hm so"), bash("echo 1")], ids=["reasoning", "call"])
async def test_whatever_a_retry_withdraws_leaves_the_screen(js, client, model, cut):
    model.add("One.", [cut, Delay(0.3), Disconnect()], "Two.")
    async with talking(js, client, model.options(allowed_tools=["Bash"])):
        await say(client, "1")
        await say(client, "2")
        await expect(client, "1", "One.", "2", "Two.")


async def test_attachments_reach_the_model_and_the_history(js, client, model, store):
    files = [("image/png", PNG), ("application/pdf", PDF)]
    model.add("Seen.")
    async with talking(js, client, model.options(store=store)):
        await say(client, "Look.", files=files)
        await expect(client, "Look.", "Seen.")
    assert all(encoded(data) in json.dumps(model.requests[0].body) for _, data in files)


@pytest.mark.parametrize("client", ["ai6", "ai7"], indirect=True)
async def test_a_reload_rejoins_an_answer_with_all_before_its_approval(js, client, model, store):
    waiting = bash("touch began; until test -e go; do sleep 0.05; done; echo 2")
    model.add(["First.", bash("echo 1")], ["Then.", waiting], "Done.")
    options = model.options(store=store)
    async with talking(js, client, options, "uvicorn", ["Bash"], on_disconnect="continue"):
        await say(client, "Go.")
        await decide(client, False, "No.")
        await client.begin_deciding(True)
        await until((model.cwd / "began").exists)
        await js("await chat.stop()")
        await reload(client)
        assert await client.shown() == ["Go."]
        await js("globalThis.running = chat.resumeStream()")
        await sees(client, "echo 2")
        (model.cwd / "go").touch()
        assert await client.end() is None
        lines = ["Go.", "First.", ("Bash", "failed"), "Then.", ("Bash", "2"), "Done."]
        assert await client.shown() == lines
        if client.version == 7:  # 6 has no chunk for a decision
            await expect(client, *lines)
        await js("await chat.resumeStream()")
        assert await client.shown() == lines
