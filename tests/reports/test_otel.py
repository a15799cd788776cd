"""The OpenTelemetry reporter, against a loopback receiver that decodes with the official protobuf package."""

import gzip
import json
import os
import signal
import socket
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

import sparring
from sparring import expect
from sparring.reports import otel, otel_outbox
from tests.support.provider import Provider

PROTOBUF = {"Content-Type": "application/x-protobuf"}


class Receiver(ThreadingHTTPServer):
    """`answer(number)` gives each request's status, headers and body. Only what got a 200 is kept."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda number: (200, PROTOBUF, b"")
        self.requests, self.spans, self.logs, self.resources, self.sizes = [], [], [], [], []
        self.asked, self.over = threading.Event(), threading.Event()

    def keep(self, path, body):
        self.sizes.append(len(body))
        if "/logs" in path:
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
                self.logs += [record for scope in resource.scope_logs for record in scope.log_records]
            return
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.resources.append(attributes(resource.resource))
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=b""):
        return [(span.name, self.tree(span.span_id)) for span in self.spans if span.parent_span_id == parent]

    def handle_error(self, request, client_address):
        """A client that has given up closes its end."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers))
        self.server.asked.set()
        status, headers, reply = self.server.answer(len(self.server.requests))
        if status == 200:
            self.server.keep(self.path, gzip.decompress(body) if self.headers["Content-Encoding"] else body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [reply] if isinstance(reply, bytes) else reply:
            self.wfile.write(piece)

    def log_message(self, *_):
        pass


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [plain(item) for item in held.values] if value.HasField("array_value") else held


def attributes(record):
    return {pair.key: plain(pair.value) for pair in record.attributes}


def seconds(span):
    return (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9


@pytest.fixture(autouse=True)
def receiver(monkeypatch):
    with Receiver() as server:
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture
def export(play):
    """Runs an eval with the reporter, and gives the run's notes."""

    def export(body, target=None, **options):
        play(body, target, reporters=[sparring.OpenTelemetry(**options)])
        return play.summary.info.notes

    return export


def passes(t):
    t.check(1, expect.equals(1))


def many(count):
    return sparring.eval(cases=range(count))(lambda t, row: passes(t))


async def shop(message, ctx):
    with ctx.subagent("researcher", "find 1042") as researcher:
        call = researcher.start_tool_call("lookup", {"order": 1042})
        time.sleep(0.05)
        call.complete({"paid": 40})
        researcher.complete("found")
    ctx.start_tool_call("notify", {}).fail("mail is down")
    ctx.usage(70, 30)
    call = ctx.start_tool_call("refund", {"order": 1042})
    if await call.approval():
        call.complete("paid back")
    return "Done, Ada"


async def refunds(t):
    turn = await t.send("Refund Ada")
    await turn.session.respond_all("approve")
    t.called_tool("refund")
    t.score("tone", 0.25).at_least(0.5)
    t.score("length", 0.75)
    t.check(1, expect.satisfies(lambda value: value / 0, "divides"))


def test_a_trial_is_a_trace_of_its_turns_tools_and_subagents(export, play, receiver):
    assert export(refunds, shop, content=True) == []
    first_turn = [
        ("invoke_agent researcher", [("execute_tool lookup", [])]),
        ("execute_tool notify", []),
        ("execute_tool refund", []),
    ]
    assert receiver.tree() == [("eval it", [("invoke_agent", first_turn), ("invoke_agent", [])])]
    assert len({span.trace_id for span in receiver.spans}) == 1
    root, parked, researcher, lookup, notify, refund, resumed = receiver.spans

    result = play.summary.results[0]
    assert root.start_time_unix_nano == int(result.started_at * 1e9)
    assert seconds(root) == pytest.approx(result.seconds, abs=1e-5)
    assert seconds(parked) + seconds(resumed) == pytest.approx(result.agent_seconds, abs=1e-5)
    assert 0.05 <= seconds(lookup) <= seconds(researcher) <= seconds(parked)
    assert resumed.start_time_unix_nano <= refund.end_time_unix_nano <= resumed.end_time_unix_nano

    assert [span.name for span in receiver.spans if span.status.code == Status.STATUS_CODE_ERROR] == [
        "eval it",
        "execute_tool notify",
    ]
    assert notify.status.message == "mail is down"
    assert attributes(root).items() >= {"sparring.run_id": play.summary.run_id, "sparring.verdict": "failed"}.items()
    assert attributes(parked).items() >= {"gen_ai.usage.input_tokens": 70, "sparring.status": "waiting"}.items()
    assert attributes(researcher)["gen_ai.agent.name"] == "researcher"
    assert attributes(lookup)["gen_ai.tool.call.arguments"] == '{"order":1042}'
    assert attributes(lookup)["gen_ai.tool.call.result"] == '{"paid":40}'
    assert json.loads(attributes(resumed)["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Done, Ada"}], "finish_reason": "stop"}
    ]
    assert receiver.resources[0]["service.name"] == "sparring"


