"""`pytest --sparring`: pytest picks the evals and their order, and the one runner plays each.

Under xdist the workers collect and play, and the controller keeps the run. A result travels on its test's report.
"""

from collections.abc import Generator, Iterator
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import msgspec
import pytest

from sparring.api.project import Project, Suite, opened
from sparring.api.saved_run import SavedRun
from sparring.cli.options import options_from
from sparring.cli.run import command
from sparring.core.ambient import acting_as
from sparring.core.errors import UsageError
from sparring.core.results import EvalResult, Result
from sparring.core.summary import Summary
from sparring.evals.definition import Eval
from sparring.evals.trial import Settings
from sparring.reports.console import closing_notes, totals
from sparring.reports.text import printable
from sparring.runner.capture import captured
from sparring.runner.discovery import eval_files, evals_in
from sparring.runner.loop import Loop
from sparring.runner.project import PACKAGE, find_root
from sparring.runner.scheduler import Scheduler
from sparring.runner.selection import Case, Filters, Selection
from sparring.runner.stage import Stage
from sparring.runner.venue import Entry
from sparring.store.redaction import redacted
from sparring.testing.pytest_items import EvalFile, EvalItem

_SUITE = Suite(command="pytest")


class EvalSession:
    _stage: Stage | None = None
    _summary: Summary | None = None
    _begun = False

    def __init__(self, config: pytest.Config, flags: list[str]) -> None:
        self._config, self._stack, self._async_stack, self._loop = config, ExitStack(), AsyncExitStack(), Loop()
        config.add_cleanup(self._loop.close)
        config.add_cleanup(self._stack.close)
        try:
            self._options = options = options_from(command.make_context("run", flags).params)
            options.root, options.quiet = _root(config), True
            self._files = {path: name for name, path in eval_files(options.root).items()}
            self._saved = SavedRun(_SUITE, options)
            self._stack.callback(self._saved.close)
            self._project: Project = self._stack.enter_context(opened(options, _SUITE))
            self._settings: Settings = self._project.settings()
        except (click.ClickException, UsageError) as error:
            raise pytest.UsageError(getattr(error, "format_message", error.__str__)()) from None
        self._collected: dict[Path, int] = {}
        self._positions: dict[str, int] = {}
        self._evals: dict[Eval, None] = {}
        self._problems: list[str] = []
        self._notes: list[str] = []
        self._whole = False

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
        others = yield
        if file_path.resolve() not in self._files:
            return others
        file = EvalFile.from_parent(parent, path=file_path)
        file.cases, file.play, file.strict = partial(self._cases, file_path.resolve()), self._play, self._options.strict
        return [file]

    def _cases(self, path: Path) -> Iterator[tuple[str, Case]]:
        count = 0
        for id, eval in evals_in(self._files[path], path, self._project.root).items():
            self._project.check_judge(eval.judge)
            for case in Selection({id: eval}, Filters()):
                self._project.traffic.claim(case.id)
                count += 1
                yield id, case
        self._collected[path] = count

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if isinstance(item, EvalItem)]
        self._positions = {item.nodeid: position for position, item in enumerate(items)}
        self._evals = dict.fromkeys(item.case.eval for item in items)
        self._whole = len(self._collected) == len(self._files) and len(items) == sum(self._collected.values())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if isinstance(item, EvalItem):
            return (yield)
        with acting_as("target"):  # an ordinary test's model calls are its own business
            return (yield)

    @cached_property
    def _opened_stage(self) -> Stage | UsageError:
        stage = Stage(self._project.plan(self._settings, self._evals), self._settings, self._project.traffic)
        try:
            self._stage = self._loop.run(self._async_stack.enter_async_context(stage.opened()))
        except UsageError as error:
            return UsageError(self._project.redactor.text(str(error)))
        return stage

    def _play(self, item: EvalItem) -> EvalResult:
        if isinstance(stage := self._opened_stage, UsageError):
            raise stage
        kept = _Kept(self._project)
        with captured():
            self._loop.run(Scheduler(stage.plan, stage, kept).run([Entry(0, item.case)]))
        return kept.result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, EvalItem) and item.result and self._stage and call.when == "call":
            place = (self._positions[item.nodeid], len(self._positions), item.eval_id, self._stage.target)
            report.sparring = msgspec.json.encode((*place, item.result)).decode()
            item.result = None
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(self._config, "workerinput") or not (sent := vars(report).pop("sparring", None)):
            return
        position, count, id, target, result = msgspec.json.decode(sent, type=tuple[int, int, str, Any, EvalResult])
        if not self._begun:
            self._begun = True
            self._saved.begin(target, {"the command": "pytest"}, count)
            self._loop.run(self._saved.listen(self._project, self._settings.config, self._by_id.values()))
        recorder, entry = self._saved.recorder, Entry(position, Case(result.id, self._by_id[id]))
        recorder.eval_started(entry)
        result.results = [recorder.trial_done(entry, trial) for trial in result.results]
        recorder.eval_done(entry, result)
        recorder.flush()
        self._loop.run(recorder.catch_up())

    @cached_property
    def _by_id(self) -> dict[str, Eval]:
        """The controller collects nothing, and so imports each file that it can."""
        found: dict[str, Eval] = {}
        for path in self._collected or self._files:
            with suppress(UsageError):
                found |= evals_in(self._files[path], path, self._project.root)
        return found

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        problems, notes = getattr(node, "workeroutput", {}).get("sparring", ((), ()))
        self._problems += problems
        self._notes += notes

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._loop.run(self._async_stack.aclose())
        if self._stage:
            self._problems += [*self._stage.problems, *self._project.traffic.problems(self._whole)]
            self._notes += self._stage.notes
        problems, notes = self._project.redactor.data([list(dict.fromkeys(self._problems)), self._notes])
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["sparring"] = (problems, notes)
        elif self._begun:
            info = self._saved.info
            info.problems, info.notes = problems, info.notes + notes
            whole = self._saved.recorder.evals_done == info.selected
            info.state, info.stopped = (
                ("finished", None) if whole else ("stopped", "pytest ended before every eval had run.")
            )
            self._summary = self._loop.run(self._saved.conclude())
            if self._summary.exit_code and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if (summary := self._summary) is not None:
            terminalreporter.section("sparring")
            for line in (*closing_notes(summary), totals(summary), f"sparring show {summary.run_id}"):
                terminalreporter.line(printable(line))


class _Kept:
    """The sink of one eval."""

    result: EvalResult

    def __init__(self, project: Project) -> None:
        self._redactor = project.redactor

    def eval_started(self, entry: Entry) -> None:
        pass

    def trial_done(self, entry: Entry, result: Result) -> Result:
        return redacted(result, self._redactor)[0]

    def eval_done(self, entry: Entry, result: EvalResult) -> None:
        self.result = result

    def flush(self) -> None:
        pass

    async def catch_up(self) -> None:
        pass


def _root(config: pytest.Config) -> Path:
    """The project that the first path on the command line is in, or holds."""
    for argument in config.args:
        path = (config.invocation_params.dir / argument.partition("::")[0]).resolve()
        for folder in (path, *path.parents):
            if folder.name == PACKAGE or (folder == path and (folder / PACKAGE).is_dir()):
                return folder.parent if folder.name == PACKAGE else folder
    return find_root()
