"""Whether a stub's name is an MCP tool's. A server lists its tools only during a turn, after the stub is made."""

import sys
from collections.abc import Callable, Collection, Iterator
from traceback import walk_stack

from sparring.core.call_matching import has_prefix
from sparring.core.errors import did_you_mean
from sparring.core.values import preview
from sparring.tools.agent_modules import source_of, with_imports
from sparring.tools.agent_tools import AgentTools
from sparring.tools.mcp.runs import LISTED, RUNS
from sparring.tools.rules import HOW_TO_WATCH


def unknown_stub(name: str, known: Collection[str]) -> str:
    listed = f" The MCP servers have listed {preview(sorted(LISTED), 300)}." if LISTED else ""
    return f"There is no tool named {name!r} to stub.{did_you_mean(name, {*known, *LISTED}) or listed} {HOW_TO_WATCH}"


def unlisted(stubs: Collection[str], tool_names: Callable[[], Collection[str] | None]) -> Iterator[str]:
    """At the end of a trial, an error for each stub that has turned out to be no tool's."""
    known = tool_names() if stubs else None
    for name in stubs if known is not None else ():
        if name not in (known or ()) and not _is_listed(name):
            yield unknown_stub(name, known or ())


def may_be_listed(name: str, target: object) -> bool:
    """Whether a server may yet list this tool. If not, the stub is refused before any real tool can run.

    The agent must import an MCP client, unless it is handed a session, and have no plain function of this name.
    """
    if _is_listed(name):
        return True
    tools = getattr(target, "tools", None)
    own = tools.modules() if isinstance(tools, AgentTools) else set()
    if any((name, False) in source_of(module).functions and not _imports_mcp(module) for module in own):
        return False
    # An agent that is built in its eval's decorator has no module of its own.
    callers = {frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe())}
    modules = own | with_imports(module for module in callers if module != "__main__")
    return any(run.has_shared_session for run in RUNS) or any(map(_imports_mcp, modules))


def _imports_mcp(module: str) -> bool:
    return any("mcp" in f"{origin} {taken}".lower() for origin, taken in source_of(module).imports)


def _is_listed(name: str) -> bool:
    return any(name == tool or has_prefix(name, tool) for tool in list(LISTED))
