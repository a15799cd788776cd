"""The target for a `Command`: a process for each turn, whose model calls go through the proxy."""

import asyncio
import errno
import os
import re
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sparring.core.capabilities import Capability
from sparring.core.errors import UsageError
from sparring.core.finish_reasons import finish_reason
from sparring.core.json_text import as_data, ending_data
from sparring.core.log import SessionLog
from sparring.core.stubs import Stub
from sparring.core.values import as_text
from sparring.runtime.context import CURRENT
from sparring.runtime.threads import in_thread
from sparring.targets.command.process import LINGER_SECONDS, Process, running
from sparring.targets.command.spec import INPUT, Command
from sparring.targets.command.workspace import Workspace, checked_source
from sparring.targets.function.limits import MAX_REPLY_MB, check_size
from sparring.targets.protocol import AgentSession, CancellableSession, Settled, Target, TurnFailed, TurnRequest
from sparring.targets.reported_errors import (
    is_a_failed_event,
    raise_failed_outcome,
    raise_if_cut,
    raise_reported_error,
    reported,
)
from sparring.traffic.children.launching import child_environment

_INTERPRETER = re.compile(r"python[\d.]*|uv|node|tsx|deno|bun|ruby|perl|php|java|(ba|z)?sh")
_SCRIPT_SUFFIX = re.compile(r"\.(py|[cm]?[jt]s|rb|pl|php|jar|sh)")
# Git sets these for a hook that runs the evals, and they would lead the agent's git to the project's repository.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_ERROR_LINES = 30


class CommandTarget(Target):
    kind = "command"
    capabilities: frozenset[Capability] = frozenset({"cancel"})
    max_reply_mb = MAX_REPLY_MB

    def __init__(self, command: Command) -> None:
        self.command = command
        self.folder = Path.cwd()
        """Where the command's relative paths start."""
        self.args, self.source = command.args, command.workspace
        self._removals: set[asyncio.Future[None]] = set()

    def identity(self) -> str:
        return repr(self.command)

    async def start(self) -> None:
        if os.name != "posix":
            raise UsageError("A command needs Linux or macOS. Run it from a Python function, and make that the target.")
        self.source = self.command.workspace and checked_source(self.folder / self.command.workspace)
        self.args = _located(self.command.args, self.folder, self.source or self.folder)

    def open(self, log: SessionLog, stubs: Mapping[str, Stub]) -> AgentSession:
        workspace = Workspace(self.source) if self.source else None
        if workspace and (context := CURRENT.get()):
            context.trial.afterwards += (partial(self._remove, workspace),)
        return CommandSession(self, log, workspace)

    def _remove(self, workspace: Workspace) -> None:
        self._removals.add(removal := in_thread(workspace.remove))
        removal.add_done_callback(self._removals.discard)

    async def stop(self) -> None:
        await asyncio.gather(*self._removals)


def _located(args: list[str], project: Path, start: Path) -> list[str]:
    """The arguments, with the whole path of a program or script that is in the project and not in the workspace."""

    def located(word: str) -> str:
        return str(project / word) if not (start / word).exists() and (project / word).is_file() else word

    program = located(args[0]) if os.sep in args[0] else args[0]
    if not shutil.which(str(start / program) if os.sep in program else program):
        where = f"executable file in {project}" if os.sep in program else "program on the PATH"
        raise UsageError(f"The command's {args[0]!r} is no {where}. A script needs its interpreter: python cli.py.")
    found, interpreted = [program, *args[1:]], False
    for index, word in enumerate(args):
        if interpreted and _SCRIPT_SUFFIX.fullmatch(Path(word).suffix):
            found[index] = located(word)
            break
        interpreted = interpreted or bool(_INTERPRETER.fullmatch(Path(word).name))
    return found


class CommandSession(CancellableSession):
    def __init__(self, target: CommandTarget, log: SessionLog, workspace: Workspace | None) -> None:
        super().__init__(log)
        self._target, self._workspace = target, workspace

    def workspace(self) -> Path | None:
        return self._workspace.path() if self._workspace else None

    async def play(self, request: TurnRequest) -> Settled:
        target, message = self._target, as_text(request.input)
        folder = await in_thread(self._workspace.path) if self._workspace else target.folder
        left_out = _GIT_LOCATIONS if self._workspace else ()
        given = {name: value for name, value in os.environ.items() if name not in left_out} | {"PWD": str(folder)}
        environment = child_environment(CURRENT.get(), given)
        args = [word.replace(INPUT, message) for word in target.args]
        stdin = b"" if any(INPUT in word for word in target.args) else message.encode("utf-8", "replace")
        try:
            async with running(args, stdin, folder, environment, target.max_reply_mb * 2**20) as process:
                if (code := await process.wait()) is not None and not await process.all_ended(LINGER_SECONDS):
                    self._note_leftovers()
        except (OSError, ValueError) as error:
            about_input = isinstance(error, ValueError) or error.errno == errno.E2BIG
            advice = f" Leave out {INPUT}, and read the message from standard input." if about_input else ""
            raise UsageError(f"The command can't be started: {error}.{advice}") from None
        check_size(len(process.output), target.max_reply_mb)
        return self._settled(process, code or 0)

    def _note_leftovers(self) -> None:
        why = f"A process that the command started was still running {LINGER_SECONDS:g} s after it had exited."
        remedy = "Have the command stop it, or wait for it."
        self.log.hidden("tools", "usage", "model_calls", why=why, remedy=remedy)

    def _settled(self, process: Process, code: int) -> Settled:
        reply = process.output.decode("utf-8-sig", "replace").rstrip("\r\n")
        if reply.strip():
            self.log.message(reply)
        if code > 0:
            raise TurnFailed(f"exit_{code}", f"The command exited with code {code}. {_last_words(process)}")
        if code < 0:
            raise TurnFailed(f"signal_{-code}", f"The command was killed by signal {-code}. {_last_words(process)}")
        if reply.strip() in ("", "null"):  # as `jq` prints for a path that matches nothing
            raise TurnFailed("no_message", f"The command printed no reply on standard output. {_last_words(process)}")
        if (data := as_data(reply)) is reply:
            _raise_failure(
                ending_data(reply), " If that is a part of its answer, have it print the JSON in a code fence."
            )
            return Settled()
        match data:
            case [*_, {"type": "result"} as last]:  # a run's events, as one list
                _raise_failure(last)
        _raise_failure(data)
        return Settled(data)


def _raise_failure(data: Any, advice: str = "") -> None:
    try:
        raise_reported_error(data)
        raise_failed_outcome(data)
    except TurnFailed:
        raise reported(data, advice) from None  # without the advice that is meant for a server
    if isinstance(data, dict) and is_a_failed_event(data):
        raise reported(data, advice)
    raise_if_cut(finish_reason(data))


def _last_words(process: Process) -> str:
    lines = process.errors.decode("utf-8", "replace").rstrip().splitlines()[-_ERROR_LINES:]
    return "Its standard error ends:" + "".join(f"\n  {line}" for line in lines) if lines else "It gave no reason."
