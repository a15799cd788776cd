"""Which run to compare a run with, until the user chooses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from sparring.core.errors import RunFileError
from sparring.store.run_file import RunFile

_MOST_RUNS = 20
_SAMPLE = 200


def baseline_of(run: RunFile) -> str | None:
    sql = "SELECT json_extract(CAST(value AS TEXT), '$.base_run') FROM meta WHERE key = 'comparison'"
    return next((id for (id,) in run.query(sql)), None)


def most_alike(run: RunFile, earlier: Mapping[str, Path]) -> str | None:
    """The newest finished run that has half of this one's evals, or else the one that has most.

    The run just before is often of another dataset, a retry of one eval, or one that was interrupted.
    """
    sql = "SELECT id FROM evals WHERE position % (SELECT MAX(position) / :size + 1 FROM evals) = 0"
    sample = [id for (id,) in run.query(sql, size=_SAMPLE)]
    shared: dict[str, int] = {}
    for id, count in _shared(sample, earlier):
        if 2 * count >= len(sample):
            return id
        shared[id] = count
    return max(shared, key=shared.__getitem__, default=None)


def _shared(ids: list[str], paths: Mapping[str, Path]) -> Iterator[tuple[str, int]]:
    sql = "SELECT COUNT(*) FROM evals WHERE id IN (SELECT value FROM json_each(:ids))"
    for id, path in islice(paths.items(), _MOST_RUNS):
        with suppress(RunFileError):
            if (other := RunFile(path)).finished:
                [(count,)] = other.query(sql, ids=msgspec.json.encode(ids).decode())
                yield id, count
