"""A session's request, other than a listing: a tool's call, or the reading of a resource or a prompt."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import jsonschema
from referencing import Registry

from sparring.core.call_matching import has_prefix
from sparring.core.errors import TrialError, describe
from sparring.core.values import preview
from sparring.recordings.records import RecordedRequest
from sparring.runtime.context import CURRENT, TrialContext
from sparring.tools.call import Body, LoggedCall, resolved
from sparring.tools.dispatch import run_tool
from sparring.tools.marked import Watched, log_request
from sparring.tools.mcp import messages
from sparring.tools.mcp.connection import CLEARED, Connection
from sparring.tools.mcp.listings import LISTINGS, SharedRequest
from sparring.tools.mcp.messages import Data
from sparring.tools.mcp.runs import LISTED, McpRun, run_of, running_traffic
from sparring.tools.mcp.servers import Server
from sparring.tools.recorded import RecordedTool
from sparring.tools.rules import note_if_unseen
from sparring.tools.tracker import Scope
from sparring.traffic.trial import traffic_of

_UNNAMED = Server("in this process, or on a transport of its own")
_NO_EVAL = (
    "The MCP call {name} came from a thread or task that belongs to no running eval, so it was not sent. Have the "
    "agent wait for its work, and start that worker during the turn or hand it contextvars.copy_context()."
)
_SENDING: set["Request"] = set()


class Request:
    """One request of a session. Its answer is `{"result": …}` or `{"error": …}`."""

    def __init__(self, client: Any, data: Data, send: Callable[[], Awaitable[Any]]) -> None:
        self.client, self._send = client, send
        self.method: str = data["method"]
        self.params = {k: v for k, v in (data.get("params") or {}).items() if k not in ("_meta", "requestState")}
        self.is_tool = self.method == "tools/call"
        self.name: str = self.params.pop("name") if self.is_tool else self.method
        # The SDK has no public way from a session to its transport. Without it, calls are held all the same.
        stream = getattr(getattr(client, "_dispatcher", client), "_write_stream", None)
        self.server = stream.server if isinstance(stream, Connection) else _UNNAMED
        self.asked: list[str] = []
        """The requests that the server made of the client meanwhile."""
        self.outcome: Any = None
        """The SDK's own result or exception, if it was sent."""

    async def send(self) -> Data:
        token = CLEARED.set(True)
        _SENDING.add(self)
        try:
            self.outcome = await self._send()
        except Exception as error:
            self.outcome = error
            if answer := messages.servers_error(error):
                return {"error": answer}
            raise
        finally:
            CLEARED.reset(token)
            _SENDING.remove(self)
        return {"result": messages.as_data(self.outcome)}


class McpCall(LoggedCall, kw_only=True):
    request: Request
    is_allowed: bool

    @property
    def is_recorded(self) -> bool:
        return not self.is_allowed


class _RecordedRequest(RecordedTool):
    _call: McpCall

    def stored_request(self) -> RecordedRequest:
        request = self._call.request
        self.traffic.settings.redactor.learn_from(request.params)
        return RecordedRequest("mcp", None, request.name, request.server.request(request.params))

    def fail_unanswered(self) -> str:
        traffic, request = self.traffic, self._call.request
        if traffic.recorded("tools"):
            return super().fail_unanswered()
        stub = f't.stub_tool("{request.name}", returns=...), or ' if request.is_tool else ""
        return traffic.fail(
            "recording",
            f"Nothing answers the MCP call {request.name}, so it was not sent to the server {request.server.name}.\n"
            f'Use {stub}Config(allow_tools=["{request.name}"]) to run it for real.\n'
            f"Or record it with: {traffic.record_command}",
        )

    def why_unrecordable(self, outcome: Data) -> str | None:
        request = self._call.request
        if "raised" in outcome:
            return f"its MCP server gave no answer. {describe(outcome['raised'])}"
        if request.asked:
            return (
                f"its MCP server made a request of its own, {request.asked[0]}, which a replay can't make. "
                f'Stub it, or run it for real with Config(allow_tools=["{request.name}"]).'
            )
        return None


async def send_request(original: Body, client: Any, request: Any, result_type: Any, *args: Any, **options: Any) -> Any:
    """Stands in front of `ClientSession.send_request`."""
    data, context = request.model_dump(by_alias=True, mode="json", exclude_none=True), CURRENT.get()

    async def send() -> Any:
        return await original(client, request, result_type, *args, **options)

    if data["method"] in LISTINGS or data["method"] == "ping":
        result = await send()
        LISTED.update(names := [tool.name for tool in getattr(result, "tools", ())])
        _watch(context, names)
        return result
    held, run = Request(client, data, send), run_of(context)
    if run is None:
        answer = await held.send()
    elif context and running_traffic(context):
        answer = await _in_trial(held, run, context)
    else:
        answer = await _outside_trials(held, run, context)
    if "error" in answer:
        raise held.outcome or messages.as_exception(answer["error"])
    return held.outcome or messages.as_result(answer["result"], result_type)


