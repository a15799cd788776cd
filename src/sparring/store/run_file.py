"""Reads a run file, also while it is being written. Every method streams."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar, overload

import msgspec

from sparring.core.results import EvalResult, Result
from sparring.core.summary import Counts, RunInfo
from sparring.store import locks
from sparring.store.schema import EvalRow, TrialRow, check_format, explained, read_result

_T = TypeVar("_T")
_RESULTS = "SELECT json, model_calls FROM trials JOIN results ON number = result"
BENEATH = "(id = :id OR id = :id || '@recorded' OR substr(id, 1, length(:id) + 1) = :id || '/')"
"""A condition on `id`: an id selects itself, its twin and everything beneath it."""


class RunFile:
    """It holds nothing open between calls. `where` is SQL of ours, and values go in as named parameters."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with explained(path, "read"), closing(self._connect()) as database:
            check_format(database, path)
        self.info = self.meta("info", RunInfo)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True, timeout=30, check_same_thread=False)

    def query(self, sql: str, **values: Any) -> Iterator[Any]:
        with explained(self.path, "read"), closing(self._connect()) as database:
            yield from database.execute(sql, values)

    def meta(self, key: str, kind: type[_T]) -> _T:
        [(value,)] = self.query("SELECT value FROM meta WHERE key = :key", key=key)
        with explained(self.path, "read"):
            return msgspec.json.decode(value, type=kind)

    def has(self, key: str) -> bool:
        return any(self.query("SELECT 1 FROM meta WHERE key = :key AND value != :none", key=key, none=b"null"))

    @property
    def finished(self) -> bool:
        return self.info.state == "finished"

    @property
    def state(self) -> str:
        """The info's, or "killed" for a run that says "running" and has no process."""
        return "killed" if self.info.state == "running" and not locks.is_held(self.path) else self.info.state

    def fingerprint(self) -> dict[str, str]:
        return self.meta("fingerprint", dict[str, str])

    def counts(self) -> Counts:
        sums = [f"TOTAL(verdict = '{verdict}')" for verdict in ("passed", "failed", "scored", "skipped")]
        sums += ["TOTAL(errored)"]
        sums += [f"TOTAL(mode = '{mode}' AND verdict != 'skipped')" for mode in ("scripted", "replayed", "live")]
        [row] = self.query(f"SELECT {', '.join(sums)} FROM evals")
        return Counts(*map(int, row))

    def ungraded_ground_truth(self) -> int:
        return sum(row.marks.ungraded for row in self.trial_rows("trial = 0 AND instr(marks, 'ungraded')"))

    def has_live_figures(self) -> bool:
        """Whether there are repeated trials or live model calls to give statistics of."""
        return any(self.query("SELECT 1 FROM trials WHERE trial > 0 OR (mode = 'live' AND input_tokens > 0) LIMIT 1"))

    def eval_rows(self, where: str = "1", order: str = "position", **values: Any) -> Iterator[EvalRow]:
        return map(EvalRow._make, self.query(f"SELECT * FROM evals WHERE {where} ORDER BY {order}", **values))

    def trial_rows(self, where: str = "1", order: str = "position, trial", **values: Any) -> Iterator[TrialRow]:
        """Each trial's figures, with no result decoded. Those of an unfinished eval are among them."""
        return map(TrialRow._make, self.query(f"SELECT * FROM trials WHERE {where} ORDER BY {order}", **values))

    def encoded_results(self, where: str = "1", page: str = "", **values: Any) -> Iterator[bytes]:
        """With every `model.call` in full."""
        for encoded, model_calls in self._stored(where, page, values):
            yield msgspec.json.encode(read_result(encoded)) if model_calls > 1 else encoded

    def _stored(self, where: str, page: str, values: dict[str, Any]) -> Iterator[tuple[bytes, int]]:
        return self.query(f"{_RESULTS} WHERE {where} ORDER BY position, trial {page}", **values)

    def results(self, where: str = "1", page: str = "", **values: Any) -> Iterator[Result]:
        with explained(self.path, "read"):
            yield from (read_result(encoded) for encoded, _ in self._stored(where, page, values))

    def evals(self, where: str = "1", page: str = "", **values: Any) -> Iterator[EvalResult]:
        """Finished evals, each with its trials' results. `page` is a LIMIT clause."""
        with explained(self.path, "read"), closing(self._connect()) as database:
            for row in database.execute(f"SELECT * FROM evals WHERE {where} ORDER BY position {page}", values):
                position, id, verdict, errored, *figures = row[:9]
                encoded = database.execute(f"{_RESULTS} WHERE position = ? ORDER BY trial", (position,))
                yield EvalResult(id, verdict, bool(errored), *figures, results=[read_result(e) for e, _ in encoded])  # type: ignore[misc]


class Stored(Sequence[_T]):
    """A table of a run file as a sequence that is read on demand."""

    def __init__(self, run: RunFile, table: str, read: Callable[..., Iterator[_T]]) -> None:
        self._run, self._table, self._read = run, table, read

    def __len__(self) -> int:
        [(count,)] = self._run.query(f"SELECT COUNT(*) FROM {self._table}")
        return int(count)

    def __iter__(self) -> Iterator[_T]:
        return self._read()

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...
    def __getitem__(self, index: int | slice) -> _T | list[_T]:
        chosen = range(len(self))[index]
        span = [chosen] if isinstance(chosen, int) else chosen
        first, last = min(span, default=0), max(span, default=-1)
        items = list(self._read(page=f"LIMIT {last - first + 1} OFFSET {first}"))
        return items[0] if isinstance(chosen, int) else [items[number - first] for number in chosen]
