"""The venue of workers. An eval stays with one worker, which holds its recording; a lost worker is replaced."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from time import monotonic, time
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sparring.api.project import Project
from sparring.api.workers import messages
from sparring.api.workers.channel import Channel, Process
from sparring.core.ambient import acting_as
from sparring.core.errors import UsageError, describe
from sparring.core.results import EvalResult, Result
from sparring.reports.text import plural
from sparring.runner.plan import Plan
from sparring.runner.venue import Entry, Halted
from sparring.store.schema import read_result
from sparring.traffic.keys import without_placeholders
from sparring.traffic.recordings.file import decode
from sparring.traffic.recordings.shelf import SUFFIX, Shelf

_PATIENCE_SECONDS = 30.0
"""How long a worker may be silent past a trial's timeout, and may take to end."""
_LOST = "Its worker was lost while it ran. It was not run again, as it may have had side effects."


class Pool:
    identity: str
    target: dict[str, Any]

    def __init__(self, project: Project, plan: Plan) -> None:
        self.project, self.plan = project, plan
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.tools: dict[str, list[str]] = {}
        self.lanes: list[_Lane] = []
        self.ending = False
        self.fail: Callable[[Exception], None] = lambda error: self.problems.append(describe(error))
        self.connect: Callable[[], Awaitable[Channel]] = self._start_process

    async def _start_process(self) -> Channel:
        return await Process.start(Path.cwd(), without_placeholders(os.environ))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Pool"]:
        project, options = self.project, self.project.options
        options.replay = options.mode == "replay"  # whatever CI says where a worker runs
        job = messages.pack(project.suite, options, project.root)
        hello = messages.Hello(version("sparring"), 0, job, str(project.root), sys.path, away=False)
        async with AsyncExitStack() as stack:
            count = options.workers or 1
            with acting_as("target"):  # the network guard isn't for the way to a cluster
                if options.cluster:
                    from sparring.api.workers.cluster import Cluster

                    cluster = await stack.enter_async_context(Cluster(project, self.notes).opened(options.cluster))
                    self.connect, count = cluster.connect, options.workers or cluster.threads
                    hello = replace(hello, root=cluster.root, path=[], away=True)
                if count > self.plan.max_concurrency:
                    count = self.plan.max_concurrency
                    self.notes.append(f"Only {plural(count, 'worker')} ran. For more, raise --max-concurrency.")
                self.lanes = [_Lane(self, replace(hello, number=number)) for number in range(count)]
            stack.push_async_callback(self._close)
            for lane in self.lanes:
                ready = await lane.ready
            self.identity, self.target = ready.identity, ready.target
            yield self

    async def _close(self) -> None:
        self.ending = True
        for lane in self.lanes:
            lane.close()
        try:
            await asyncio.wait([lane.task for lane in self.lanes], timeout=_PATIENCE_SECONDS)
        finally:
            for lane in self.lanes:
                if lane.task.cancel():
                    self.problems.append("A worker didn't end, and was killed before its teardown had finished.")
            await asyncio.gather(*(lane.task for lane in self.lanes), return_exceptions=True)
            await asyncio.gather(*(lane.ready for lane in self.lanes if lane.ready.done()), return_exceptions=True)

    def seat(self, entry: Entry) -> "_Seat":
        policy = self.plan.policies[entry.case.eval]
        self.project.traffic.for_eval(entry.case.id, policy.target_name)  # so that its recording is no orphan
        lane = min(self.lanes, key=lambda lane: (len(lane.playing), lane.last_position))
        seat = lane.seats[entry.position] = _Seat(lane, entry, policy.timeout, lane.alone)
        lane.last_position = entry.position
        lane.send(messages.Open(entry.position, entry.case.id, entry.digest))
        return seat

    @asynccontextmanager
    async def supervised(self, flush: Callable[[], None], fail: Callable[[Exception], None]) -> AsyncIterator[None]:
        before, self.fail = self.fail, fail
        try:
            yield
        finally:
            self.fail = before
            for lane in self.lanes:
                lane.playing.clear()

    def keep(self, recorded: messages.Recorded) -> None:
        shelf, file = Shelf(self.project.recordings), recorded.file
        if not file.endswith(SUFFIX) or not (shelf.folder / file).resolve().is_relative_to(shelf.folder.resolve()):
            raise Halted(f"A worker sent {file!r} as a recording, which is no place for one.")
        try:
            shelf.remove(file) if recorded.content is None else shelf.write(file, decode(recorded.content, file))
        except UsageError as error:
            self.problems.append(str(error))


class _Playing(Struct, gc=False):
    done: Callable[[Result], None]
    repeatable: bool = False
    repeated: bool = False


