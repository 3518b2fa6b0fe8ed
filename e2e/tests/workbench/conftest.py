import contextlib
import socket
import threading

import httpx
import pytest
from playwright.sync_api import expect

from harness.firefox import firefox  # noqa: F401 (a fixture)


@pytest.fixture(autouse=True)
def slow_machine():
    expect.set_options(timeout=90_000)
    yield
    expect.set_options(timeout=None)


class Network:
    """The way from a browser to a sandbox, which a test can break."""

    def __init__(self, sandbox):
        self._target = ("127.0.0.1", httpx.URL(sandbox.url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends = []
        self.url, self.host_url = (
            str(httpx.URL(url).copy_with(port=self._listener.getsockname()[1])).rstrip("/")
            for url in (sandbox.url, sandbox.host_url)
        )
        self.is_down = False
        self.refused = 0
        self.loses = set()
        """The directions, "up" and "down", in which bytes vanish while the connections stay open."""
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_down = True
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def restore(self):
        self.loses, self.is_down = set(), False

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in [self._listener, *self._ends]:
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_down:
                    self.refused += 1
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self._ends += [client, server]
                for way in [(client, server, "up"), (server, client, "down")]:
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if direction not in self.loses:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def network(sandbox):
    with contextlib.closing(Network(sandbox)) as network:
        yield network


@pytest.fixture
def ticket(sandbox):
    return sandbox.http.post("/tickets", json={"expires_in": 3600}).json()["ticket"]


@pytest.fixture
def folder(sandbox):
    return sandbox.bash("mktemp -d")


@pytest.fixture
def app_port(sandbox, folder):
    """A web server whose page says "My app"."""
    sandbox.write(f"{folder}/index.html", "<h1>My app</h1>")
    pid = sandbox.start(f"cd {folder}; exec python3 -m http.server 4567")
    yield 4567
    sandbox.run(f"kill {pid}; tail --pid={pid} --sleep-interval=0.05 -f /dev/null")
