"""An eval file and an eval, as pytest sees them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from sparring.core.errors import SparringError
from sparring.core.results import EvalResult
from sparring.reports.failures import explain, particulars, telling_trial
from sparring.reports.text import one_line, printable
from sparring.runner.selection import Case


class EvalFailed(SparringError):
    pass


class EvalFile(pytest.File):
    cases: Callable[[], Iterator[tuple[str, Case]]]
    """Each with its eval's id."""
    play: Callable[["EvalItem"], EvalResult]
    strict: bool

    def collect(self) -> Iterator["EvalItem"]:
        try:
            for eval_id, case in self.cases():
                row = one_line(case.id.removeprefix(eval_id).removeprefix("/"))
                name = eval_id.rpartition("/")[2] + f"[{row}]" * bool(row)
                # Only an id given as text is split at its bracket, as those that `--lf` reads are.
                item = EvalItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}")
                item.eval_id, item.case, item.file = eval_id, case, self
                item.extra_keyword_matches.add(case.id)
                for tag in case.tags:
                    item.mark_with(tag)
                yield item
        except SparringError as error:
            raise self.CollectError(printable(str(error))) from None


class EvalItem(pytest.Item):
    eval_id: str
    case: Case
    file: EvalFile
    result: EvalResult | None = None

    def mark_with(self, tag: str) -> None:
        """So that `-m` selects by tag. A tag such as "skip" must not act as pytest's own mark."""
        self.extra_keyword_matches.add(tag)
        if tag.replace("-", "_").isidentifier() and tag[0] != "_" and tag not in _ACTIVE_MARKS:
            if not any(line.partition(":")[0] == tag for line in self.config.getini("markers")):
                self.config.addinivalue_line("markers", f"{tag}: a tag of an eval")
            self.add_marker(tag)

    def runtest(self) -> None:
        self.result = result = self.file.play(self)
        trial = telling_trial(result)
        if result.verdict == "skipped":
            raise pytest.skip.Exception(one_line(particulars(result)), _use_item_location=True)
        if result.verdict != "passed":
            heading = f"{result.verdict.upper()} {result.id}  ({particulars(result)})"
            text = printable("\n  ".join([heading, *explain(trial)]))
            if result.verdict == "failed" or self.file.strict:
                raise EvalFailed(text)
            self.add_report_section("call", "sparring", text)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, SparringError):
            return printable(str(excinfo.value))
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        code = getattr(self.case.eval.function, "__code__", None)
        line = code.co_firstlineno - 1 if code and code.co_filename == str(self.path) else 0
        return self.path, line, one_line(self.case.id)


_ACTIVE_MARKS = frozenset(
    {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout", "flaky"}
)
