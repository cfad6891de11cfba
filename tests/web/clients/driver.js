// Runs each line of stdin as the body of an async function, and prints what that returns.
import { createInterface } from "node:readline";

const AsyncFunction = (async () => {}).constructor;
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

async function uiChat(version, api, id, messages = []) {
  const ai = await import(`ai${version}`);
  const state = {
    messages,
    status: "ready",
    snapshot: structuredClone,
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
  };
  if (messages.length) await ai.validateUIMessages({ messages });
  return new ai.AbstractChat({ id, state, transport: new ai.DefaultChatTransport({ api }) });
}

async function agUiAgent(url, threadId, initialMessages = []) {
  const { HttpAgent } = await import("@ag-ui/client");
  const { MessageSchema } = await import("@ag-ui/core/schemas");
  initialMessages.forEach((message) => MessageSchema.parse(message));
  return new HttpAgent({ url, threadId, initialMessages });
}

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 10));
}

Object.assign(globalThis, { uiChat, agUiAgent, until, load: (name) => import(name) });
for await (const line of createInterface({ input: process.stdin })) {
  const [source, given] = JSON.parse(line);
  const run = new AsyncFunction(...Object.keys(given), source);
  const outcome = await run(...Object.values(given)).then(
    (value) => ({ value: value ?? null, warnings: warnings.splice(0) }),
    (error) => ({ error: error.stack }),
  );
  process.stdout.write(JSON.stringify(outcome) + "\n");
}
await globalThis.browser?.close();
process.exit();
