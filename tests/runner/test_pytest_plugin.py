import os
import re
import subprocess
import sys

import pytest

from tests.runner.test_workers import AGENT
from tests.support.provider import Provider

EVALS = """
    import sparring

    @sparring.eval(tags=["money", "skip"])
    def passes(t):
        assert t.context == "ready"

    @sparring.eval(cases=[{"id": "paris"}, {"id": "rome"}], target=lambda message: print("said") or "paris")
    async def city(t, row):
        await t.send("where")
        t.message_includes(row["id"])

    low = sparring.eval(lambda t: t.score("s", 0.1).at_least(0.5))
    skipped = sparring.eval(lambda t: t.skip("later"))
"""
CONFIG = """
    import sparring

    def note(what):
        with open("notes", "a") as file:
            print(what, file=file)

    class Reporter:
        def on_run_complete(self, summary):
            note(summary.passed)

    config = sparring.Config(setup=lambda: "ready", teardown=note, reporters=[Reporter()])
"""


def run_pytest(project, *args, env=None):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rA", *args],
        cwd=project.root,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
    )
    done.text = done.stdout + done.stderr
    done.outcomes = {name: word for word, name in re.findall(r"^(PASSED|FAILED) \S+::(\S+)", done.stdout, re.M)}
    return done


@pytest.fixture
def suite(project):
    project.write("evals/a.py", EVALS)
    project.write("evals/config.py", CONFIG)
    return project


@pytest.mark.parametrize("xdist", [[], ["-n", "2"]])
def test_the_verdicts_are_the_commands_in_one_run_file(suite, xdist):
    done = run_pytest(suite, "evals", "--sparring", "--strict-markers", *xdist)
    assert done.outcomes == {"passes": "PASSED", "city[paris]": "PASSED", "city[rome]": "FAILED", "low": "PASSED"}
    assert re.search(r'evals/a.py:10  t.message_includes\(row\["id"\]\).*\| said', done.stdout, re.S)
    assert (done.returncode, len(list(suite.root.glob(".sparring/runs/*")))) == (1, 1)
    assert (suite.root / "notes").read_text().split() == ["ready"] * (2 if xdist else 1) + ["2"]
    assert suite.sparring("show", "latest", "--json").verdicts == suite.run().verdicts


def test_selection_and_reruns(suite):
    assert list(run_pytest(suite, "--sparring", "-x").outcomes) == ["passes", "city[paris]", "city[rome]"]
    assert run_pytest(suite, "evals", "--sparring", "--lf").outcomes == {"city[rome]": "FAILED"}
    assert run_pytest(suite, "evals", "--sparring", "-m", "money").outcomes == {"passes": "PASSED"}
    assert run_pytest(suite, "evals/a.py::low", "--sparring", "--sparring-strict").outcomes == {"low": "FAILED"}
    assert run_pytest(suite, "evals", "--sparring", "-k", "skipped").returncode == 1


def test_recordings_follow_the_same_rules(project):
    project.write("agent.py", AGENT)
    project.write("evals/a.py", "import sparring\nold = sparring.eval(lambda t: t.send('hi'))")
    flags = ("evals", "--sparring", "--sparring-target", "agent:reply")
    with Provider() as provider:
        assert run_pytest(project, *flags, "--sparring-record", env=provider.env).returncode == 0
    environment = {"CI": "1", "OPENAI_BASE_URL": provider.env["OPENAI_BASE_URL"]}
    assert "1 replayed" in run_pytest(project, *flags, env=environment).stdout

    project.write("evals/a.py", "import sparring\nnew = sparring.eval(lambda t: t.score('s', 1))")
    done = run_pytest(project, "evals", "--sparring", "-n", "2")
    assert (done.returncode, done.outcomes, "belong to no eval" in done.stdout) == (1, {"new": "PASSED"}, True)


def test_errors_are_plain(suite):
    suite.write("evals/broken.py", "1 / 0")
    done = run_pytest(suite, "evals", "--sparring")
    assert (done.returncode, 'File "evals/broken.py", line 1' in done.text, "_pytest" in done.text) == (2, True, False)
    assert "whole number" in run_pytest(suite, "evals", "--sparring", "--sparring-trials", "0").text
    assert "without --sparring" in run_pytest(suite, "--sparring-record").text


def test_without_the_flag_nothing_changes(suite):
    suite.write(
        "test_plain.py",
        """
        import sys

        def test_imports():
            assert [name for name in sys.modules if name.startswith("sparring.")] == ["sparring.pytest_plugin"]
        """,
    )
    assert run_pytest(suite).outcomes == {"test_imports": "PASSED"}