class _Seat(Struct, gc=False):
    lane: "_Lane"
    entry: Entry
    timeout: float
    alone: bool

    def play(self, index: int, done: Callable[[Result], None]) -> None:
        lane = self.lane
        lane.playing[self.entry.position, index] = _Playing(done)
        lane.deadline = max(lane.deadline, monotonic() + self.timeout * len(lane.playing) + _PATIENCE_SECONDS)
        lane.send(messages.Play(self.entry.position, index))

    def conclude(self, result: EvalResult) -> None:
        lane, position = self.lane, self.entry.position
        del lane.seats[position]
        if lane.pool.project.options.record:
            lane.unsaved[position] = result.id
        trials = [(trial.trial, trial.verdict) for trial in result.results]
        lane.send(messages.Conclude(position, result.verdict, result.passes, result.graded, trials))


class _Lane:
    """One worker, and each that replaces it."""

    def __init__(self, pool: Pool, hello: messages.Hello) -> None:
        self.pool, self._hello = pool, hello
        self.seats: dict[int, _Seat] = {}
        self.playing: dict[tuple[int, int], _Playing] = {}
        self.unsaved: dict[int, str] = {}
        self.alone, self.last_position, self.deadline = False, -1, 0.0
        self._outbox: list[bytes] = []
        self._channel: Channel | None = None
        self._up = False
        self.ready: asyncio.Future[messages.Ready] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._keep_going())

    def send(self, order: messages.Order) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._post)
        self._outbox.append(messages.line(order))

    def _post(self) -> None:
        if self._channel and self._up and self._outbox:
            self._channel.send(b"".join(self._outbox))
            self._outbox.clear()

    def close(self) -> None:
        self._post()
        if self._channel:
            self._channel.close()

    async def _keep_going(self) -> None:
        try:
            while not self.pool.ending:
                channel = self._channel = await self.pool.connect()
                try:
                    channel.send(messages.line(self._hello))
                    if self.pool.ending:
                        channel.close()
                    closed = await self._listen(channel)
                finally:
                    was_up, self._up, self._channel = self._up, False, None
                    await channel.kill()
                if closed:
                    return
                if not was_up:
                    raise UsageError("A worker ended before it was ready. What it printed is on its standard error.")
                self._take_loss()
        except Exception as error:
            if not self.ready.done():
                self.ready.set_exception(error)
            else:
                self.pool.fail(Halted(f"A worker can't go on: {describe(error)}"))

    async def _listen(self, channel: Channel) -> bool:
        """Whether the worker ended in good order."""
        unfinished = bytearray()
        while chunk := await self._receive(channel):
            unfinished += chunk
            if b"\n" not in chunk:
                continue
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                report = messages.REPORTS.decode(line)
                if isinstance(report, messages.Closed):
                    self.pool.tools |= report.tools
                    self.pool.problems += report.problems
                    self.pool.notes += [f"Worker {self._hello.number}: {note}" for note in report.notes]
                    return True
                self._hear(report)
        return False

    async def _receive(self, channel: Channel) -> bytes:
        receiving = asyncio.ensure_future(channel.receive())
        try:
            while not (await asyncio.wait([receiving], timeout=1))[0]:
                if self._up and self.playing and monotonic() > self.deadline:
                    return b""
            return receiving.result()
        finally:
            receiving.cancel()

    def _hear(self, report: messages.Report) -> None:
        match report:
            case messages.Played(position, encoded, alone):
                self.alone, result = alone, read_result(encoded)
                if playing := self.playing.pop((position, result.trial), None):
                    playing.done(result)
            case messages.Repeatable(position, trial) if (position, trial) in self.playing:
                self.playing[position, trial].repeatable = True
            case messages.Ready():
                self._up, self.alone = True, report.alone
                self.deadline = monotonic() + sum(seat.timeout for seat in self.seats.values()) + _PATIENCE_SECONDS
                self._post()
                if not self.ready.done():
                    self.ready.set_result(report)
            case messages.Recorded():
                self.pool.keep(report)
            case messages.Concluded(position):
                self.unsaved.pop(position, None)
            case messages.Refused(why):
                raise UsageError(why)

    def _take_loss(self) -> None:
        """Gives each running trial its one result, or to the next worker if it is safe to play again."""
        pool, self._outbox = self.pool, []
        pool.notes.append(f"Worker {self._hello.number} was lost" + ("." if pool.ending else ", and replaced."))
        if pool.project.options.record:
            unsure = [*self.unsaved.values(), *(s.entry.case.id for s in self.seats.values() if s.entry.results)]
            pool.problems += [f"The recording of {id} may be lost with its worker. Record it again." for id in unsure]
            self.unsaved.clear()
        for seat in self.seats.values():
            self.send(messages.Open(seat.entry.position, seat.entry.case.id, seat.entry.digest))
        for (position, trial), playing in list(self.playing.items()):
            if playing.repeatable and not playing.repeated:
                playing.repeated = True
                self.send(messages.Play(position, trial))
                continue
            case = self.seats[position].entry.case
            error = "Its worker was lost twice while it ran." if playing.repeated else _LOST
            result = Result(
                case.id, trial, "failed", error=error, error_source="eval", started_at=time(), tags=case.tags
            )
            self.playing.pop((position, trial)).done(result)
