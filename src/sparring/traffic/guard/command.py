"""What the guard adds in a process that is Sparring's own, where all other code is the project's."""

import atexit
import os
import sys
import threading
from contextlib import suppress

from sparring.runtime.threads import child_processes

LATE_REFUSAL = 1
"""The exit code of a process that refused something after its run was reported."""

owns_process = False
_code = 0
late: list[str] = []
"""The refusals that no report has taken yet."""


def guard_until_exit() -> None:
    """Keeps a run's hooks in place until the process exits, and guards the threads that belong to no eval.

    Call it before the project is imported: exit handlers run in reverse, and this one must be the last.
    """
    global owns_process
    owns_process = True
    atexit.register(_exit_if_refused)


def exit_within(seconds: float, code: int) -> None:
    """Says how the process is about to exit. Python would wait for ever for a thread or child that is left hanging."""
    global _code
    _code = code
    if child_processes() or any(
        not thread.daemon for thread in threading.enumerate() if thread is not threading.current_thread()
    ):
        timer = threading.Timer(seconds, _exit_now)
        timer.daemon = True
        timer.start()


def _exit_if_refused() -> None:
    if late:
        _exit_now()


def _exit_now() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    with suppress(OSError):
        for reason in late:
            os.write(2, f"Error, after the summary: {reason}\n".encode(errors="backslashreplace"))
    for child in child_processes():
        child.kill()
    os._exit(_code or (LATE_REFUSAL if late else 0))
