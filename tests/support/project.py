"""A user's project in a temporary folder, driven through the real command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import dedent

COMMAND = [sys.executable, "-m", "sparring"]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @cached_property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def results(self):
        """The last trial of each eval, by id."""
        return {result["id"]: result for result in self.json["results"]}

    @property
    def verdicts(self):
        return {id: result["verdict"] for id, result in self.results.items()}


@dataclass
class Project:
    root: Path

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def start(self, *args, env=None):
        return subprocess.Popen(
            [*COMMAND, *map(str, args)],
            cwd=self.root,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def sparring(self, *args, env=None, timeout=180):
        with self.start(*args, env=env) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.kill()
        return Outcome(process.returncode, out, err)

    def run(self, *args, **options):
        """`sparring run --json`."""
        return self.sparring("run", "--json", *args, **options)
