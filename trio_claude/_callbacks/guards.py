"""Puts the CLI's questions to the gate and the hooks, so that any denial wins.

The CLI asks `PermissionRequest` hooks and the gate all at once and takes the first answer, and it
runs a skill's shell commands past both the gate and `PreToolUse`. Those are put in order here.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import trio
from msgspec.structs import replace

from .._errors import ToolError
from .._protocol.callbacks.hook_answers import hook_answer
from .._protocol.callbacks.hooks import HookInput, HookReply, ToolHookInput, hook_input
from .._protocol.callbacks.patterns import matches
from .._protocol.callbacks.permissions import Allow, Deny, PermissionRequest, permission_answer
from .._protocol.state import State
from .calling import call
from .hooks import Hook
from .options import CallbackOptions, takes_requests
from .people import put_plan, put_questions

Answer: TypeAlias = Mapping[str, Any]

_HOOK_TIMEOUT = 600.0  # as the CLI's own
WE_KEEP_TIME = 2_000_000  # seconds: about the most that the CLI's timers take
_HOOK_INPUT_LAG = 1.0


class Registration(NamedTuple):
    """A hook as the CLI knows it. Its position is its callback id."""

    event: str
    matcher: str | None
    timeout: float | None
    answer: Callable[[HookInput], Awaitable[Answer]]


def for_any_call(refusal_of: Callable[[HookInput], Awaitable[Exception | None]]) -> Registration:
    async def answer(given: HookInput) -> Answer:
        refusal = await refusal_of(given)
        return hook_answer(given, Deny(str(refusal))) if refusal else {}

    return Registration("PreToolUse", None, WE_KEEP_TIME, answer)


class Guards:
    def __init__(self, options: CallbackOptions, state: State) -> None:
        self._options = options
        self._state = state
        self._gate = options.can_use_tool
        self._hook_inputs: deque[HookInput] = deque(maxlen=100)
        self._hook_input_came = trio.lowlevel.ParkingLot()
        self._contexts: dict[str | None, list[str]] = defaultdict(list)  # by agent
        self._replaced: deque[tuple[object, object]] = deque(maxlen=20)
        self.registrations = [
            Registration(hook.event, hook.matcher, WE_KEEP_TIME, partial(self._after_tool, hook))
            if hook.event == "PostToolUse"
            else Registration(hook.event, hook.matcher, hook.timeout, partial(self._alone, hook))
            for hook in options.hooks
            if hook.event != "PermissionRequest"
        ]
        if self._hooks("PermissionRequest"):
            self._register("PermissionRequest", self._permission_hooks)
            self._register("PostToolBatch", self._add_contexts)
        if self._gate or self._hooks("PreToolUse", "Bash"):
            self._register("PreSkillShellCommand", self._skill_shell)

    def _register(self, event: str, answer: Callable[[HookInput], Awaitable[Answer]]) -> None:
        self.registrations.append(Registration(event, None, WE_KEEP_TIME, answer))

    def _hooks(self, event: str, tool: object = None) -> list[Hook]:
        return [
            hook
            for hook in self._options.hooks
            if hook.event == event and (tool is None or matches(hook.matcher or "*", str(tool)))
        ]

    # One hook at a time

    async def _alone(self, hook: Hook, given: HookInput) -> Answer:
        return self._spell(given, await self._ask(hook.callback, given))

    async def _after_tool(self, hook: Hook, given: HookInput) -> Answer:
        """The CLI would meet a time-out by showing the model what the hook was to redact."""
        with trio.move_on_after(hook.timeout or _HOOK_TIMEOUT):
            return await self._alone(hook, given)
        try:
            return hook_answer(given, HookReply(updated_output="[withheld: a hook timed out]"))
        except TypeError:
            raise TimeoutError(
                f"A PostToolUse hook timed out, and the output of {given.data.get('tool_name')} "
                "cannot be withheld from the model. Raise the hook's timeout."
            ) from None

    def _spell(self, given: HookInput, reply: object) -> Answer:
        answer = hook_answer(given, reply)
        if answer.get("hookSpecificOutput", {}).get("permissionDecision") == "defer":
            if given.agent_id:  # the CLI would end only the subagent, and never ask again
                return hook_answer(given, Deny("This needs approval. Have the main agent do it."))
            if given.data.get("tool_name") == "StructuredOutput":  # the CLI would lose the answer
                return {}
            self._state.expect_deferral()
            self._state.set_permission_mode(given.permission_mode)  # a turn can change it
        for key in ("updatedInput", "updatedToolOutput"):
            if (value := answer.get("hookSpecificOutput", {}).get(key)) is not None:
                what = given.data.get("tool_use_id"), key
                if what[0] and any(what == seen and value != its for seen, its in self._replaced):
                    raise ValueError(
                        f"Two {given.event} hooks gave {key} for one call. Each saw the original, "
                        "and the CLI would keep only one. Make the changes in a single hook."
                    )
                self._replaced.append((what, value))
        return answer

    async def _ask(self, callback: Callable[..., Any], question: object) -> Any:
        try:
            decision = await call(callback, question)
        except ToolError as error:
            return Deny(str(error))
        if isinstance(decision, Deny) and decision.interrupt:
            self._state.expect_interrupt()
        return decision

    async def _ask_in_time(self, hook: Hook, given: HookInput) -> Any:
        with trio.move_on_after(hook.timeout or _HOOK_TIMEOUT):
            return await self._ask(hook.callback, given)
        return Deny("A hook timed out.")

    # Permission

    async def permission(self, request: PermissionRequest) -> Answer:
        by_hooks = None
        if self._hooks("PermissionRequest", request.tool_name):
            by_hooks = await self._ask_permission_hooks(await self._hook_input_for(request))
        if isinstance(by_hooks, Deny):
            return permission_answer(by_hooks, request.input)
        changed = request if not by_hooks else _with_input(request, by_hooks)
        decision: Allow | Deny
        if request.tool_name == "AskUserQuestion" and self._options.on_question:
            decision = await put_questions(partial(self._ask, self._options.on_question), changed)
        elif request.tool_name == "ExitPlanMode" and self._options.on_plan:
            decision = await put_plan(partial(self._ask, self._options.on_plan), changed)
        else:
            decision = await self._ask_gate(changed) if self._gate else by_hooks or Deny()
        if by_hooks and isinstance(decision, Allow) and decision is not by_hooks:
            decision = _merged(by_hooks, decision)
        return permission_answer(decision, request.input)

    async def _ask_gate(self, request: PermissionRequest) -> Allow | Deny:
        decision = await self._ask(self._gate, request) if self._gate else Deny()
        if not isinstance(decision, Allow | Deny):
            raise TypeError(f"can_use_tool returned {decision!r}. Return Allow() or Deny(message).")
        return decision

    async def _permission_hooks(self, given: HookInput) -> Answer:
        if not takes_requests(self._options):
            return hook_answer(given, await self._ask_permission_hooks(given))
        self._hook_inputs.append(given)  # `permission` asks them, and answers for all
        self._hook_input_came.unpark_all()
        return {}

    async def _hook_input_for(self, request: PermissionRequest) -> HookInput:
        about = {"tool_name": request.tool_name, "tool_input": request.input}
        with trio.move_on_after(_HOOK_INPUT_LAG):
            while True:
                for given in self._hook_inputs:
                    if given.agent_id == request.agent_id and about.items() <= given.data.items():
                        self._hook_inputs.remove(given)
                        return given
                await self._hook_input_came.park()
        more = {"session_id": self._state.session_id, "agent_id": request.agent_id}
        return hook_input({"hook_event_name": "PermissionRequest", **about, **more})

    async def _ask_permission_hooks(self, given: HookInput) -> Allow | Deny | None:
        allowed = None
        for hook in self._hooks("PermissionRequest", given.data.get("tool_name", "")):
            reply = await self._ask_in_time(hook, given)
            if isinstance(reply, HookReply):  # the event itself takes no context
                if reply.context:
                    self._contexts[given.agent_id].append(reply.context)
                reply = _decision_in(hook_answer(given, replace(reply, context=None)))
            hook_answer(given, reply)
            if isinstance(reply, Deny):
                return reply
            if reply:
                allowed = _merged(allowed or Allow(), reply)
                if reply.updated_input is not None:
                    given = hook_input({**given.data, "tool_input": dict(reply.updated_input)})
        return allowed

    async def _add_contexts(self, given: HookInput) -> Answer:
        context = "\n".join(self._contexts.pop(given.agent_id, ()))
        return hook_answer(given, HookReply(context=context or None))

    async def _skill_shell(self, given: HookInput) -> Answer:
        as_call = hook_input({**given.data, "hook_event_name": "PreToolUse"})
        if not isinstance(as_call, ToolHookInput):
            return hook_answer(given, Deny("The application could not read this command."))
        verdicts = set()
        for hook in self._hooks("PreToolUse", as_call.tool_name):
            reply = await self._ask_in_time(hook, as_call)
            answer = hook_answer(as_call, reply).get("hookSpecificOutput", {})
            verdicts.add(answer.get("permissionDecision"))
            if verdicts & {"deny", "defer"} or "updatedInput" in answer:  # the last two cannot be
                return hook_answer(given, reply if isinstance(reply, Deny) else Deny())
        allowed = (
            "allow" in verdicts
            or as_call.tool_name in self._options.allowed_tools
            or as_call.permission_mode == "bypassPermissions"
        )
        if "ask" in verdicts or (self._gate and not allowed):
            asked = PermissionRequest(
                as_call.tool_name, as_call.tool_input, as_call.tool_use_id, as_call.agent_id
            )
            decision = await self._ask_gate(asked)
            if isinstance(decision, Deny) or decision.updated_input not in (None, asked.input):
                return hook_answer(given, decision if isinstance(decision, Deny) else Deny())
        return {}


def _with_input(request: PermissionRequest, allow: Allow) -> PermissionRequest:
    changed = allow.updated_input
    return request if changed is None else replace(request, input=dict(changed))


def _merged(first: Allow, then: Allow) -> Allow:
    return Allow(
        first.updated_input if then.updated_input is None else then.updated_input,
        [*first.updated_permissions, *then.updated_permissions],
        then.mode or first.mode,
    )


def _decision_in(answer: Answer) -> Allow | Deny | None:
    """A decision given in the CLI's own spelling, through `HookReply.extra`."""
    match answer.get("hookSpecificOutput", {}).get("decision"):
        case None:
            return None
        case {"behavior": "allow"} as given:
            return Allow(given.get("updatedInput"), given.get("updatedPermissions", ()))
        case {"message": str(message), **rest}:
            return Deny(message, bool(rest.get("interrupt")))
    return Deny()
