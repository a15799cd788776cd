"""A replay of 4,000 recorded streams through the openai SDK, in one process and in two workers.

python benchmarks/workers.py
"""

import tempfile
from functools import partial
from pathlib import Path

from measure import SPARRING, measure, medians, print_ratios
from scale import project

CASES = 4000


def main():
    with tempfile.TemporaryDirectory() as temporary:
        run = partial(measure, cwd=project(Path(temporary), "recordings", CASES), expect=f"{CASES} replayed")
        ways = {"one process": [], "--workers 2": ["--workers", "2"]}
        runs = medians(
            3, **{name: partial(run, [*SPARRING, "run", "--replay", *flags]) for name, flags in ways.items()}
        )
    print_ratios("Wall time", "s", {name: run.wall for name, run in runs.items()}, "one process")


if __name__ == "__main__":
    main()
