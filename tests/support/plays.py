import json

import pytest

# Each eval follows a text with one letter for each trial.
EVALS = """
import asyncio, json, os
import sparring

async def agent(message, ctx):
    ctx.usage(100, 20, cost=json.loads(os.environ.get("COST", "0.01")))
    if message == "a":
        raise RuntimeError("the agent broke")
    await asyncio.sleep({"h": 60, "w": 0.2}.get(message, 0))
    return "no" if message == "0" else "yes"

@sparring.eval(target=agent, cases=[{"id": id, "plays": p} for id, p in json.loads(os.environ["PLAYS"]).items()])
async def e(t, row):
    play = row["plays"][t.trial]
    if play == "-":
        t.skip("not today")
    if row["id"].startswith("scripted"):
        t.script()
    if row["id"].startswith("guarded"):
        t.check(play, sparring.expect.satisfies(lambda play: play != "m", "safe")).must_hold()
    await t.send(play)
    t.message_includes("yes")
    t.score("tone", 0.2 if play == "s" else 1.0).soft(0.5)
    if play == "e":
        raise KeyError("the eval broke")
    if play == "j":
        t.score("broken", lambda: 1 / 0)
    if play == "t":
        await t.sleep(60)
"""


@pytest.fixture
def plays(project):
    """`plays(a="110")` runs the command on an eval `s/e/a`, whose third trial fails.

    1 passes, w passes slowly, 0 misses a gate, s a soft threshold, m a must-hold; - skips; a is the agent's error,
    h its hang; e is the eval's error, t its hang, j a scorer's error.
    """
    project.write("evals/s.py", EVALS)

    def run(*flags, console=False, cost=0.01, **evals):
        trials = max(map(len, evals.values()))
        env = {"PLAYS": json.dumps(evals), "COST": json.dumps(cost)}
        return project.sparring("run", "--trials", trials, *flags, *["--json"] * (not console), env=env)

    return run
