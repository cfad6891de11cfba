import { useChat } from "@ai-sdk/react";
import { generateId, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

if (!location.hash) history.replaceState(null, "", `#${generateId()}`);
const id = location.hash.slice(1);
const url = `/api/chat/${encodeURIComponent(id)}`;
const load = async () => (await fetch(url)).json();

function Chat() {
  const sendAutomaticallyWhen = lastAssistantMessageIsCompleteWithApprovalResponses;
  const chat = useChat({ id, sendAutomaticallyWhen });
  const [draft, setDraft] = useState({ text: "" });
  const [isLoaded, setLoaded] = useState(false);
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  useEffect(() => {
    load().then(async (messages) => {
      chat.setMessages(messages);
      setLoaded(true);
      if (messages.at(-1)?.role !== "user") return;
      await chat.resumeStream();
      // The turn may have ended between the two requests.
      const whole = await load();
      chat.setMessages((shown) => (shown.length === messages.length ? whole : shown));
    });
  }, []);

  function send(event) {
    event.preventDefault();
    chat.sendMessage(draft); // with a messageId, this is an edit
    setDraft({ text: "" });
  }

  return (
    <main data-status={isLoaded ? chat.status : "loading"}>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, n) => <Part key={n} part={part} chat={chat} />)}
          {isBusy ? null : message.role === "user" ? (
            <button onClick={() => setDraft({ text: message.parts.at(-1).text, messageId: message.id })}>
              Edit
            </button>
          ) : (
            <button onClick={() => chat.regenerate({ messageId: message.id })}>Regenerate</button>
          )}
        </article>
      ))}
      {chat.error && <p role="alert">{chat.error.message}</p>}
      <form onSubmit={send}>
        <input
          autoFocus
          aria-label="Message"
          value={draft.text}
          onChange={(event) => setDraft({ ...draft, text: event.target.value })}
        />
        <button disabled={isBusy || !isLoaded || !draft.text.trim()}>Send</button>
        {isBusy && (
          <button type="button" onClick={() => fetch(`${url}/stop`, { method: "POST" })}>Stop</button>
        )}
      </form>
    </main>
  );
}

function Part({ part, chat }) {
  if (part.type === "text" || part.type === "reasoning") return <p className={part.type}>{part.text}</p>;
  if (part.type !== "dynamic-tool") return null;
  const decide = (approved) => () => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  return (
    <section className="tool" data-state={part.state}>
      <b>{part.toolName}</b> <code>{part.input?.command ?? JSON.stringify(part.input)}</code>
      {part.state === "approval-requested" ? (
        <p>
          <button onClick={decide(true)}>Allow</button> <button onClick={decide(false)}>Deny</button>
        </p>
      ) : (
        <pre>{part.state === "output-denied" ? "Denied." : (part.output ?? part.errorText)}</pre>
      )}
    </section>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
