"""Recordings as the command line shows them."""

import json

import pytest

AGENT = """
import os, httpx2

def reply(message):
    messages = [{"role": "system", "content": "PROMPT"}, {"role": "user", "content": message}]
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return httpx2.post(url, json={"model": "small-1", "messages": messages}, verify=False).text
"""
EVALS = """
import sparring

@sparring.eval(cases=[{"id": id} for id in IDS])
async def asks(t, row):
    await t.send(row["id"])
"""
CONFIG = "import sparring\nconfig = sparring.Config(target='agent:reply', targets={'other': 'agent:reply'})"


@pytest.fixture
def recorded(project, provider):
    project.write("agent.py", AGENT.replace("PROMPT", "Be brief."))
    project.write("evals/config.py", CONFIG)
    project.write("evals/e.py", EVALS.replace("IDS", "['a', 'b', '../C']"))
    assert project.run("--record", env=provider.env).code == 0
    return project


def test_one_change_is_shown_once_for_all_that_it_made_stale(recorded, provider):
    recorded.write("agent.py", AGENT.replace("PROMPT", "Be kind."))
    outcome = recorded.sparring("run", env=provider.env)
    assert (outcome.code, outcome.out.count("+ Be kind.")) == (1, 1)
    assert "2 other recordings" in outcome.out
    assert "sparring run --record" in outcome.out


def test_an_orphan_fails_only_an_unfiltered_run_and_is_pruned_on_request(recorded, provider):
    folder = recorded.root / "evals" / "recordings"
    assert recorded.run("e/asks/a", "--record", "--target", "other", env=provider.env).code == 0
    others = [recorded.write(f"evals/recordings/{name}", "{}") for name in ("notes.json", "@simulate/x.recording.json")]
    recorded.write("evals/e.py", EVALS.replace("IDS", "['a', '../C']"))
    whole = recorded.sparring("run", env=provider.env)
    assert whole.code == 1
    assert "belong to no eval:\n  evals/recordings/e/asks/b.recording.json\nRemove" in whole.text
    assert recorded.run("e/asks/a", env=provider.env).code == 0

    rows = [" ".join(line.split()) for line in recorded.sparring("recordings").out.splitlines()]
    assert {"e/asks/a (other) today 1 call small-1", "e/asks/b ORPHAN today 1 call small-1"} < set(rows)
    assert rows[0].startswith("evals/recordings/@simulate/x.recording.json This is not a valid recording")
    recorded.write("evals/broken.py", "import missing")
    assert recorded.sparring("recordings", "--prune").code == 2
    (recorded.root / "evals" / "broken.py").unlink()
    listed = json.loads(recorded.sparring("recordings", "--prune", "--json").out)
    assert [entry["eval"] for entry in listed if entry["pruned"]] == ["e/asks/b"]
    assert len(list((folder / "e").rglob("*.json"))) == 3
    assert all(path.exists() for path in others)
