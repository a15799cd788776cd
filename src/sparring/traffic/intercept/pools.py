"""Keeps each `multiprocessing` process, and each job of a pool, with the eval that asked for it.

A pool may be older than the eval and serve many, so its jobs carry their eval with them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from sparring.runtime.context import CURRENT, TrialContext, acting_as, call_in
from sparring.runtime.patching import Patches
from sparring.runtime.propagation import in_this_trial
from sparring.traffic.children import parent
from sparring.traffic.children.launching import current_link, follow

_MAKERS: WeakKeyDictionary[Any, TrialContext | None] = WeakKeyDictionary()
_HOOKS = ExitStack()
"""A spawned child's, which stay until it exits."""


def install(module: Any, patches: Patches) -> None:
    if module.__name__ == "multiprocessing.process":
        patches.wrap(module.BaseProcess, "start", _start)
    elif module.__name__ == "multiprocessing.pool":
        patches.wrap(module.ThreadPool, "__init__", partial(call_in, None))  # its threads will serve other trials too
        for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
            patches.wrap(module.Pool, name, partial(_hand_to_pool, module.ThreadPool))
    else:
        patches.wrap(module.ProcessPoolExecutor, "__init__", _note_maker)
        patches.wrap(module.ProcessPoolExecutor, "submit", _submit)


def _start(start: Callable[..., None], process: Any) -> None:
    _note_other_process(getattr(process, "_target", None) or type(process))
    if link := current_link():
        process.run = partial(_run_process, link, process)
    try:
        start(process)
    finally:
        vars(process).pop("run", None)


def _hand_to_pool(threads: type, hand: Callable[..., Any], pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    return hand(pool, in_this_trial(func) if isinstance(pool, threads) else _job(func), *args, **kwargs)


def _note_maker(make: Callable[..., None], pool: Any, /, *args: Any, **kwargs: Any) -> None:
    _MAKERS[pool] = CURRENT.get()
    make(pool, *args, **kwargs)


def _submit(submit: Callable[..., Any], pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A worker that the pool starts now belongs to whoever made the pool."""
    return call_in(_MAKERS.get(pool), submit, pool, _job(function), *args, **kwargs)


def _job(function: Callable[..., Any]) -> Callable[..., Any]:
    """With no link too, as the worker may have been started by an eval that is guarded."""
    _note_other_process(function)
    return partial(_run_job, current_link(), function)


def _note_other_process(job: object) -> None:
    """Tells the session of work that leaves this process. What a tool sends there is only a part of its own call."""
    if (context := CURRENT.get()) and (log := context.log) and log.on_other_process and not context.tool:
        log.on_other_process(log, job)


def _run_process(link: parent.Link, process: Any) -> None:
    """Runs in the child. The link lasts until it exits, for the threads that it leaves behind."""
    follow(link)
    _run_job(link, type(process).run, process)


def _run_job(link: parent.Link | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before = parent.LINK
    follow(link)
    try:
        if link:
            _hook_this_process()
            return call_in(None, function, *args, **kwargs)
        with acting_as("internal"):  # a fork's copy of the run must decide nothing
            return function(*args, **kwargs)
    finally:
        follow(before)


@cache
def _hook_this_process() -> None:
    from sparring.traffic.intercept import intercepting

    _HOOKS.enter_context(intercepting())
