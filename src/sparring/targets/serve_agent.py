"""An agent that Sparring serves: keeps its server alive, and its model calls attributed to their turns."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from yarl import URL

from sparring.core.errors import UsageError
from sparring.core.log import SessionLog
from sparring.targets.http_client import is_loopback
from sparring.targets.protocol import AgentSession, Settled, TurnFailed, TurnRequest
from sparring.targets.remote import Http, public_url
from sparring.targets.serve import Server, free_port, listening

_LIKE_A_CRASH = ("connection_lost", "stream_cut", "unreachable")
_PROBING = ContextVar("sparring_probing", default=False)
"""True inside a launch, whose own requests must not wait for it."""


class ServedAgent:
    def __init__(self, spec: Http, base: URL, ready: Callable[[], Awaitable[bool]]) -> None:
        if not is_loopback(base.host or "") or base.explicit_port is None:
            raise UsageError(
                f"--serve starts the agent on this machine, and the target is {public_url(spec.url)}. "
                "Write it as http://127.0.0.1:{port}/ and the agent's path."
            )
        self.baggage: dict[SessionLog, str] = {}
        """The member that attributes model calls to each running turn."""
        self.server: Server | None = None
        self._spec = spec
        self._host, self._port = base.host or "", base.explicit_port
        self._ready = ready
        self._environment: dict[str, str] = {}
        self._launch: asyncio.Task[str | None] | None = None

    def choose_port(self) -> int:
        if ":{port}" in self._spec.url:
            self._port = free_port()
        return self._port

    async def start(self) -> None:
        self._launch = asyncio.create_task(self._replace_server())
        if problem := await self._launch:
            raise UsageError(problem)

    async def stop(self) -> None:
        if self._launch:
            self._launch.cancel()
        if self.server:
            await self.server.stop()

    async def revive(self) -> None:
        """Starts the server again if it has died, so that one crash doesn't fail every later eval."""
        assert self._launch and self.server
        if self._launch.done() and not self._launch.result() and self.server.dead:
            self._launch = asyncio.create_task(self._replace_server())
        if not _PROBING.get() and (problem := await asyncio.shield(self._launch)):
            raise TurnFailed("server_died", f"The agent's server died, and couldn't be started again. {problem}")

    async def _replace_server(self) -> str | None:
        """Returns why the new server can't be used."""
        if self.server:
            await self.server.stop()
        if await listening(self._host, self._port):
            return (
                f"Something already listens on {self._host}:{self._port}, and would be tested in place of the --serve "
                "command. Stop it, or write {port} in the target's URL."
            )
        self.server = Server(self._spec.serve or "", self._host, self._port, self._environment)
        _PROBING.set(True)
        return await self.server.why_not_ready(self._is_ready, self._spec.serve_timeout)

    async def _is_ready(self) -> bool:
        try:
            return await self._ready()
        except TurnFailed:
            return False

    def one_at_a_time(self) -> bool:
        return False

    def watch(self, session: AgentSession, log: SessionLog) -> AgentSession:
        return _WatchedSession(self, session, log)


class _WatchedSession(AgentSession):
    def __init__(self, agent: ServedAgent, session: AgentSession, log: SessionLog) -> None:
        self._agent, self._session, self._log = agent, session, log

    async def run(self, request: TurnRequest) -> Settled:
        try:
            return await self._session.run(request)
        except TurnFailed as failure:
            server = self._agent.server
            if server and failure.code in _LIKE_A_CRASH and (obituary := await server.obituary(0.5)):
                raise TurnFailed("server_died", f"{failure}\n{obituary}") from None
            raise

    async def cancel(self) -> None:
        await self._session.cancel()

    async def close(self) -> None:
        await self._session.close()

    def state(self) -> dict[str, Any]:
        return self._session.state()