def test_every_assertion_and_the_verdict_is_an_event_and_a_log_record(export, receiver):
    assert export(refunds, shop, logs=True) == []
    root = receiver.spans[0]
    assert {event.name for event in root.events} == {record.event_name for record in receiver.logs}
    assert {(record.event_name, record.trace_id, record.span_id) for record in receiver.logs} == {
        ("gen_ai.evaluation.result", root.trace_id, root.span_id)
    }
    for records in (root.events, receiver.logs):
        told = [attributes(record) for record in records]
        assert [(e.get("gen_ai.evaluation.score.value"), e.get("gen_ai.evaluation.score.label")) for e in told] == [
            (1.0, "pass"),
            (0.25, "fail"),
            (0.75, None),
            (None, "error"),
            (0.0, "failed"),
        ]
        assert told[0]["gen_ai.evaluation.name"] == "called_tool(refund)"
        assert "ZeroDivisionError" in told[3]["gen_ai.evaluation.explanation"]
        assert told[3]["error.type"] == "eval"


def test_content_is_sent_only_when_asked_for(export, receiver, monkeypatch):
    export(refunds, shop)
    assert not any(word in str(receiver.spans) for word in ("Ada", "find 1042", "paid"))
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    export(refunds, shop, content=False)
    assert "Ada" not in str(receiver.spans)
    export(refunds, shop)
    assert "Ada" in str(receiver.spans)


def test_a_replayed_run_exports_model_calls_and_leaves_the_agents_tracing_alone(project, receiver):
    project.write(
        "evals/a.py",
        """
        import os
        import sparring
        from openai import OpenAI
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        own, provider = InMemorySpanExporter(), TracerProvider()

        def agent(message):
            messages = [{"role": "user", "content": message}]
            with trace.get_tracer("shop").start_as_current_span("the agent's own"):
                while True:
                    said = OpenAI().chat.completions.create(model="gpt-5-mini", messages=messages).choices[0].message
                    if not said.tool_calls:
                        return said.content
                    messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "packed"}]

        class Check:
            def on_run_complete(self, summary):
                print("own:", [span.name for span in own.get_finished_spans()])

        @sparring.eval(target=agent, reporters=[Check()])
        async def ships(t):
            provider.add_span_processor(SimpleSpanProcessor(own))
            trace.set_tracer_provider(provider)
            await t.send("Where is 7? " + os.environ["SHOP_TOKEN"])
            t.called_tool("lookup")
        """,
    )
    project.write(
        "evals/config.py",
        "import sparring\nconfig = sparring.Config(reporters=[sparring.OpenTelemetry(content=True)])",
    )
    steps = iter([sparring.reply(tool_calls=[sparring.call("lookup", {"order": 7})]), sparring.reply("Today")])
    with Provider(respond=lambda request: time.sleep(0.1) or next(steps)) as provider:
        env = provider.env | {"SHOP_TOKEN": "dummy-shop-token-1234"}
        assert project.run("--record", env=env).code == 0
    assert [seconds(span) >= 0.1 for span in receiver.named("chat gpt-5-mini")] == [True, True]
    receiver.spans.clear()

    outcome = project.run("--replay", env=env)
    assert (outcome.code, outcome.json["notes"]) == (0, [])
    assert """own: ["the agent's own"]""" in outcome.err
    calls = [("chat gpt-5-mini", []), ("execute_tool lookup", []), ("chat gpt-5-mini", [])]
    assert receiver.tree() == [("eval a/ships", [("invoke_agent", calls)])]
    root, turn, first, lookup, second = receiver.spans
    assert attributes(root)["sparring.mode"] == "replayed"
    assert attributes(lookup).items() >= {"sparring.status": "completed", "sparring.inferred": True}.items()
    assert (first.kind, attributes(first)["gen_ai.provider.name"]) == (Span.SPAN_KIND_CLIENT, "openai")
    tokens = sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in (turn, first, second))
    assert tokens == outcome.results["a/ships"]["usage"]["input_tokens"] > 0
    parts = [message["parts"][0] for message in json.loads(attributes(second)["gen_ai.input.messages"])]
    assert [part["type"] for part in parts] == ["text", "tool_call", "tool_call_response"]
    assert (parts[0]["content"], parts[1]["arguments"]) == ("Where is 7? [redacted]", {"order": 7})
    assert "dummy-shop-token" not in str(receiver.spans)


