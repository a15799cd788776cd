"""`sparring.run`: joins a project, the runner, the run file and the reports."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing, redirect_stdout
from time import monotonic
from typing import Any

from sparring.api.options import RunOptions, run_options
from sparring.api.project import Project, Suite, opened
from sparring.api.resuming import fingerprint, inherit_selection
from sparring.api.summaries import check_writable, report_paths, statistics_lines, summary_of, write_reports
from sparring.core.errors import describe
from sparring.core.imports import explained
from sparring.core.secrets import environment_secrets
from sparring.core.summary import RunInfo, Summary, exit_code
from sparring.evals.trial import Settings
from sparring.reports.console import Console, Terminal, print_failures, print_totals
from sparring.reports.json_report import write_json
from sparring.runner.fingerprint import refuse_changes
from sparring.runner.loop import call_user, run_to_end
from sparring.runner.plan import Overrides, Plan
from sparring.runner.project import find_root
from sparring.runner.recorder import Recorder
from sparring.runner.resume import numbered, remaining
from sparring.runner.scheduler import Entry, Scheduler, StoppingRule
from sparring.runner.selection import Selection
from sparring.store.run_file import RunFile
from sparring.store.runs import ignore_in_git, new_run_id, open_run, runs_folder, timestamp
from sparring.store.writer import RunWriter, create
from sparring.traffic.keys import without_placeholders

After = Callable[[Summary], Awaitable[list[str]]]
"""A step after the last eval and before the reports. It may add problems and extras, and gives lines to print."""


def run(*ids: str | Iterable[str], **options: Any) -> Summary:
    """Does what `sparring run` does. The keywords are its flags; bad usage raises `UsageError`."""
    return run_to_end(run_async(*ids, **options))


async def run_async(*ids: str | Iterable[str], **options: Any) -> Summary:
    """Like `run`, on the caller's event loop."""
    return await run_suite(Suite(), run_options(ids, options))


async def run_suite(suite: Suite, options: RunOptions, after: After | None = None) -> Summary:
    """If it is cancelled, it saves and reports what has finished before it raises."""
    stdout = sys.stdout
    with redirect_stdout(sys.stderr if options.json else stdout):
        going = _Run(suite, options)
        check_writable(going.reports)
        with opened(options, suite) as project:
            summary = await going.go(project, after)
    if options.json:
        stdout.flush()
        write_json(summary, stdout.buffer)
    if summary.info.state == "interrupted":
        raise asyncio.CancelledError
    return summary


