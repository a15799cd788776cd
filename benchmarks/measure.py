"""Measures whole processes, and prints each as a ratio to a peer in the same run."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

SPARRING = [sys.executable, "-m", "sparring"]
QUIET_ENV = {"AWS_EC2_METADATA_DISABLED": "true", "DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
# An installed package has its bytecode, and an editable one gets it on first use.
QUIET_ENV["PYTHONDONTWRITEBYTECODE"] = ""


@dataclass
class Measured:
    wall: float
    cpu: float
    megabytes: float
    """Peak resident memory."""
    tail: str
    """The end of its output."""


def measure(command, cwd=None, env=None, expect="", code=0):
    """Runs a command once. It must exit with `code`, and have `expect` at the start or end of its output."""
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        environment = {**os.environ, **QUIET_ENV, **(env or {})}
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        head = output.read(200_000).decode(errors="replace")
        output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
        tail = output.read().decode(errors="replace")
    if process.returncode != code or expect not in head + tail:
        sys.exit(f"{command} exited with {process.returncode}, and was to print {expect!r}:\n{tail}")
    megabytes = usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    return Measured(wall, usage.ru_utime + usage.ru_stime, megabytes, tail)


def medians(repeats, **contenders):
    """Calls each function in turn, `repeats` times over, and gives each one's median run by CPU time."""
    runs = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            runs[name].append(contender())
    return {name: sorted(found, key=lambda run: run.cpu)[len(found) // 2] for name, found in runs.items()}


def print_ratios(title, unit, figures, peer):
    print(f"\n{title}")
    for name, figure in figures.items():
        ratio = "" if name == peer else f"  {peer} takes {figures[peer] / figure:.3g} times this"
        print(f"  {name:<26}{figure:10.3f} {unit}{ratio}")