def test_its_requests_are_outside_the_network_guard(export, monkeypatch, receiver):
    """The guard lets loopback through, so this looks at the role that it goes by."""
    import requests

    from sparring.core.ambient import PLACE

    roles, send = [], requests.Session.send

    def watched(*args, **options):
        roles.append(PLACE.get() and PLACE.get().role)
        return send(*args, **options)

    monkeypatch.setattr(requests.Session, "send", watched)
    export(passes)
    assert roles == ["target"]


def test_the_standard_variables_are_honoured(export, receiver, monkeypatch):
    for name, value in {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.url}/own/path",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20dummy,x-project=shop",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "shop-evals",
        "OTEL_RESOURCE_ATTRIBUTES": "vcs.ref.head.name=main",
    }.items():
        monkeypatch.setenv(name, value)
    export(passes)
    export(passes, endpoint=f"{receiver.url}/otel/?a=b", headers={"x-project": "other"})
    (path, headers), (given_path, given_headers) = receiver.requests
    assert (path, headers["authorization"], headers["content-encoding"]) == ("/own/path", "Bearer dummy", "gzip")
    assert (given_path, given_headers["x-project"]) == ("/otel/v1/traces?a=b", "other")
    assert receiver.resources[0].items() >= {"service.name": "shop-evals", "vcs.ref.head.name": "main"}.items()


