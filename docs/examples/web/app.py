"""A server for `useChat`. In this folder: npm install && npm run build && uvicorn app:app"""

from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI, Request, staticfiles

from trio_claude import Options, aio, conversations
from trio_claude.web import vercel

signed_in = Depends(lambda: "me")  # your sign-in goes here: until then, anyone can approve Bash

@asynccontextmanager
async def lifespan(app):
    options = Options(store=conversations.SQLiteStore("chats.db", lease_seconds=5))
    async with aio.open_chats(options, size=8, needs_approval=["Bash"]) as app.state.chats:
        yield

app = FastAPI(lifespan=lifespan)

@app.post("/api/chat")
async def chat(request: Request, user: str = signed_in):
    chats = app.state.chats
    return await vercel.respond(request, chats, owner=user, on_disconnect="continue", sdk_version=7)

@app.get("/api/chat/{id}")
async def history(id: str, user: str = signed_in):
    return await vercel.history(app.state.chats, id, owner=user)

@app.get("/api/chat/{id}/stream")
async def rejoin(id: str, user: str = signed_in):
    return await vercel.reconnect(app.state.chats, id, owner=user, sdk_version=7)

@app.post("/api/chat/{id}/stop")
async def stop(id: str, user: str = signed_in):
    await app.state.chats.interrupt((user, id))

app.mount("/", staticfiles.StaticFiles(directory=Path(__file__).with_name("public"), html=True))
