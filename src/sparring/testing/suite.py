"""The conformance checks as one eval, so that they run, time out and report like any other."""

from collections.abc import Collection
from typing import Any

from sparring.checks.score import Score
from sparring.core.errors import UsageError, did_you_mean
from sparring.evals.context import EvalContext
from sparring.evals.definition import eval
from sparring.testing.behaviours import CHECKS, Check
from sparring.testing.invariants import log_problems


def conformance(target: Any = None, *, skip: Collection[str] = (), timeout: float = 60) -> Any:
    """An eval with a case for each check. Assign it to a name in an eval file.

    `target` is anything that an eval's `target` option takes, and must reach the reference agent. A check of a
    capability that the target doesn't declare is skipped, as are those named in `skip`.
    """
    known = [check.id for check in CHECKS]
    for name in skip:
        if name not in known:
            raise UsageError(f"There is no conformance check named {name!r}.{did_you_mean(name, known)}")

    async def conforms(t: EvalContext, check: Check) -> None:
        if check.id in skip:
            t.skip("It is listed in skip.")
        for capability in check.needs:
            if capability not in t.target.capabilities:
                t.skip(f"The target doesn't declare {capability!r}.")
        session = t.session()
        await check.play(t, session)
        problems = log_problems(session.events)
        t.score("the log is sound", Score(float(not problems), "\n".join(problems) or None)).gate(1)

    return eval(cases=CHECKS, target=target, timeout=timeout, tags=["conformance"])(conforms)
