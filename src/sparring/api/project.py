"""Opens a project for a command: its environment, its config, its model traffic and its evals."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from sparring.api.options import RunOptions
from sparring.core.errors import UsageError
from sparring.core.secrets import Redactor, environment_secrets
from sparring.core.tracebacks import Locations
from sparring.evals.config import Config
from sparring.evals.definition import Eval
from sparring.evals.trial import Settings
from sparring.judging.settings import as_judge
from sparring.runner.capture import captured
from sparring.runner.discovery import discover, eval_files
from sparring.runner.project import PACKAGE, find_root, importable, load_config, loaded_env
from sparring.runner.selection import Selection, as_id
from sparring.targets.protocol import Target
from sparring.traffic.run import Traffic


class Suite(Struct, frozen=True, kw_only=True):
    """Where a run's evals come from, if not from the project's files."""

    command: str = "run"
    name: str = ""
    """Tells one dataset's recordings from another's."""
    build: Callable[[Config], Mapping[str, Eval]] | None = None
    """Gives the evals by id. Under the id "", a case's id is its row's alone."""
    options: Mapping[str, str] = {}
    """The command's own options, which a resumed run must repeat."""
    stand_in: Target | None = None
    """Replaces every target."""
    runs: Path | None = None
    """A folder for the run file, in place of the project's."""


class Project(Struct):
    root: Path
    options: RunOptions
    suite: Suite
    traffic: Traffic
    redactor: Redactor

    def load(self) -> tuple[Settings, Selection]:
        """Imports the config and the eval files."""
        config = load_config(self.root)
        self.redactor.add(config.redact)
        self.traffic.configure(
            allow_hosts=config.allow_hosts, record_hosts=config.record_hosts, mask=config.mask, targets=config.targets
        )
        filters = self.options.filters
        if self.suite.build:
            selection = Selection(self.suite.build(config), filters)
        else:
            filters = replace(filters, ids=[as_id(id) for id in filters.ids])
            selection = Selection(
                discover(self.root, filters.ids), filters, eval_files(self.root) if filters.ids else ()
            )
        for judge in (self.options.judge, config.judge, *(eval.judge for eval in selection.evals)):
            if judge is not None:
                self.redactor.add([as_judge(judge).api_key or ""])
        if self.options.judge is not None and (flag := as_judge(self.options.judge)).model is not None:
            from sparring.judging.client import check_usable

            check_usable(flag)
        return Settings(config, Locations(self.root), self.redactor, self.options.judge), selection


@contextmanager
def opened(options: RunOptions, suite: Suite) -> Iterator[Project]:
    root = find_root(options.root)
    recordings = Path(options.recordings).absolute() if options.recordings else root / PACKAGE / "recordings"
    if suite.build and not options.recordings:
        recordings = recordings / f"@{suite.command}" / suite.name
    with loaded_env(root, options.env_file):
        redactor = Redactor(environment_secrets())
        traffic = Traffic(recordings, options.mode, options.force, redactor)
        try:
            with traffic.installed(), captured(), importable(root):
                yield Project(root, options, suite, traffic, redactor)
        except UsageError as error:
            error.args = (redactor.text(str(error)),)
            raise
