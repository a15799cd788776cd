import pytest

from sparring.targets import http_client
from tests.remote.harness import Server


@pytest.fixture
def serve():
    """Starts a loopback server with a handler."""
    servers = []

    def start(handler, port=0):
        servers.append(Server(handler, port))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(http_client, "_FIRST_BACKOFF", 0.001)
