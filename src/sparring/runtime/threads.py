"""Runs the user's plain functions in daemon threads, so that one that hangs can't keep the process alive."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

_Job = tuple[Callable[[], Any], Context, asyncio.Future[Any]]
_IDLE_SECONDS = 5.0
_idle: list[SimpleQueue[_Job]] = []


def in_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    """Starts `function` at once, with the caller's context variables. The number of threads has no limit."""
    future = asyncio.get_running_loop().create_future()
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        Context().run(threading.Thread(target=_work, args=(jobs,), name="sparring", daemon=True).start)
    jobs.put((function, copy_context(), future))
    return future


async def call_sync_or_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function: an async one on the event loop, and a plain one in a thread."""
    call = partial(function, *args, **kwargs)
    answer = call() if inspect.iscoroutinefunction(function) else await in_thread(call)
    return await answer if inspect.isawaitable(answer) else answer


def _work(jobs: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _do(jobs, *jobs.get(timeout=_IDLE_SECONDS))
        except Empty:
            with suppress(ValueError):  # it was taken just now, and a job is on its way
                _idle.remove(jobs)
                return


def _do(jobs: SimpleQueue[_Job], function: Callable[[], Any], context: Context, future: asyncio.Future[Any]) -> None:
    result: Any
    try:
        settle, result = future.set_result, context.run(function)
    except StopIteration as error:  # which a future refuses to hold
        settle, result = future.set_exception, RuntimeError("StopIteration").with_traceback(error.__traceback__)
    except BaseException as error:
        settle, result = future.set_exception, error
    _idle.append(jobs)
    with suppress(RuntimeError):  # the run has ended
        future.get_loop().call_soon_threadsafe(_deliver, future, settle, result)


def _deliver(future: asyncio.Future[Any], settle: Callable[[Any], None], result: Any) -> None:
    if not future.done():
        settle(result)


def child_processes() -> list[Any]:
    """Those of `multiprocessing` that are still running."""
    module = sys.modules.get("multiprocessing")
    return module.active_children() if module else []
