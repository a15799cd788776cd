"""A worker process: opens the project for itself, and plays the trials that the pool hands it."""

import asyncio
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from sparring.api.project import Project, opened
from sparring.api.workers import messages
from sparring.core.errors import SparringError, TrialError, UsageError, describe
from sparring.core.imports import explained
from sparring.core.results import EvalResult, Result
from sparring.runner.capture import captured
from sparring.runner.loop import call_user, run_to_end
from sparring.runner.resume import numbered
from sparring.runner.stage import Stage
from sparring.runner.venue import Entry, Seat
from sparring.store.redaction import redacted
from sparring.traffic.recordings.shelf import SUFFIX, file_name

_LOOK_SECONDS = 0.1
_DIFFERENT = "A worker found other cases than the run did. Make `cases` the same on every import, such as with a seed."


class _Worker:
    def __init__(self, project: Project, stage: Stage, entries: Iterator[Entry], out: BinaryIO, away: bool) -> None:
        self._project, self._stage, self._entries, self._out = project, stage, entries, out
        self._seats: dict[int, tuple[Seat, str]] = {}
        self._positions: dict[str, int] = {}
        self._said_repeatable: set[tuple[int, int]] = set()
        self._stamps = dict(self._recordings()) if away and project.options.record else None
        self._last: Entry | None = None
        self.over = asyncio.get_running_loop().create_future()

    def say(self, report: messages.Report) -> None:
        _say(self._out, report)

    def fail(self, error: Exception) -> None:
        if not self.over.done():
            self.over.set_exception(error)

    def obey(self, order: messages.Order | None) -> None:
        if self.over.done():
            return
        try:
            match order:
                case None:
                    self.over.set_result(None)
                case messages.Open():
                    self._open(order)
                case messages.Play(position, trial):
                    self._seats[position][0].play(trial, partial(self._played, position))
                    self.look()
                case messages.Conclude():
                    self._conclude(order)
        except Exception as error:
            self.fail(error)

    def _open(self, order: messages.Open) -> None:
        entry = next((entry for entry in self._entries if entry.position == order.position), None) or self._last
        if entry is None:
            raise UsageError(_DIFFERENT)
        self._last, case = entry, entry.case
        if (entry.position, case.id, entry.digest) != (order.position, order.id, order.digest):
            case = replace(case, id=order.id, error=TrialError("eval", _DIFFERENT))
        file = file_name(case.id, self._stage.plan.policies[case.eval].target_name) if self._stamps is not None else ""
        self._seats[order.position] = self._stage.seat(Entry(order.position, case)), file
        self._positions[case.id] = order.position

    def look(self) -> None:
        """Tells the pool which running trials have turned out not to be live."""
        if not self._project.options.record:
            for attempt in self._stage.running:
                state = attempt.trial.state
                key = (self._positions[state.id], state.index)
                if state.traffic.mode != "live" and key not in self._said_repeatable:
                    self._said_repeatable.add(key)
                    self.say(messages.Repeatable(*key))

    def _played(self, position: int, result: Result) -> None:
        self._said_repeatable.discard((position, result.trial))
        encoded = redacted(result, self._project.redactor)[1]
        self.say(messages.Played(position, msgspec.Raw(encoded), self._stage.one_at_a_time()))

    def _conclude(self, order: messages.Conclude) -> None:
        seat, file = self._seats.pop(order.position)
        id = next(id for id, position in self._positions.items() if position == order.position)
        del self._positions[id]
        results = [Result(id, trial, verdict) for trial, verdict in order.trials]
        seat.conclude(EvalResult(id, order.verdict, False, "live", order.passes, order.graded, 0, None, results))
        if self._project.options.record:
            self.send_back(file)
            self.say(messages.Concluded(order.position))

    def _recordings(self) -> Iterator[tuple[str, int]]:
        folder = self._project.recordings
        return ((path.relative_to(folder).as_posix(), path.stat().st_ino) for path in folder.rglob(f"*{SUFFIX}"))

    def send_back(self, only: str | None = None) -> None:
        """A recording is replaced as a whole, so a new one has a new inode."""
        if self._stamps is None:
            return
        for file in [only] if only else {*self._stamps, *dict(self._recordings())}:
            path = self._project.recordings / file
            stamp = path.stat().st_ino if path.exists() else None
            if stamp != self._stamps.pop(file, None):
                self.say(messages.Recorded(file, None if stamp is None else path.read_bytes()))
            if stamp is not None:
                self._stamps[file] = stamp


def _say(out: BinaryIO, report: messages.Report) -> None:
    with suppress(BrokenPipeError):  # the pool is gone, and its orders will end too
        out.write(messages.line(report))
        out.flush()


def _listen(orders: BinaryIO, loop: asyncio.AbstractEventLoop, worker: _Worker) -> None:
    with suppress(RuntimeError):  # the loop has closed
        for order in orders:
            if order.endswith(b"\n"):
                loop.call_soon_threadsafe(worker.obey, messages.ORDERS.decode(order))
        loop.call_soon_threadsafe(worker.obey, None)


async def _serve(hello: messages.Hello, orders: BinaryIO, out: BinaryIO) -> None:
    if hello.version != version("sparring"):
        raise UsageError(
            f"A worker has Sparring {version('sparring')}, and this run {hello.version}. Install the same."
        )
    os.environ["SPARRING_WORKER"] = str(hello.number)
    root = Path(hello.root).resolve()
    sys.path += [str(root), *hello.path]
    with explained("A worker can't import this run's target, judge or evaluators"):
        suite, options = await call_user(messages.unpack, hello.job, root)
    with captured(), opened(options, suite) as project:
        settings, selection = await call_user(project.load)
        async with Stage(project.plan(settings, selection.evals), settings, project.traffic).opened() as stage:
            worker = _Worker(project, stage, numbered(selection), out, hello.away)
            async with stage.supervised(lambda: None, worker.fail):
                worker.say(messages.Ready(stage.identity, stage.target, stage.one_at_a_time()))
                threading.Thread(target=_listen, args=(orders, asyncio.get_running_loop(), worker), daemon=True).start()
                while not (await asyncio.wait([worker.over], timeout=_LOOK_SECONDS))[0]:
                    worker.look()
                worker.over.result()
        worker.send_back()
        problems, notes = project.redactor.data([stage.problems, stage.notes])
        worker.say(messages.Closed(problems, notes, stage.tools))


def main() -> None:
    # The user's code gets no input, and what it prints goes to standard error.
    orders, out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        run_to_end(_serve(msgspec.json.decode(orders.readline(), type=messages.Hello), orders, out))
    except SparringError as error:
        _say(out, messages.Refused(describe(error)))
    except KeyboardInterrupt:
        pass
    sys.stdout.flush()
    os._exit(0)  # past any thread that an agent left hanging


if __name__ == "__main__":
    main()
