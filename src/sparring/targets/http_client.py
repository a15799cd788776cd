"""Sends requests to a remote agent. A turn has side effects, so only what was surely not accepted is sent again."""

import asyncio
import ipaddress
from collections.abc import Awaitable, Callable
from email.utils import mktime_tz, parsedate_tz
from random import SystemRandom
from time import monotonic, time
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from sparring.core.ambient import PLACE, acting_as
from sparring.core.errors import describe
from sparring.targets.http_reply import Reply, broken_off
from sparring.targets.protocol import TurnFailed
from sparring.targets.remote import Http

CONNECT_ATTEMPTS = 5
THROTTLED_ATTEMPTS = 8
_CONNECT_SECONDS = 10
_FIRST_BACKOFF = 0.2
# Below every common server's own limit: a request sent as the server closes an idle connection can't be retried.
_KEEP_ALIVE_SECONDS = 1.0

Signer = Callable[[str, URL, CIMultiDict[str], bytes | None], Awaitable[None]]
"""Adds a signature to the headers, given the method, the URL, the headers and the body."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        if self.status >= 500 and protocol is not None:
            # After an unhandled error uvicorn hangs up unannounced, which would fail the next turn on this connection.
            if self.content.is_eof():
                protocol.close()
            else:
                protocol.force_close()
        return self


class Client:
    """A pool of connections to one agent. It keeps no cookies, which would join one session to another."""

    def __init__(self, spec: Http, base: URL, signer: Signer | None = None) -> None:
        self._spec = spec
        self._signer = signer
        self._down = False
        # Looked up once: aiohttp's `trust_env` does it on a thread for every request, and reads .netrc too.
        host = base.host or ""
        self._proxy = None if is_loopback(host) or proxy_bypass(host) else getproxies().get(base.scheme)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=spec.read_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=_Response,
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes | None) -> Reply:
        """Returns once the reply's headers are in, whatever its status. It follows no redirect."""
        refused = throttled = 0
        with acting_as("target"):
            while True:
                if self._signer:
                    await self._signer(method, url, headers, body)
                try:
                    response = await self._session.request(
                        method, url, data=body, headers=headers, allow_redirects=False, proxy=self._proxy
                    )
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                    refused += 1
                    await self._wait_to_reconnect(url, error, refused)
                    continue
                except aiohttp.ClientError as error:
                    raise broken_off(error, self._spec, "before it replied") from None
                self._down = False
                if response.status == 429 and (throttled := throttled + 1) < THROTTLED_ATTEMPTS:
                    seconds = max(retry_after(response.headers.get("Retry-After", "")), _backoff(throttled))
                    if _there_is_time(seconds):
                        response.release()
                        await asyncio.sleep(seconds)
                        continue
                return Reply(response, self._spec)

    async def _wait_to_reconnect(self, url: URL, error: aiohttp.ClientError, attempts: int) -> None:
        """Once one request has given up, the rest try only once, so that a long run against nothing ends soon."""
        cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else None
        seconds = _backoff(attempts)
        if isinstance(cause, ConnectionError):
            if attempts < CONNECT_ATTEMPTS and not self._down and _there_is_time(seconds):
                return await asyncio.sleep(seconds)
            self._down = True
        why = describe(cause) if cause else f"no answer in {_CONNECT_SECONDS} s"
        raise TurnFailed("unreachable", f"Couldn't connect to {url.origin()} ({why}). Is the agent running?") from None


def _backoff(attempts: int) -> float:
    return _FIRST_BACKOFF * 2.0 ** (attempts - 1) * SystemRandom().uniform(0.75, 1.25)


def _there_is_time(seconds: float) -> bool:
    place = PLACE.get()
    return place is None or monotonic() + seconds < place.trial.deadline


def retry_after(value: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date; 0 if it is neither."""
    try:
        return max(0.0, float(value))
    except ValueError:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time()) if date else 0.0
