import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import sparring
from tests.support.provider import Provider

MIXED = """
    import os, time
    import sparring

    def note(what):
        with open(os.environ["NOTES"], "a") as file:
            print(what, file=file)

    @sparring.eval(cases=range(12), trials=2, target=lambda message: message)
    async def mixed(t, row):
        note("+")
        await t.send(t.context)
        await t.sleep(0.02)
        t.log(os.getpid())
        note("-")
        t.score("s", row != 4).at_least(1)
        assert row != 3

    @sparring.eval(serial=True)
    async def alone(t):
        note("[")
        await t.sleep(0.2)
        note("]")
        t.skip("seen enough")

    @sparring.eval(timeout=0.3)
    def blocks(t):
        time.sleep(1000)
"""
CONFIG = """
    import os, sparring
    config = sparring.Config(setup=lambda: os.environ.get("SPARRING_WORKER", "none"), teardown=lambda _: 1 / 0)
"""
AGENT = """
    from openai import OpenAI

    def reply(message):
        asked = [{"role": "user", "content": message}]
        return OpenAI().chat.completions.create(model="small", messages=asked).choices[0].message.content
"""
ECHO = """
    import os, sparring

    @sparring.eval(cases=sparring.load("words.jsonl"), target="agent:reply")
    async def echo(t, word):
        await t.send(word)
        t.message_includes(word)
        t.log(sorted(os.listdir()), "SHOP_TOKEN" in os.environ)
"""


def outcomes(summary):
    return [(result["id"], result["trial"], result["verdict"], result["error_source"]) for result in summary["results"]]


def test_verdicts_and_limits_are_those_of_one_process(project):
    project.write("evals/a.py", MIXED)
    project.write("evals/config.py", CONFIG)
    one = project.run(env={"NOTES": "one"}).json
    two = project.run("--workers", 2, "--max-concurrency", 3, env={"NOTES": "two"}).json
    assert outcomes(two) == outcomes(one)
    assert two["problems"] == one["problems"] != []
    assert {result["output"] for result in two["results"]} == {"0", "1", None}
    notes = "".join((project.root / "two").read_text().split())
    assert max(notes[:at].count("+") - notes[:at].count("-") for at in range(len(notes))) == 3
    assert notes.endswith("-[]")


DYING = """
    import os, pathlib, signal
    import sparring

    async def die_once(t, name):
        with open(name, "a") as file:
            print("ran", file=file)
        if len(pathlib.Path(name).read_text().split()) == 1:
            await t.sleep(0.5)
            os.kill(os.getpid(), signal.SIGKILL)
        assert True

    @sparring.eval(serial=True)
    async def live(t):
        await die_once(t, "live")

    @sparring.eval(serial=True)
    async def scripted(t):
        t.script()
        await die_once(t, "scripted")

    rest = sparring.eval(cases=range(10))(lambda t, row: t.score("s", 1))
"""


def test_a_killed_worker_leaves_each_trial_one_result_and_repeats_no_live_one(project):
    project.write("evals/a.py", DYING)
    outcome = project.run("--workers", 2)
    assert [result["verdict"] for result in outcome.json["results"]] == ["failed"] + ["passed"] * 11
    assert "side effects" in outcome.results["a/live"]["error"]
    assert [(project.root / name).read_text().count("ran") for name in ("live", "scripted")] == [1, 2]


def test_ctrl_c_ends_the_workers_and_one_process_resumes(project):
    project.write(
        "evals/a.py",
        """
        import os, pathlib, sparring

        @sparring.eval(cases=range(3), serial=True)
        async def it(t, row):
            if row == 1 and "SPARRING_WORKER" in os.environ:
                pathlib.Path("pid").write_text(str(os.getpid()))
                await t.sleep(1000)
            t.score("in a worker", "SPARRING_WORKER" in os.environ)
        """,
    )
    with project.start("run", "--workers", 2) as process:
        while not ((project.root / "pid").exists() and (pid := (project.root / "pid").read_text())):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    assert [result["assertions"][0]["score"] for result in project.run("--resume").json["results"]] == [1, 0, 0]