def on_servers_request(original: Body, client: Any, *args: Any) -> Any:
    """Stands in front of a session's handler, and tells each call that it is waiting on what the server asked."""
    method = args[0].request.root.method if messages.IS_MCP_1 else args[1]
    for request in list(_SENDING):
        if request.client is client and method not in ("ping", "roots/list"):
            request.asked.append(method)
    return original(client, *args)


def _watch(context: TrialContext | None, names: Sequence[str], *shown: str) -> None:
    """Tells the running session that every call of these tools will be seen. `shown` is a model's name for one."""
    if context and context.role == "agent" and (log := context.log):
        watched = log.facts.watched
        log.facts.watched = watched = watched if isinstance(watched, Watched) else Watched(watched, frozenset)
        watched.on_servers |= {*names, *shown}
        log.facts.server_tools |= frozenset(names)


async def _in_trial(request: Request, run: McpRun, context: TrialContext) -> Data:
    name, arguments, stubs = request.name, request.params.get("arguments") or {}, context.trial.stubs
    if request.is_tool:
        request.params["arguments"] = arguments  # one client leaves out what another sends empty
    outer = _same_call(context, name, arguments) if request.is_tool else None
    shown = outer.name if outer else _models_name(context, name, arguments)
    log_id = log_request(context, shown, arguments, {}) if request.is_tool and not outer else ""
    if request.is_tool:
        _watch(context, [name, *getattr(request.client, "_tool_output_schemas", ())], shown)
    is_allowed = run.allows(name) or run.allows(shown)
    name = shown if shown in stubs else name
    call = McpCall(context, name, arguments, log_id, recorder=_RecordedRequest, request=request, is_allowed=is_allowed)

    async def around(body: Body) -> Data:
        try:
            answer: Data = await (_stubbed(request, context, body) if call.is_stubbed else resolved(body()))
        finally:
            if outer:
                outer.mode, outer.reached_mcp = call.mode, True
        result = answer.get("result", {})
        if "error" in answer:
            call.settle("failed", error=answer["error"]["message"])
        elif result.get("resultType") == "input_required":  # the client will make the call again, with its answers
            call.pause()
            if outer:
                outer.reached_mcp = False
        else:  # a framework or a function may yet turn a result into another, but must not hide a failure
            messages.settle(outer if outer and result.get("isError") else call, result)
        return answer

    return cast(Data, await run_tool(call, request.send, around))


async def _stubbed(request: Request, context: TrialContext, body: Body) -> Data:
    """A stub's value or exception, as a server would have sent it."""
    try:
        value = await resolved(body())
    except Exception as error:
        return {"result": messages.failure_of(describe(error))}
    schemas = request.client._tool_output_schemas
    if request.name not in schemas:
        await request.client.list_tools()
    result = messages.result_of(value, schema := schemas.get(request.name))
    if schema and not result.get("isError") and (traffic := traffic_of(context)):
        try:  # the SDK checks this only after the call is logged as completed, and the agent may swallow its error
            jsonschema.validate(result.get("structuredContent"), schema, registry=Registry())
        except jsonschema.ValidationError as error:
            why = f"The stub of {request.name} gave {preview(value)}, which doesn't fit the tool's output schema"
            raise TrialError("eval", traffic.fail("eval", f"{why}: {error.message}.")) from None
    return {"result": result}


def _same_call(context: TrialContext, name: str, arguments: Data) -> LoggedCall | None:
    """The running call of a framework or a marked function that this request carries out. A retry is a new call."""
    for outer in (context.tool, context.call if isinstance(context, Scope) else None):
        if not isinstance(outer, LoggedCall) or not outer.log_id or outer.settled or outer.reached_mcp:
            continue
        if outer.name == name or (has_prefix(outer.name, name) and outer.run_with == arguments):
            return outer
    return None


def _models_name(context: TrialContext, name: str, arguments: Data) -> str:
    """The name that the model asked for the tool by, since a client may put the server's before it."""
    calls = context.log.tools.all if context.log else ()
    waiting = [call.name for call in calls if call.status == "pending" and call.input == arguments]
    return name if name in waiting else next((shown for shown in waiting if has_prefix(shown, name)), name)


async def _outside_trials(request: Request, run: McpRun, context: TrialContext | None) -> Data:
    """Answers a call on import, in `setup` or in `teardown` from the shared recordings. A stray one is refused."""
    settings, outside = run.settings, run.settings.unattributed
    if traffic_of(context) or (context is None and outside.began):
        note_if_unseen(request.name, context)
        is_stubbed = context and request.name in context.trial.stubs
        if is_stubbed or outside.running or (outside.refusing and not run.allows(request.name)):
            why = _NO_EVAL.format(name=request.name)
            has_failed = (traffic := traffic_of(context)) and not traffic.whole  # that needs no second report
            raise TrialError("agent", why if has_failed else outside.fail(why))
        return await request.send()
    if settings.mode == "live" or run.allows(request.name):
        return await request.send()
    shared = SharedRequest(run, context, request.name, request.server.request(request.params))
    if settings.mode != "record" and (answer := shared.answer()):  # a server has state, so --record always asks it
        return answer
    if settings.mode == "replay":
        raise TrialError("recording", shared.fail_unanswered())
    shared.save(answer := await request.send())
    return answer
