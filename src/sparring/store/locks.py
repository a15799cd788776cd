"""Tells a run that is going on from one that was killed. The system frees an SQLite lock when its process dies."""

import sqlite3
from contextlib import closing
from pathlib import Path


def lock_path(run_file: Path) -> Path:
    return run_file.with_suffix(".lock")


def acquire(run_file: Path) -> sqlite3.Connection | None:
    """The lock, held until it is closed; None if another run holds it."""
    lock = sqlite3.connect(lock_path(run_file), timeout=0.2, isolation_level=None)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock


def is_held(run_file: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{lock_path(run_file).as_uri()}?mode=ro", uri=True, timeout=0)) as lock:
            lock.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
