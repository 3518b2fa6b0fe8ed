"""Carries TCP connections from a loopback port into another network namespace.

As a program: forward.py NAMESPACE_FILE PORT...
"""

import contextlib
import os
import resource
import socket
import sys
import threading
from collections.abc import Iterator

CHUNK = 1 << 18


@contextlib.contextmanager
def in_network(namespace_file: str) -> Iterator[None]:
    """Sockets, threads and processes that this thread makes in the block belong to that network namespace."""
    with open("/proc/thread-self/ns/net") as own, open(namespace_file) as other:
        os.setns(other.fileno(), os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(own.fileno(), os.CLONE_NEWNET)


class Forwarder:
    """Listens in the caller's network namespace and dials in the one that `namespace_file` names."""

    def __init__(self, namespace_file: str, target: tuple[str, int], port: int = 0) -> None:
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._namespace = os.open(namespace_file, os.O_RDONLY)
        self._target = target
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        # This moves only the calling thread, and those that it starts.
        os.setns(self._namespace, os.CLONE_NEWNET)
        os.close(self._namespace)
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self._target, timeout=10) as server:
            server.settimeout(None)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upstream = threading.Thread(target=_copy, args=(client, server), daemon=True)
            upstream.start()
            _copy(server, client)
            upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(CHUNK):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for number in map(int, sys.argv[2:]):
        Forwarder(sys.argv[1], ("127.0.0.1", number), number)
    threading.Event().wait()