def test_what_workers_can_not_do_is_said(project):
    project.write(
        "evals/a.py", "import os, sparring\nit = sparring.eval(cases=[os.getpid()])(lambda t, row: t.score('s', 1))"
    )
    assert "other cases" in project.run("--workers", 2).json["results"][0]["error"]
    with pytest.raises(sparring.UsageError, match="module:attr"):
        sparring.run(root=project.root, workers=2, target=lambda message: message, quiet=True)
    outcome = project.sparring("run", "--workers", 2, "--target", "nowhere:reply")
    assert (outcome.code, "No module named 'nowhere'" in outcome.err, "Traceback" in outcome.err) == (2, True, False)


def test_simulate_and_grade_take_workers(project):
    project.write("agent.py", "def reply(message): return message")
    project.write("rows.csv", "id,input,expected_response\na,x,x\nb,x,y\n")
    flags = ("--evaluators", "equals", "--workers", 2, "--json")
    for command in (("simulate", "rows.csv", "--target", "agent:reply"), ("grade", "latest")):
        assert project.sparring(*command, *flags).verdicts == {"a": "passed", "b": "failed"}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def cluster(tmp_path_factory, provider):
    """A real scheduler and two workers, in a folder of their own. The workers have the model's key."""
    folder = tmp_path_factory.mktemp("dask")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, processes = f"tcp://127.0.0.1:{port}", []
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command in (["scheduler", "--port", str(port)], *[["worker", url, "--no-nanny", "--nthreads", "1"]] * 2):
            environment = {**os.environ, **provider.env, "TMPDIR": str(folder)}
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *command, *local], cwd=folder, env=environment, stdout=log, stderr=log
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while len(re.findall("Registered to", (folder / "log").read_text())) < 2:
            assert all(process.poll() is None for process in processes), (folder / "log").read_text()
            time.sleep(0.1)
        yield url


def test_a_cluster_records_and_replays_with_no_shared_disk_and_gets_no_keys(project, cluster, provider):
    project.write("agent.py", AGENT)
    project.write("evals/a.py", ECHO)
    project.write("evals/words.jsonl", '"one"\n"two"\n"three"\n')
    project.write(".env", "SHOP_TOKEN=tok-0123456789abcdef")
    project.write("deploy.sh", "export SHOP_TOKEN=tok-0123456789abcdef")
    project.write("prod.env", "A=1")

    recorded = project.run("--cluster", cluster, "--record")
    assert (recorded.code, len(provider.requests)) == (0, 3), recorded.text
    assert {result["logs"][0].replace('"__pycache__",', "") for result in recorded.json["results"]} == {
        '["agent.py","evals"] false'
    }
    assert len(list(project.root.glob("evals/recordings/a/echo/*"))) == 3

    project.write("evals/words.jsonl", '"one"\n"changed"\n')
    replayed = project.run("--cluster", cluster, "--replay")
    assert outcomes(replayed.json) == [("a/echo/0000", 0, "passed", None), ("a/echo/0001", 0, "failed", "recording")]
    assert ("0002" in replayed.json["problems"][0], len(provider.requests)) == (True, 3)


def test_a_run_outlives_a_dask_worker(project, cluster):
    project.write(
        "evals/a.py",
        """
        import os, signal, sparring

        @sparring.eval(cases=range(12), serial=True)
        async def it(t, row):
            if row == 3:
                os.kill(os.getppid(), signal.SIGKILL)
                await t.sleep(1000)
            assert True
        """,
    )
    outcome = project.run("--cluster", cluster)
    assert [result["verdict"] for result in outcome.json["results"]] == ["passed"] * 3 + ["failed"] + ["passed"] * 8
    assert outcome.json["state"] == "finished"
