"""An HTTP client thin enough to time a reply that takes a fraction of a millisecond."""

import http.client
import json
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any
from urllib.parse import urlsplit

from httptools import HttpResponseParser

from harness import in_network
from harness.sandbox import CALL_TIMEOUT

READ_BYTES = 64 << 10


class _Reply:
    """What the parser fills in."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.is_complete = False

    def on_message_complete(self) -> None:
        self.is_complete = True


class Client(http.client.HTTPConnection):
    """One kept-alive connection with TCP_NODELAY, made in the network namespace that `network` names, if any."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None, network: str | None = None) -> None:
        address = urlsplit(url)
        super().__init__(address.netloc, timeout=CALL_TIMEOUT)
        self._prefix = address.path
        fields = {"Host": address.netloc, "Content-Type": "application/json", **(headers or {})}
        self._fields = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._network = network

    def connect(self) -> None:
        with in_network(self._network) if self._network else nullcontext():
            super().connect()

    def call(self, method: str, path: str, body: bytes = b"") -> bytes:
        """On the bare socket: `request` and `getresponse` alone take longer than some of the targets allow."""
        if self.sock is None:
            self.connect()
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._fields}Content-Length: {len(body)}\r\n\r\n"
        self.sock.sendall(head.encode() + body)
        reply = _Reply()
        parser = HttpResponseParser(reply)
        while not reply.is_complete:
            received = self.sock.recv(READ_BYTES)
            assert received, f"{method} {path}: the server closed the connection"
            parser.feed_data(received)
        content, status = b"".join(reply.pieces), parser.get_status_code()
        assert status < 300, f"{method} {path}: {status} {content[:500]!r}"
        return content

    def get(self, path: str) -> Any:
        return json.loads(self.call("GET", path))

    def post(self, path: str, body: object) -> Any:
        return json.loads(self.call("POST", path, json.dumps(body).encode()))
