"""A bot for any number of chats. Kill it at any time: started again, every chat goes on.

    python chat_bot.py chats.db    reads lines of `CHAT TEXT`, and prints lines of `CHAT REPLY`

The texts `yes` and `no` settle a command that waits for approval.
"""

import sys

import trio

from trio_claude import Allow, ClaudeError, Deny, Options
from trio_claude.chats import Chats, open_chats
from trio_claude.conversations import SQLiteStore

VERDICTS = {"yes": Allow(), "no": Deny("The user said no.")}


async def reply(chats: Chats, chat: str, text: str) -> None:
    try:
        if text in VERDICTS and (calls := await chats.pending(chat)):
            turn = await chats.decide(chat, calls[0].id, VERDICTS[text])
            result = await turn.wait()
        else:
            result = await chats.ask(chat, text)
    except (ClaudeError, LookupError) as error:
        answer = f"Sorry: {error}"
    else:
        call = result.deferred
        answer = f"May I run {call.input['command']!r}?" if call else result.text
    print(chat, " ".join(answer.splitlines()), flush=True)


async def main(database: str) -> None:
    options = Options(store=SQLiteStore(database, lease_seconds=5))
    async with open_chats(options, size=8, needs_approval=["Bash"]) as chats:
        async with trio.open_nursery() as nursery:
            async for line in trio.wrap_file(sys.stdin):
                if len(words := line.strip().split(maxsplit=1)) == 2:
                    nursery.start_soon(reply, chats, *words)


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
