"""Start-up, CPU a case and peak memory, beside pydantic-evals, Inspect and a bare asyncio loop.

The work: cases from a JSONL file, an in-process agent that reports one tool call, three assertions, results saved.

    python benchmarks/core.py [--cases 100000] [--repeats 3] [--million]
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import SPARRING, measure, medians, print_ratios

WORK = Path(__file__).parent / "core_work"
PEER = "pydantic-evals"
INSPECT_CASES = 1000  # it takes too long for more


def contenders(folder, cases):
    """Each checks that all of its cases passed."""
    rows = folder / f"{cases}.jsonl"
    with rows.open("w") as file:
        for n in range(cases):
            print(
                json.dumps({"id": f"case-{n}", "input": f"What is the weather in city {n}?", "city": f"city {n}"}),
                file=file,
            )
    run = partial(measure, cwd=folder, env={"ROWS": str(rows)}, expect=f"{cases} passed")
    return {
        PEER: partial(run, [sys.executable, "with_pydantic_evals.py"]),
        "Sparring": partial(run, [*SPARRING, "run"]),
        "Sparring --json --junit": partial(run, [*SPARRING, "run", "--json", "--junit", "junit.xml"]),
        "bare loop": partial(run, [sys.executable, "with_bare_loop.py"]),
        "Inspect": partial(run, [sys.executable, "with_inspect.py"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--million", action="store_true", help="also Sparring's memory at 1,000,000 cases")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(WORK, Path(temporary, "work")))
        one = medians(given.repeats * 3, **contenders(folder, 1))
        print_ratios("A one-case run, whole process", "s", {name: run.wall for name, run in one.items()}, PEER)

        large = contenders(folder, given.cases)
        del large["Inspect"]
        many = medians(given.repeats, **large)
        cpu = {name: (run.cpu - one[name].cpu) / (given.cases - 1) * 1000 for name, run in many.items()}
        inspect = contenders(folder, INSPECT_CASES)["Inspect"]()
        cpu[f"Inspect ({INSPECT_CASES:,} cases)"] = (inspect.cpu - one["Inspect"].cpu) / (INSPECT_CASES - 1) * 1000
        print_ratios("CPU for each further case", "ms", cpu, PEER)
        print_ratios(f"Peak memory at {given.cases:,} cases", "MB", {n: r.megabytes for n, r in many.items()}, PEER)
        if given.million:
            print(f"\nSparring at 1,000,000 cases: {contenders(folder, 1_000_000)['Sparring']().megabytes:.0f} MB")


if __name__ == "__main__":
    main()
