"""Which marked and listed tools are one agent's."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from sparring.core.log import SessionLog
from sparring.runtime.context import CURRENT
from sparring.tools.agent_modules import defining_modules, is_users, source_of, variables, with_imports
from sparring.tools.marked import MARKS, Mark, Watched
from sparring.tools.rules import rules_of


class AgentTools(Collection[str]):
    """The names that one agent's evals may stub: those listed, and those that its modules have only marked.

    Where another agent of the run has the marking module too, the mark may be that one's alone. Then it counts as
    watched only in a session in which it has run.
    """

    others: Sequence["AgentTools"] = ()
    """Those of the run's other agents."""

    def __init__(self, agent: object, parts: Sequence[tuple[str | None, object]] = ()) -> None:
        """`parts` are the agent's functions and classes, each with its name as a tool if it is one."""
        self._agent, self._parts = agent, parts
        self._state: object = None
        self._listed = self._own = self._shared = frozenset[str]()

    def watch(self, log: SessionLog) -> None:
        """Tells a new session's log what it will be shown."""
        log.facts.watched = Watched(self, lambda: self._refresh() & self._shared) if self.others else self
        log.facts.tool_functions = self._functions
        if MARKS:
            log.vouched, log.on_other_process = self._refresh() & self._listed, _note_other_process
        if (context := CURRENT.get()) and rules_of(context.trial).listed is not None:
            log.facts.all_watched = True

    @cached_property
    def _defining_modules(self) -> set[str]:
        return defining_modules(self._agent, (part for _, part in self._parts))

    def _functions(self) -> list[tuple[str, Callable[..., Any]]]:
        return [*self._named_functions, *((mark.name, mark.function) for mark in list(MARKS.values()))]

    @cached_property
    def _named_functions(self) -> list[tuple[str, Callable[..., Any]]]:
        """As the framework has them, or as a top-level dict of the agent's does."""
        entries = (*self._parts, *(entry for table in _tables(self.modules()) for entry in list(table.items())))
        return [(name, function) for name, function in entries if isinstance(name, str) and inspect.isroutine(function)]

    def modules(self) -> set[str]:
        """A package that marks a tool is the user's, even if it is installed like a library."""
        own = [mark.marked_in for mark in list(MARKS.values())]
        if inspect.isroutine(self._agent):
            own.append(getattr(self._agent, "__module__", None) or "")
        return with_imports(self._defining_modules, {module.partition(".")[0] for module in own})

    def _refresh(self) -> frozenset[str]:
        # A turn may import or define more.
        state = (len(MARKS), next(reversed(MARKS)), len(sys.modules), self.others) if MARKS else None
        if self._state != state:
            modules, marks = self.modules(), list(MARKS.values())
            listed = frozenset(mark.name for mark in marks if mark.listed)
            marks = [mark for mark in marks if mark.marked_in in modules and mark.name not in listed]
            marks = [mark for mark in marks if mark.defined_in in modules or not is_users(mark.defined_in)]
            marks = [mark for mark in marks if not _also_unmarked(mark, marks, modules)]
            theirs = {module for other in self.others for module in other.modules()} if marks else set()
            self._shared = frozenset(mark.name for mark in marks if mark.marked_in in theirs)
            self._listed, self._own = listed, frozenset(mark.name for mark in marks) - self._shared
            self._state = state
        return self._listed | self._own | self._shared

    def __contains__(self, name: object) -> bool:
        return name in self._refresh()

    def __iter__(self) -> Iterator[str]:
        return iter(self._refresh())

    def __len__(self) -> int:
        return len(self._refresh())


def _note_other_process(log: SessionLog, job: object) -> None:
    """Makes the session's tools unknown if the job's module has a watched one, or imports it."""
    log.vouched = ()
    parts = [job, *filter(callable, job.args if isinstance(job, partial) else ())]  # as a pool's `map` wraps it
    reached = with_imports(getattr(getattr(part, "func", part), "__module__", None) or "" for part in parts)
    if names := sorted(mark.name for mark in list(MARKS.values()) if mark.defined_in in reached):
        log.facts.watched, log.facts.all_watched = (), False
        why = f"The agent started work in another process, where {names[0]} could run unseen."
        log.hidden(
            "tools", "outcomes", why=why, remedy="Use threads, or move that work to a module that imports no tool."
        )


def _also_unmarked(mark: Mark, marks: list[Mark], modules: set[str]) -> bool:
    """Whether these modules have the tool in another form: as a function, a method, or an entry of a top-level dict.

    What the marking module imports is left out, since a tool often calls a function of the same name to do its work.
    """
    if variables(mark.marked_in).get(mark.function.__name__) is mark.function:
        return True
    namesakes = _namesakes(mark, mark.marked_in)
    if namesakes and not (all(namesakes) and mark.function.__name__ == mark.name):
        return True
    same = [one for one in marks if one.name == mark.name]
    marking = {module for one in same for module in (one.marked_in, one.defined_in)}
    others = modules - marking - with_imports(marking)
    entries = [table[mark.name] for table in _tables(others | marking) if inspect.isroutine(table.get(mark.name))]
    if any(inspect.unwrap(entry) not in [inspect.unwrap(one.function) for one in same] for entry in entries):
        return True
    return any(_namesakes(mark, module) for module in others)


def _tables(modules: Iterable[str]) -> list[dict[Any, Any]]:
    return [value for module in modules for value in variables(module).values() if type(value) is dict]


def _namesakes(mark: Mark, module: str) -> list[bool]:
    """Whether each function or method with the tool's name has a decorator."""
    return [decorated for name, decorated in source_of(module).functions if name == mark.name]
