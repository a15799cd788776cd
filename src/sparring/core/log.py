"""Writes a session's events. Every method copies its values at once, and may be called from any thread."""

from collections.abc import Callable, Collection, Mapping, Sequence
from threading import RLock
from time import time
from typing import Any, Literal

from sparring.core.arguments import as_run
from sparring.core.call_matching import CallMatcher, CallSource
from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError
from sparring.core.events import EVENT_TYPES, Event
from sparring.core.facts import Facts
from sparring.core.facts_builder import Calls, FactsBuilder
from sparring.core.failed_results import reads_as_failed
from sparring.core.records import Activity, CallStatus, Failure, Hidden, ToolCall, TurnStatus
from sparring.core.values import clean, preview, snapshot
from sparring.core.waited import Waited

APPROVAL_OPTIONS = ("approve", "deny")
_STARTS = ("tool.requested", "tool.dispatched")


class SessionLog(FactsBuilder):
    """The log that a target writes to. `owner` is always the call id of a subagent, or None for the agent itself."""

    vouched: Collection[str] = ()
    """The watched tools that the agent is known to have in no other form, so that one that wasn't seen didn't run."""
    on_other_process: "Callable[[SessionLog, object], None] | None" = None
    """Called with each function that the agent has `multiprocessing` run, where no tool is watched."""
    waited: Waited | None = None
    """How long the running turn has waited for a provider's rate limit."""
    before_settling: tuple[Callable[[], None], ...] = ()
    """Called once, as the turn ends, for what is still under way to add what it has."""

    def __init__(self, session_id: str, observes: frozenset[Capability]) -> None:
        FactsBuilder.__init__(self, session_id, observes)
        self.watchers: tuple[Callable[[], None], ...] = ()
        """Called at each event, on the thread that writes it. The facts agree with the events once `lock` is free."""
        self.left_parked = False
        """The eval is over. Closing the session mustn't change what was pending, but a tool that still runs shows."""
        self.lock = RLock()
        self._matcher = CallMatcher()
        self._turn_index = -1

    def _append(self, type: str, data: dict[str, Any], owner: str | None = None) -> Event:
        """Adds an event. The caller holds the lock, and applies the event to the facts before it lets go."""
        event = Event(type, data, time(), self._turn_index, owner)
        self.facts.events.append(event)
        if self.watchers:
            for watcher in self.watchers:
                watcher()
        return event

    def _write(self, type: str, data: dict[str, Any], owner: str | None = None) -> None:
        with self.lock:
            self._apply(self._append(type, data, owner))

    # The session that drives a target writes these four.

    def session_started(self, target: str) -> None:
        self._append("session.started", {"target": target})  # no other thread has the log yet

    def history_seeded(self, messages: Sequence[Mapping[str, Any]]) -> None:
        self._write("history.seeded", {"messages": snapshot(messages)})

    def turn_started(self, input: Any, **details: Any) -> None:
        data = snapshot({"input": input, **details}) if details else {"input": snapshot(input)}
        with self.lock:
            if input is not None and self.facts.turns:
                self._matcher = CallMatcher()
            self._turn_index += 1
            self._on_turn_started(self._append("turn.started", data))

    def turn_settled(self, status: TurnStatus, data: Any = None, failure: Failure | None = None) -> Facts:
        """Ends the turn, and returns its facts."""
        settled: dict[str, Any] = {"status": status}
        if data is not None:
            settled["data"] = snapshot(data)
        if failure:
            settled["error"] = snapshot(failure)
        if self.waited:
            settled["waited"], self.waited = round(self.waited.seconds, 6), None
        if self.before_settling:
            with self.lock:
                due, self.before_settling = self.before_settling, ()
            for add in due:
                add()
        with self.lock:
            self._on_turn_settled(self._append("turn.settled", settled))
            return self.latest_turn()

    # A target writes the rest.

    def identify(self, session_id: str) -> None:
        """Takes on the id that the agent's server gave this session."""
        self.session_id = clean(session_id)
        for turn in self.facts.turns:
            turn.session_id = self.session_id

    def observe(self, *capabilities: Capability) -> None:
        """Declares more than the target could promise, once a reply shows that it is observable."""
        self.facts.observes |= frozenset(capabilities)

    def hidden(
        self,
        *what: Activity,
        why: str,
        remedy: str = "",
        unless: Literal["listed", "reported"] | None = None,
        owner: str | None = None,
    ) -> None:
        """Notes activity of this turn that can't be seen, so that no assertion takes it for nothing. See `Hidden`."""
        gap = Hidden(what, clean(why), clean(remedy), unless)
        with self.lock:
            if self.facts.turns and gap not in self.facts.turns[-1].hidden:
                self._write("activity.hidden", snapshot(gap), owner)

    def trace(self, trace_id: str) -> None:
        if trace_id not in self.trace_ids:
            self.trace_ids.append(clean(trace_id))

    def message(self, text: str, *, owner: str | None = None) -> None:
        with self.lock:
            self._on_message(self._append("message", {"text": clean(text)}, owner))

    def reasoning(self, text: str, *, owner: str | None = None) -> None:
        self._write("reasoning", {"text": clean(text)}, owner)

    def tool_requested(
        self,
        name: str,
        input: Any,
        call_id: str | None = None,
        *,
        owner: str | None = None,
        source: CallSource = "agent",
        since: int = 0,
    ) -> str:
        """Returns the id to settle the call with, which is another source's if that one reported it first.

        Reports from before event number `since` are of other calls: traffic passes where its model call began.
        """
        name, input = clean(name), snapshot(input)
        with self.lock:
            if known := self._matcher.claim(source, name, input, call_id, since):
                return known.call_id
            if source != "model" and not call_id and (altered := self._claim_altered(source, name, input, owner)):
                self._write("tool.dispatched", {"call_id": altered.call_id, "name": name, "input": input}, owner)
                return altered.call_id
            call_id = clean(call_id) if call_id else f"call-{len(self.facts.events)}"
            data = {"call_id": call_id, "name": name, "input": input}
            if source == "model":
                data["inferred"] = True
            self._matcher.add(source, self._on_tool_requested(self._append("tool.requested", data, owner)))
        return call_id

    def _claim_altered(self, source: CallSource, name: str, input: Any, owner: str | None) -> ToolCall | None:
        def is_waiting(reported: ToolCall) -> bool:
            call = self.tools.latest(reported.call_id)
            if not call or call.event_index != reported.event_index or call.status != "pending":
                return False
            # The agent's own report can only be of a model's request. A marked tool's may be of the agent's too.
            return self.facts.events[call.event_index].owner == owner and (call.inferred or source == "tool")

        return self._matcher.claim_altered(source, name, input, is_waiting)

    def tool_dispatched(self, call_id: str) -> None:
        """A call is starting. Nothing is written if the latest event says so already."""
        with self.lock:
            call, last = self.tools.latest(call_id), self.facts.events[-1]
            if not call or call.status != "pending":
                return
            if call.inferred or last.type not in _STARTS or last.data["call_id"] != call_id:
                data = {"call_id": call_id, "name": call.name}
                self._write("tool.dispatched", data, self.facts.events[call.event_index].owner)

    def tool_given(self, call_id: str, input: Any, defaults: Mapping[str, Any]) -> None:
        """Notes what a call's function is given. Nothing is written if that is what was asked for."""
        input = snapshot(input)
        with self.lock:
            call = self.tools.latest(call_id)
            if call and input != call.input and (ran := as_run(call.input, input, defaults)) != call.input:
                data = {"call_id": call_id, "name": call.name, "input": ran}
                self._write("tool.dispatched", data, self.facts.events[call.event_index].owner)

    def tool_settled(
        self,
        call_id: str,
        status: CallStatus,
        output: Any = None,
        error: str | None = None,
        *,
        inferred: bool = False,
        mode: str | None = None,
    ) -> None:
        """Does nothing if no such call is open. `inferred` marks a result that was only seen going back to a model.

        `mode` says whether the tool's body was "real", "stubbed" or "replayed", where Sparring stood in front of it.
        """
        self._settle(self.tools, "tool.settled", call_id, status, output, error, inferred, mode=mode)

    def hosted_tool_settled(self, call_id: str, error: str | None) -> None:
        """The model's provider ran the tool. A target that knows its output may still settle it again."""
        self._settle(self.tools, "tool.settled", call_id, "failed" if error else "completed", None, error, True, True)

    def tool_paused(self, call_id: str) -> None:
        """A marked tool parked its turn, and will report the same call again when it is resumed."""
        with self.lock:
            if call := self.tools.latest(call_id):
                self._matcher.release("tool", call)

    def subagent_started(
        self,
        name: str,
        input: Any = None,
        call_id: str | None = None,
        *,
        session_id: str | None = None,
        remote_url: str | None = None,
        owner: str | None = None,
    ) -> str:
        """Returns the id to pass as the `owner` of the subagent's own events."""
        with self.lock:
            call_id = clean(call_id) if call_id else f"subagent-{len(self.facts.events)}"
            data = {"call_id": call_id, "name": name, "input": input, "session_id": session_id}
            if remote_url:
                data["remote_url"] = remote_url
            self._write("subagent.started", snapshot(data), owner)
        return call_id

    def subagent_settled(self, call_id: str, status: CallStatus, output: Any = None, error: str | None = None) -> None:
        self._settle(self.subagents, "subagent.settled", call_id, status, output, error, False)

    def _settle(
        self,
        calls: Calls[Any],
        type: str,
        id: str,
        status: CallStatus,
        output: Any,
        error: str | None,
        inferred: bool,
        hosted: bool = False,
        mode: str | None = None,
    ) -> None:
        output = snapshot(output)
        with self.lock:
            index = calls.open_index(clean(id), inferred=inferred)
            if index is None or (self.left_parked and status != "completed"):
                return
            call = calls.all[index]
            if inferred and not hosted and call.name in self.vouched:
                status, inferred = "rejected", False  # the model got an answer, but the tool itself never ran
            elif inferred and not hosted and status == "completed" and reads_as_failed(self.facts, call.name, output):
                status, error = "failed", f"The model was told {preview(output)}."
            data = {"call_id": call.call_id, "name": call.name, "status": status, "output": output}
            if error is not None:
                data["error"] = clean(error)
            if inferred:
                data["inferred"] = True
            if mode:
                data["mode"] = mode
            if hosted:
                data["hosted"] = True
            calls.settle(self._append(type, data, self.facts.events[call.event_index].owner), index)

    def input_requested(
        self,
        kind: str,
        prompt: str,
        *,
        request_id: str | None = None,
        options: Sequence[str] = (),
        allow_text: bool = False,
        call_id: str | None = None,
        tool: str | None = None,
        input: Any = None,
        owner: str | None = None,
    ) -> str:
        """Parks the turn. `kind` is "approval" or "question"; the tool and input default to those of `call_id`."""
        with self.lock:
            if call_id and tool is None and (call := self.tools.latest(call_id)):
                tool, input = call.name, call.input
            request_id = clean(request_id) if request_id else f"request-{len(self.facts.events)}"
            data = {
                "request_id": request_id,
                "kind": kind,
                "prompt": prompt,
                "options": options or (APPROVAL_OPTIONS if kind == "approval" else ()),
                "allow_text": allow_text,
                "tool": tool,
                "input": input,
                "call_id": call_id,
            }
            self._write("input.requested", snapshot(data), owner)
        return request_id

    def input_resolved(
        self, request_id: str, option_id: str | None = None, text: str | None = None, *, withdrawn: bool = False
    ) -> None:
        """Does nothing if no such request is pending."""
        data = {"request_id": request_id, "option_id": option_id, "text": text, "withdrawn": withdrawn}
        with self.lock:
            pending = self.facts.pending_input_requests
            if not self.left_parked and any(request.request_id == request_id for request in pending):
                self._write("input.resolved", snapshot(data))

    def withdraw_requests(self) -> None:
        """Drops every unanswered request, and rejects the calls that were waiting for approval."""
        for request in self.facts.pending_input_requests.copy():
            self.input_resolved(request.request_id, withdrawn=True)
            if request.call_id:
                self.tool_settled(request.call_id, "rejected", error="The request was withdrawn.")

    def model_call(self, data: dict[str, Any], *, owner: str | None = None) -> None:
        """`data` must already be JSON data that nothing will change: a long history is too costly to copy each time.

        It holds `model`, `messages` and `tools`; then `usage` (`input_tokens`, `output_tokens`, `cost`) or `error`.
        """
        self._write("model.call", data, owner)

    def usage_reported(self, input_tokens: int, output_tokens: int, cost: float | None = None) -> None:
        """Tokens as the agent counts them. They are used for a turn whose model traffic gave no count."""
        self._write("usage.reported", {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost": cost})

    def passthrough(self, type: str, data: Mapping[str, Any], *, owner: str | None = None) -> None:
        """An event of the agent's or the protocol's own type."""
        if type in EVENT_TYPES:
            raise UsageError(f"{type!r} is one of Sparring's own event types. Give your event another name.")
        self._write(clean(type), snapshot(dict(data)), owner)
