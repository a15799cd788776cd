import asyncio
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import sparring
from sparring import Command, UsageError
from sparring.targets.command.process import _is_running
from sparring.wire.models.calls import read_messages
from tests.support.project import Project

CLI = Path(__file__).parents[2] / "fixtures/command-agent/cli.py"
AWKWARD = "$(touch pwned) `touch pwned`; \"Zoë\" 'x' {input} \\n\n*"


def shell(script, **options):
    return Command(["sh", "-c", script], **options)


async def sends(t):
    (await t.send("hello")).succeeded()


@pytest.mark.parametrize("args", [["printf", "%s", "{input}"], ["cat"], "printf %s {input}"])
@pytest.mark.parametrize("message", [AWKWARD, {"order": 7}])
def test_the_message_arrives_as_it_was_sent(play, args, message):
    async def body(t):
        (await t.send(message)).output_equals(message)

    assert play(body, Command(args)).verdict == "passed"


def test_a_large_message_needs_standard_input(play):
    async def body(t):
        (await t.send("x" * 3_000_000)).succeeded()

    assert play(body, Command(["wc", "-c"])).output.strip() == "3000000"
    assert play(body, Command(["echo", "unread"])).verdict == "passed"
    refused = play(body, Command(["echo", "{input}"]))
    assert (refused.error_source, "standard input" in refused.error) == ("eval", True)


@pytest.mark.parametrize(
    ("script", "code", "says"),
    [
        ("echo Done; seq 100000 >&2; exit 3", "exit_3", "99999\n  100000"),
        ("echo Done; kill -KILL $$", "signal_9", "killed by signal 9"),
        ("echo ' '; echo oops >&2", "no_message", "oops"),
        ("echo null", "no_message", "no reply"),
        ("""echo '{"success": false}'""", "agent_error", "success"),
        ("""echo '{"error": "no key"}'""", "agent_error", "no key"),
        ("""echo Loading; echo '{"success": false}'""", "agent_error", "success"),
        ("""echo '{"type": "turn.started"}'; echo '{"type": "turn.failed"}'""", "agent_error", "turn.failed"),
        ("""echo '{"type": "result", "subtype": "error_max_turns"}'""", "agent_error", "error_max_turns"),
        ("""echo '{"text": "To", "finish_reason": "length"}'""", "stream_cut", "length"),
        ("""echo Loading; echo '{'; echo ' "success": false'; echo '}'""", "agent_error", "success"),
        ("""echo '{"type": "result", "subtype": "success", "result": "", "num_turns": 1}'""", "no_message", "empty"),
        ("""echo '[{"type": "system"}, {"type": "result", "is_error": true}]'""", "agent_error", "is_error"),
        ("yes", "reply_too_large", "1 MB"),
    ],
)
def test_a_failed_turn_says_why(play, script, code, says):
    async def body(t):
        t.log((await t.send("hello")).failure.code)

    result = play(body, shell(script), max_reply_mb=1)
    assert (result.verdict, result.error_source, result.logs) == ("failed", "agent", [code])
    assert says in result.error and len(result.error) < 1000


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([], "starts with its program"),
        ("{input} --go", "starts with its program"),
        ("cli 'open", "can't be split"),
        ("cli {input} | tail -1", "no shell runs it"),
        ("cli {{input}}", "single braces"),
        (["env", "A=1", "/bin/bash", "-lc", "cli {input}"], "run it as code"),
        (["cli", 3], "list of strings"),
    ],
)
def test_a_mistaken_command_is_refused(args, says):
    with pytest.raises(UsageError, match=says):
        Command(args)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"command": "no-such-program"}, "no program on the PATH"),
        ({"target": Command("cat", workspace="no-such-folder")}, "is no folder"),
        ({"target": "a:b", "command": "cat"}, "Give one of them"),
    ],
)
def test_what_cannot_run_ends_the_run_at_its_start(play, options, says):
    with pytest.raises(UsageError, match=says):
        play(sends, **options)


STUBBORN = "trap '' TERM; sleep 60 & echo $$ >{}; wait"


def group_in(path):
    deadline = time.monotonic() + 60
    while not (path.exists() and path.read_text().endswith("\n")):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return int(path.read_text())


def has_ended(group):
    deadline = time.monotonic() + 5
    while _is_running(group) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not _is_running(group)


def test_a_timeout_ends_the_whole_group(play, tmp_path):
    assert play(sends, shell(STUBBORN.format(tmp_path / "group")), timeout=1).error_source == "timeout"
    assert has_ended(group_in(tmp_path / "group"))


def test_a_cancel_ends_the_whole_group(play, tmp_path):
    async def body(t):
        live = await t.session().start("hello")
        group = await asyncio.to_thread(group_in, tmp_path / "group")
        assert _is_running(group)
        (await live.cancel()).cancelled()
        assert not _is_running(group)

    assert play(body, shell(STUBBORN.format(tmp_path / "group"))).verdict == "passed"


def test_the_group_ends_if_sparring_is_killed(project):
    project.write("rows.csv", "input,expected_response\nhi,hi\n")
    project.write("agent.sh", STUBBORN.format("group"))
    with project.start("simulate", "rows.csv", "--command", "sh agent.sh", "--evaluators", "none") as process:
        group = group_in(project.root / "group")
        time.sleep(0.2)
        process.send_signal(signal.SIGKILL)
    assert has_ended(group)


def test_a_process_left_running_is_ended_and_makes_absence_unknown(play):
    async def body(t):
        (await t.send("hello")).succeeded()
        t.used_no_tools()

    result = play(body, shell("sleep 60 >/dev/null 2>&1 & echo $$"))
    assert result.assertions[0].passed and "still running" in result.assertions[1].message
    assert has_ended(int(result.output))
    assert play(sends, shell("(sleep 0.1; echo late) & echo early")).output == "early\nlate"


