"""A run file of each released format opens whole. Never write these samples again: add one for a new format."""

from pathlib import Path

import pytest

from sparring.store.schema import FORMAT_VERSION

SAMPLES = Path(__file__).parents[1] / "fixtures/released"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_run_file_opens_whole(project, version):
    path = SAMPLES / f"run-format-{version}.db"
    before = path.read_bytes()
    shown = project.sparring("show", path, "--json")
    run = shown.json
    assert [run[key] for key in ("passed", "failed", "skipped", "errored")] == [11, 1, 1, 1]
    assert (len(run["results"]), run["comparison"]["verdict"]) == (15, "no detectable change")
    assert [result["verdict"] for result in run["results"] if result["id"] == "live/flaky"].count("passed") == 2

    refund = shown.results["refunds/approval_runs_the_refund_once"]
    assert [(call["name"], call["status"]) for call in refund["tool_calls"]][1] == ("refund", "completed")
    sent = [event["data"]["messages"] for event in refund["sessions"][0]["events"] if event["type"] == "model.call"]
    assert ["Please refund order 1042." in [one["content"] for one in messages] for messages in sent] == [True] * 3

    assert "KeyError" in project.sparring("show", path).out
    assert project.sparring("compare", path, path).code == 0
    assert path.read_bytes() == before
