"""A real S3 server in the local cluster's network, behind a proxy that can hold requests back or drop them."""

import contextlib
import os
import re
import socket
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

import httpx

from harness.cluster import Cluster
from harness.forward import CHUNK, in_network
from harness.own_ingress import ENDS_WITH_CALLER, free_port
from harness.waiting import wait_for

BUCKET = "files"
USER, PASSWORD = "sandyard", "not-a-secret"


class S3Server:
    def __init__(self, listener: socket.socket, server_port: int, data: Path) -> None:
        self._listener, self._server_port, self._data = listener, server_port, data
        self._slow: re.Pattern[bytes] | None = None
        self._released = threading.Event()
        self._is_down = False
        self.held = 0
        """How many requests the current `holding` block has caught."""
        host, port = listener.getsockname()
        self.settings = {"AWS_ENDPOINT": f"http://{host}:{port}", "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
        self.credentials = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
        threading.Thread(target=self._accept, daemon=True).start()

    def keys(self, prefix: str) -> list[str]:
        """The keys below a prefix, read from the server's own folder."""
        folder = self._data / BUCKET
        return sorted(
            str(Path(at).relative_to(folder)) for at, _, files in os.walk(folder / prefix) if "xl.meta" in files
        )

    @contextlib.contextmanager
    def holding(self, method: str, path: str) -> Iterator[None]:
        """Requests with that method, and with `path` in theirs, wait until the block ends."""
        self.held, self._released = 0, threading.Event()
        self._slow = re.compile(rf"{method} \S*{re.escape(path)}".encode())
        try:
            yield
        finally:
            self._slow = None
            self._released.set()

    @contextlib.contextmanager
    def down(self) -> Iterator[None]:
        self._is_down = True
        try:
            yield
        finally:
            self._is_down = False

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_answer, args=(server, client), daemon=True).start()
            try:
                while (piece := client.recv(CHUNK)) and not self._is_down:
                    if (slow := self._slow) and slow.match(piece):
                        self.held += 1
                        self._released.wait()
                    server.sendall(piece)
            finally:
                server.shutdown(socket.SHUT_RDWR)


def _answer(server: socket.socket, client: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while piece := server.recv(CHUNK):
            client.sendall(piece)
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def s3_server(cluster: Cluster, folder: Path) -> Iterator[S3Server]:
    """MinIO with one empty bucket, which pods and the programs of `in_network` can reach."""
    data = folder / "data"
    (data / BUCKET).mkdir(parents=True)
    node = cluster.get("Node", "sandyard")["status"]["addresses"][0]["address"]
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    # Without MINIO_CI_CD it refuses a folder on the root disk, and sets much memory aside.
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "MINIO_CI_CD": "1", **settings}
    with contextlib.ExitStack() as cleanup:
        with in_network(cluster.network), (folder / "log").open("wb") as log:
            port = free_port()
            command = [*ENDS_WITH_CALLER, "minio", "server", "--quiet", f"--address=127.0.0.1:{port}", str(data)]
            process = cleanup.enter_context(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            cleanup.callback(process.kill)
            listener = cleanup.enter_context(socket.create_server((node, 0)))
            cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
            server = S3Server(listener, port, data)

            def is_ready() -> bool:
                if process.poll() is not None:
                    raise RuntimeError(f"minio exited: {(folder / 'log').read_text()}")
                return httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success

            wait_for(is_ready, "the S3 server", 120)
        yield server