@pytest.mark.parametrize(
    "setting", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"]
)
def test_it_says_when_a_variable_stops_it(export, receiver, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    [note] = export(passes)
    assert "nothing was sent" in note
    assert receiver.requests == []


def test_a_slow_receiver_loses_nothing_of_a_large_run(export, receiver):
    receiver.answer = lambda number: time.sleep(0.1) or (200, PROTOBUF, b"")
    assert export(many(3000)) == []
    assert len({span.trace_id for span in receiver.spans}) == len(receiver.spans) == 3000
    assert len(receiver.requests) < 30


def test_a_large_trial_arrives_whole_in_requests_of_modest_size(export, receiver):
    def agent(message, ctx):
        for number in range(1500):
            ctx.tool_call("read", {}, output="x" * (100_000 if number < 200 else 1))

    async def body(t):
        await t.send("go")
        for _ in range(300):
            passes(t)

    assert export(body, agent, content=True) == []
    assert Counter(span.name for span in receiver.spans) == {"eval it": 1, "invoke_agent": 1, "execute_tool read": 1500}
    assert len(receiver.spans[0].events) == 301
    assert attributes(receiver.spans[2])["gen_ai.tool.call.result"].endswith("… (100,000 characters)")
    assert max(receiver.sizes) < 1_200_000


def test_a_long_history_keeps_its_latest_messages():
    from sparring.reports.otel_content import input_messages

    sent = input_messages([{"role": "user", "content": f"{number} {'x' * 1000}"} for number in range(500)])
    kept = json.loads(sent["gen_ai.input.messages"])
    assert kept[-1]["parts"][0]["content"].startswith("499 ")
    assert 10 < len(kept) == 500 - sent["sparring.messages_left_out"] < 100


def partly_refused():
    reply = ExportTraceServiceResponse()
    reply.partial_success.rejected_spans, reply.partial_success.error_message = 2, "too old"
    return reply.SerializeToString()


@pytest.mark.parametrize(
    ("answer", "lost", "why"),
    [
        ((401, {}, b"bad key"), 3, "HTTP 401"),
        ((302, {"Location": "/login"}, b""), 3, "HTTP 302"),
        ((200, {"Content-Type": "text/html"}, b"<p>Sign in"), 3, "a web page answered, and no OTLP receiver"),
        ((200, PROTOBUF, partly_refused()), 2, "it refused them (too old)"),
    ],
)
def test_a_refusal_is_counted_and_fails_nothing(export, play, receiver, answer, lost, why):
    receiver.answer = lambda number: answer
    [note] = export(many(3))
    assert note.startswith(f"OpenTelemetry: {lost} of 3 spans didn't reach {receiver.url}/v1/traces: {why}.")
    assert play.summary.ok


def test_a_busy_receiver_is_tried_again_and_a_refused_batch_stops_no_other(export, receiver):
    statuses = {1: 503, 3: 400}
    receiver.answer = lambda number: (statuses.get(number, 200), {"Retry-After": "0"}, b"{}")
    [note] = export(many(1600))
    assert 1600 - 512 <= len(receiver.spans) < 1600
    assert f" {1600 - len(receiver.spans)} of 1,600 spans" in note


@pytest.mark.parametrize("fault", ["silent", "trickling"])
def test_a_receiver_that_hangs_is_waited_for_once(export, play, receiver, monkeypatch, fault):
    def trickle():
        while not receiver.over.wait(0.05):
            yield b" "

    receiver.answer = lambda number: (fault == "silent" and receiver.over.wait()) or (202, {}, trickle())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
    monkeypatch.setattr(otel_outbox, "_GRACE_SECONDS", 0.2)
    monkeypatch.setattr(otel_outbox, "_BATCH_SPANS", 10)
    [note] = export(many(500))
    assert "500 of 500 spans didn't reach" in note
    assert play.summary.passed == 500
    assert len(receiver.requests) < 25


def test_a_closed_port_is_named_with_no_key(project):
    project.write("evals/a.py", "import sparring\n@sparring.eval\ndef a(t):\n    assert t")
    project.write("evals/config.py", "import sparring\nconfig = sparring.Config(reporters=[sparring.OpenTelemetry()])")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://me:hush@{host}?key=hush",
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization: Bearer hush",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "0.5",
        }
        outcome = project.sparring("run", "--markdown", "summary.md", env=env)
    note = f"1 of 1 span didn't reach http://{host}/v1/traces: Connection refused."
    assert (outcome.code, outcome.err) == (0, "")
    assert note in outcome.out
    assert note in (project.root / "summary.md").read_text()
    assert "hush" not in outcome.text


def test_ctrl_c_ends_the_last_wait_and_keeps_the_reports(project, receiver):
    project.write("evals/a.py", "import sparring\n@sparring.eval\ndef a(t):\n    assert t")
    project.write(
        "evals/config.py",
        """
        import sparring
        from sparring.reports import otel_outbox
        otel_outbox._EVERY_SECONDS = 600
        config = sparring.Config(reporters=[sparring.OpenTelemetry()])
        """,
    )
    receiver.answer = lambda number: receiver.over.wait() and (503, {}, b"")
    with project.start("run", "--junit", "junit.xml", env={"OTEL_EXPORTER_OTLP_TIMEOUT": "60"}) as process:
        assert receiver.asked.wait(120)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=50)
    assert "the wait for it was interrupted" in out
    assert 'name="a/a"' in (project.root / "junit.xml").read_text()


def test_bad_options_are_refused_before_the_run(monkeypatch):
    with pytest.raises(sparring.UsageError, match="'headers'"):
        sparring.OpenTelemetry(header={})
    with pytest.raises(sparring.UsageError, match="http or https URL"):
        sparring.OpenTelemetry("localhost:4318")
    with pytest.raises(sparring.UsageError, match="is a dict"):
        sparring.OpenTelemetry(headers="a=b")
    assert "hush" not in repr(sparring.OpenTelemetry(headers={"key": "hush"}))
    monkeypatch.setattr(otel, "_EXPORTER", "not_installed.exporter")
    with pytest.raises(sparring.UsageError, match=r"pip install 'sparring\[otel\]'"):
        sparring.OpenTelemetry()