def test_each_session_has_its_own_workspace_until_the_eval_is_over(play, tmp_path):
    (source := tmp_path / "repo").mkdir()
    (source / "notes").write_text("old ")
    paths = []

    async def body(t):
        one, two = t.session(), t.session()
        (two.workspace / "notes").write_text("seeded ")
        await asyncio.gather(one.send("a"), two.send("b"))
        assert (await one.send("c")).message == "old ac"
        paths.extend((one.workspace, two.workspace))
        t.cleanup(lambda: t.log((two.workspace / "notes").read_text()))
        t.events_satisfy("it is still there", lambda events: one.workspace.is_dir())

    # Neither turn can end before the other has begun.
    meet = f"touch {tmp_path}/met.$$; until [ $(ls {tmp_path} | grep -c met) -ge 2 ]; do sleep 0.01; done"
    result = play(body, shell(f"{meet}; cat >>$PWD/notes; cat notes", workspace=source), timeout=20)
    assert (result.verdict, result.logs) == ("passed", ["seeded b"])
    assert (source / "notes").read_text() == "old " and not any(path.parent.exists() for path in paths)


def test_no_link_leads_out_of_the_workspace(play, tmp_path):
    (source := tmp_path / "repo").mkdir()
    (outside := tmp_path / "shared").mkdir()
    files = [source / "file", outside / "file", tmp_path / "loose"]
    for file in files:
        file.write_text("old\n")
    links = {"whole": files[0], "round": "../repo/file", "new": source / "made", "top": source, "out": outside}
    for name, leads_to in {**links, "one": files[2], "../shared/back": files[0], "../shared/loop": outside}.items():
        (source / name).symlink_to(leads_to)
    writes = "for name in whole round new top/file out/loop/file out/back one; do echo $name >>$name; done; cat file"
    assert play(sends, shell(writes, workspace=source)).output.split() == [
        "old",
        "whole",
        "round",
        "top/file",
        "out/back",
    ]
    assert [file.read_text() for file in files] == ["old\n"] * 3 and not (source / "made").exists()
    (source / "above").symlink_to(tmp_path)
    assert "holds the workspace" in play(sends, shell(writes, workspace=source)).error


EVALS = """
    import sys
    import sparring

    coder = sparring.Command([sys.executable, "cli.py", "{input}"], workspace="fixtures/repo")

    @sparring.eval(target=coder, cases=["one", "two", "three"])
    async def writes(t, word):
        session = (await t.send(word)).session
        t.called_tool("write", count=1)
        assert (session.workspace / "word.txt").read_text() == word

    @sparring.eval(target=coder)
    async def scripted(t):
        write = sparring.call("write", {"path": "word.txt", "text": "scripted"})
        t.script(sparring.reply(tool_calls=[write]), sparring.reply("Done."))
        assert ((await t.send("go")).session.workspace / "word.txt").read_text() == "scripted"
"""


def writes_by_its_whole_path(request):
    system, user, *rest = read_messages(request)
    path = system["content"].removeprefix("You work in ").removesuffix(".") + "/word.txt"
    return (
        "Done."
        if rest
        else sparring.reply(tool_calls=[sparring.call("write", {"path": path, "text": user["content"]})])
    )


def test_a_recording_replays_in_other_workspaces_with_no_key(project, provider, tmp_path_factory):
    provider.respond = writes_by_its_whole_path
    project.write("evals/coder.py", EVALS)
    project.write("fixtures/repo/README", "A repository.")
    shutil.copy(CLI, project.root)
    recorded = project.run("--record", env=provider.env)
    assert (recorded.code, len(provider.requests)) == (0, 6), recorded.text
    moved = shutil.copytree(project.root, tmp_path_factory.mktemp("moved") / "project")
    replayed = Project(moved / "fixtures").run(
        "--replay", "--workers", 2, env={"OPENAI_BASE_URL": f"{provider.url}/v1"}
    )
    assert (replayed.code, len(provider.requests)) == (0, 6), replayed.text
    assert sorted(result["mode"] for result in replayed.results.values()) == ["replayed"] * 3 + ["scripted"]
    assert [path.name for path in (moved / "fixtures/repo").iterdir()] == ["README"]


def test_simulate_and_pytest_take_a_command(project):
    rows = project.write("rows.jsonl", json.dumps({"input": "hi", "expected_response": "HI"}))
    options = {"evaluators": ["contains"], "root": project.root, "quiet": True}
    assert sparring.simulate(rows, command=["tr", "a-z", "A-Z"], **options).results[0].output == "HI"
    project.write(
        "evals/a.py", "import sparring\n@sparring.eval\nasync def a(t): (await t.send('hi')).output_equals('hi!')"
    )
    command = [sys.executable, "-m", "pytest", "--sparring", "--sparring-command", "echo {input}!"]
    ran = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert "1 passed" in ran.stdout, ran.stdout


def test_conformance(project):
    project.write("empty/said", "")
    project.write(
        "agent.sh",
        """
        case "$1" in
            crash) exit 1 ;;
            recall) cat said ;;
            slow) sleep 20 ;;
            *) printf 'echo: %s' "$1"; printf '%s ' "$1" >>said ;;
        esac
        """,
    )
    project.write(
        "evals/kit.py",
        """
        import sparring.testing
        checks = sparring.testing.conformance(sparring.Command("sh agent.sh {input}", workspace="empty"))
        """,
    )
    outcome = project.run()
    passed = {id.rpartition("/")[2] for id, verdict in outcome.verdicts.items() if verdict == "passed"}
    assert outcome.code == 0 and passed >= {"reply", "history", "failure"}, outcome.text
