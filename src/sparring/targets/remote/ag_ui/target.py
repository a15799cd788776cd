"""An agent behind an AG-UI endpoint. Each turn is one run: a POST of the whole conversation, answered with SSE."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any

from msgspec import UNSET

from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError
from sparring.core.json_text import Json, as_data, from_json
from sparring.core.log import SessionLog
from sparring.core.records import Failure
from sparring.core.stubs import Stub
from sparring.core.values import as_text, preview, snapshot
from sparring.targets.empty import is_word_or_deed, turn_events
from sparring.targets.protocol import (
    AgentSession,
    CancellableSession,
    Settled,
    TurnFailed,
    TurnRequest,
    limit_events,
    well_formed,
)
from sparring.targets.remote.ag_ui.parking import ParkedRun
from sparring.targets.remote.ag_ui.run import AgUiRun
from sparring.targets.remote.ag_ui.thread import Thread, new_id
from sparring.targets.remote.endpoint import Endpoint
from sparring.targets.remote.reply import AFTER_END_SECONDS, DONE, HttpReply, parse_json
from sparring.targets.remote.spec import Http
from sparring.targets.reported_errors import raise_failed_answer, raise_failed_outcome, raise_reported_error

_SSE = "text/event-stream"
_RUN_FIELDS: Json = {"tools": [], "context": [], "state": {}, "forwardedProps": {}}


class AgUiTarget(Endpoint):
    kind = "ag-ui"
    # Many servers hide their subagents and reasoning, so a session observes each only once it has seen it.
    capabilities: frozenset[Capability] = frozenset(
        {"tool_requests", "input_requests", "cancel", "files", "headers", "history"}
    )

    def __init__(self, spec: Http) -> None:
        super().__init__(spec)
        self.fields = _RUN_FIELDS | _given_fields(spec.payload_template)
        self.resume_values = {} if spec.approve is UNSET else snapshot({"approve": spec.approve, "deny": spec.deny})

    def session(self, log: SessionLog, stubs: Mapping[str, Stub]) -> AgentSession:
        return _Session(self, log)


def _given_fields(template: Any) -> Json:
    fields = {} if template is None else snapshot(from_json(template))
    if not isinstance(fields, dict) or any(
        key not in _RUN_FIELDS or type(value) is not type(_RUN_FIELDS[key]) for key, value in fields.items()
    ):
        raise UsageError(
            f"For ag-ui, --payload-template fills in parts of {preview(_RUN_FIELDS)}. It can't be {preview(fields)}."
        )
    return fields


def _is_event(data: Any) -> bool:
    return isinstance(data, dict) and str(data.get("type")).isupper()


class _Session(CancellableSession):
    def __init__(self, target: AgUiTarget, log: SessionLog) -> None:
        super().__init__(log)
        self._target = target
        self._thread = Thread(snapshot(target.fields["state"]), log.facts.history)
        self._parked: ParkedRun | None = None
        self._left_open = False
        """The server may think that the last run is still to be answered."""
        log.identify(self._thread.id)
        # The outcome of a call that was refused or never ran is known. Any other is marked as inferred.
        log.observe("tool_outcomes")

    def state(self) -> dict[str, Any]:
        return {"thread_id": self._thread.id}

    async def play(self, request: TurnRequest) -> Settled:
        answering: Json = {}
        if request.answers is None:
            self._leave_unanswered_run()
            self._thread.add_user_message(request.input, request.files)
        elif self._parked:
            self._parked.take(request.answers)
            if self.log.facts.parked:
                return Settled()
            answering = self._parked.resume()
        run = AgUiRun(self._thread, self.log)
        self._parked, self._left_open = None, True
        try:
            ending = await self._read(run, self._input(answering), request.headers)
            with well_formed(ending):
                return self._settle(run, ending)
        finally:
            run.close()
            self._fail_open_calls()

    def _leave_unanswered_run(self) -> None:
        """Leaves an unanswered run behind on its old thread.

        LangGraph's bridge drops a message that is sent to an interrupted thread, and it resumes a cancelled interrupt
        with a truthy value, which approves.
        """
        self.log.withdraw_requests()
        if self._left_open:
            self._thread.id = new_id()
            self._drop_parked_work()

    def _drop_parked_work(self) -> None:
        for call in self._thread.open_calls if self._parked else ():
            self.log.tool_settled(call.log_id, "rejected", error="The run was not resumed.")
        while self._thread.subagents:
            self.log.subagent_settled(self._thread.subagents.popitem()[0], "failed", error="The run was not resumed.")

    def _input(self, answering: Json) -> Json:
        thread, fields = self._thread, self._target.fields
        return {
            **fields,
            **answering,
            "threadId": thread.id,
            "runId": new_id(),
            "protocolVersion": "1.0",
            "state": thread.state,
            "messages": thread.messages,
            "forwardedProps": fields["forwardedProps"] | answering.get("forwardedProps", {}),
        }

    async def _read(self, run: AgUiRun, input: Json, headers: Mapping[str, str] | None) -> Json:
        target, headers = self._target, {"Accept": _SSE, **(headers or {})}
        with await target.request("POST", target.base, json=input, headers=headers, log=self.log) as reply:
            if reply.content_type != _SSE:
                start = (await reply.chunk()).decode("utf-8", "replace")
                raise TurnFailed(
                    "malformed_reply",
                    f"AG-UI answers with {_SSE}, and this server sent {reply.content_type!r}: {preview(start)}",
                )
            await self._read_events(run, reply)
        if not run.ending:
            raise TurnFailed("stream_cut", "The agent's stream ended with neither RUN_FINISHED nor RUN_ERROR.")
        return run.ending

    async def _read_events(self, run: AgUiRun, reply: HttpReply) -> None:
        """Reads on past RUN_FINISHED, which the protocol lets a server follow with RUN_ERROR or with another run."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as wait, aclosing(reply.frames()) as frames:
                async for frame in frames:
                    if run.ending and frame.data == DONE:
                        return
                    if run.ending and not _is_event(trailer := as_data(frame.data)):
                        raise_reported_error({"error": frame.data} if "error" in frame.event else trailer)
                        raise_failed_outcome(trailer, is_frame=True)
                        continue
                    event = parse_json(frame.data)
                    with well_formed(event):
                        run.apply(event)
                    limit_events(self.log, self._target.spec.max_reply_mb)
                    if event["type"] == "RUN_ERROR":
                        return
                    if run.ending:
                        wait.reschedule(wait.when() or asyncio.get_running_loop().time() + AFTER_END_SECONDS)
                    elif wait.when():
                        wait.reschedule(None)

    def _settle(self, run: AgUiRun, ending: Json) -> Settled:
        if ending["type"] == "RUN_ERROR":
            return Settled(failure=Failure(as_text(ending.get("code") or "run_error"), as_text(ending["message"])))
        outcome = ending.get("outcome") or {"type": "success"}
        if outcome["type"] == "cancelled":
            return Settled(cancelled=True)
        if outcome["type"] not in ("success", "interrupt"):
            raise ValueError("an unknown outcome")
        parked = ParkedRun(self._thread, self.log, self._target.resume_values)
        parked.park(run, outcome)
        if parked.requests:
            self._parked = parked
            return Settled()
        self._left_open = False
        is_silent = run.is_empty and not any(map(is_word_or_deed, turn_events(self.log.facts)))
        if is_silent and ending.get("result") is None and self.log.facts.turns[-1].input is not None:
            raise TurnFailed("no_message", "The agent's run finished with no message, call, state or result.")
        for call in self._thread.open_calls:
            if call.option_id == "deny":
                self.log.tool_settled(call.log_id, "rejected", error="The call was denied.")
        raise_failed_answer(ending.get("result") or self.log.facts.turns[-1].message, "")
        return Settled(data=ending.get("result"))

    def _fail_open_calls(self) -> None:
        """Fails the open calls of a run that broke off, as inferred: nothing will say whether they ran."""
        if self._left_open and not self._parked:
            for call in self._thread.open_calls:
                error = "The run ended before the call's result came."
                self.log.tool_settled(call.log_id, "failed", error=error, inferred=True)