class _Run:
    def __init__(self, suite: Suite, options: RunOptions) -> None:
        self.suite, self.options = suite, options
        self.root = find_root(options.root)
        self.began = monotonic()
        self.terminal = None if options.quiet else Terminal(sys.stdout)
        self.reports = report_paths(options)
        self.problems: list[str] = []
        self.earlier = self.baseline = None
        if options.resume:
            self.earlier = open_run("latest" if options.resume is True else options.resume, self.root)
            inherit_selection(options, self.earlier)
        if options.baseline:
            from sparring.api.compare import open_baseline

            self.baseline = open_baseline(options.baseline, self.root)

    async def go(self, project: Project, after: After | None) -> Summary:
        settings, selection = await call_user(project.load)
        if self.baseline:
            from sparring.api.compare import refuse_unrelated

            refuse_unrelated(self.baseline, selection.ids)
        async with AsyncExitStack() as stack:
            async with self._set_up(settings):
                plan = await call_user(Plan, selection.evals, settings, project.traffic, self._overrides())
                # The config, `setup` or the agent's module may have put more keys there.
                project.redactor.add(environment_secrets(without_placeholders(os.environ)))
                entries, identity = self._entries(selection, plan)
                async with self._targets(plan):
                    writer, info = self._open_file(plan, identity, selection.count())
                    stack.callback(writer.close)
                    recorder = await self._play(plan, selection, entries, writer, info)
            whole = info.state == "finished" and not self.options.filters and self.suite.stand_in is None
            info.problems += map(project.redactor.text, (*self.problems, *project.traffic.problems(whole)))
            info.notes += project.traffic.notes()
            summary, sections = await self._conclude(writer, info, after)
        await recorder.announce("on_run_complete", summary)
        self._report(summary, sections)
        return summary

    def _overrides(self) -> Overrides:
        options = self.options
        limits = (options.timeout, options.trials, options.min_pass_rate, options.max_concurrency)
        return Overrides(options.target, self.suite.stand_in, *limits)

    @asynccontextmanager
    async def _set_up(self, settings: Settings) -> AsyncIterator[None]:
        config = settings.config
        try:
            if config.setup:
                with explained("The config's `setup` failed"):
                    settings.context = await call_user(config.setup)
            yield
        finally:
            if config.teardown:
                await self._closing_step("The config's `teardown`", config.teardown, settings.context)

    @asynccontextmanager
    async def _targets(self, plan: Plan) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for target in plan.targets:
                stack.push_async_callback(self._closing_step, f"Stopping the {target.kind} target", target.stop)
                with explained(f"The {target.kind} target can't start"):
                    await target.start()
            yield

    async def _closing_step(self, what: str, step: Callable[..., Any], *args: Any) -> None:
        try:
            await call_user(step, *args)
        except (Exception, SystemExit) as error:
            self.problems.append(f"{what} failed: {describe(error)}")

    def _entries(self, selection: Selection, plan: Plan) -> tuple[Iterable[Entry], dict[str, str]]:
        entries = numbered(selection)
        identity = fingerprint(self.root, self.suite, self.options, selection, plan, self.reports.values())
        if self.earlier:
            refuse_changes(self.earlier.info.run_id, self.earlier.fingerprint(), identity)
            # A recording is made from a trial of this process, so --record starts an unfinished eval again.
            entries = remaining(entries, self.earlier, plan, keep_trials=not self.options.record)
        return entries, identity

    def _open_file(self, plan: Plan, identity: dict[str, str], selected: int | None) -> tuple[RunWriter, RunInfo]:
        options = self.options
        info = RunInfo(
            new_run_id(), timestamp(), plan.described_target(), self.suite.command, options.mode, options.strict
        )
        info.selected = selected
        if self.earlier:
            then = self.earlier.info
            info.run_id, info.started_at, info.problems = then.run_id, then.started_at, then.problems
            self.began -= then.seconds
            writer = RunWriter(self.earlier.path)
            writer.save("info", info)
            return writer, info
        if self.suite.runs is None:
            ignore_in_git(self.root)
        return RunWriter(create(self.suite.runs or runs_folder(self.root), info, identity)), info

    async def _play(
        self, plan: Plan, selection: Selection, entries: Iterable[Entry], writer: RunWriter, info: RunInfo
    ) -> Recorder:
        options, rule = self.options, self._stopping_rule(info.selected)
        reporters = [*options.reporters, *(() if options.skip_report else plan.settings.config.reporters)]
        async with AsyncExitStack() as stack:
            if self.terminal:
                done = self.earlier.counts().total if self.earlier else 0
                console = Console(self.terminal, info.selected, done, options.verbose)
                reporters.insert(0, stack.enter_context(closing(console)))  # type: ignore[arg-type]
            evals = () if options.skip_report else selection.evals
            recorder = Recorder(writer, info, plan.settings.redactor, reporters, evals)
            try:
                await recorder.announce("on_run_start", info)
                finished = await Scheduler(plan, recorder, rule).run(entries)
                info.state, info.stopped = ("stopped", rule.reason) if rule and not finished else ("finished", None)
            except asyncio.CancelledError:
                info.state = "interrupted"
                if task := asyncio.current_task():
                    task.uncancel()
            finally:
                writer.save("info", info)
            info.notes += rule.notes() if rule else []
            await recorder.catch_up()
        return recorder

    def _stopping_rule(self, selected: int | None) -> StoppingRule | None:
        if not (self.options.early_stop or self.options.max_cost or self.options.max_tokens):
            return None
        from sparring.api.compare import stopping_rule

        return stopping_rule(self.options, self.baseline, self.earlier, selected)

    async def _conclude(self, writer: RunWriter, info: RunInfo, after: After | None) -> tuple[Summary, list[list[str]]]:
        info.completed_at, info.seconds = timestamp(), monotonic() - self.began
        writer.save("info", info)
        stored = RunFile(writer.path)
        stored.info = info
        info.ungraded_ground_truth = stored.ungraded_ground_truth()
        summary, sections, gate_failed = summary_of(stored), [], None
        if self.baseline and info.state != "interrupted":
            from sparring.api.compare import judge_against

            gate_failed, lines = judge_against(self.baseline, stored, summary)
            sections.append(lines)
            writer.save("comparison", summary.comparison)
        if after and info.state == "finished":
            sections.append(await after(summary))
        summary.exit_code = info.exit_code = exit_code(info, stored.counts(), gate_failed)
        writer.save("info", info)
        return summary, sections

    def _report(self, summary: Summary, sections: list[list[str]]) -> None:
        try:
            write_reports(summary, self.reports)
        finally:
            if self.terminal:
                stored = RunFile(summary.path)
                print_failures(
                    self.terminal, stored, summary.run_id if self.earlier else "latest", self.options.verbose
                )
                print_totals(self.terminal, summary, [statistics_lines(stored, summary), *sections])
