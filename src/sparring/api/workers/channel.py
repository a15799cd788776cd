"""A stream of bytes to and from one worker process."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Empty once the worker has ended or is lost."""

    def close(self) -> None:
        """Asks the worker to end, after what has been sent."""

    async def kill(self) -> None: ...


class Process:
    """A worker on this machine."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._orders, self._reports = process, process.stdin, process.stdout

    @classmethod
    async def start(cls, folder: Path, environment: Mapping[str, str]) -> "Process":
        command, pipe = (sys.executable, "-P", "-m", "sparring.api.workers.worker"), asyncio.subprocess.PIPE
        # In a session of its own, it is Ctrl-C's only through the pool.
        return cls(
            await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, cwd=folder, env=environment, start_new_session=True
            )
        )

    def send(self, data: bytes) -> None:
        if not self._orders.is_closing():
            self._orders.write(data)

    async def receive(self) -> bytes:
        return await self._reports.read(1 << 22)

    def close(self) -> None:
        self._orders.close()

    async def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._orders.close()
        with suppress(TimeoutError):  # a process that it forked may keep the pipe open
            await asyncio.wait_for(self._process.wait(), 2)
