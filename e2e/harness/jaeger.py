"""A real Jaeger in the local cluster's network, installed on first use.

conda-forge's Jaeger is older than its OTLP receiver. So OpenTelemetry's own message types decode each export here,
and the spans go on to Jaeger's Zipkin port.
"""

import gzip
import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from harness.cluster import Cluster
from harness.forward import in_network
from harness.own_ingress import ENDS_WITH_CALLER, free_port
from harness.paths import CACHE, ROOT
from harness.waiting import wait_for

KINDS = {trace_pb2.Span.SPAN_KIND_SERVER: "SERVER", trace_pb2.Span.SPAN_KIND_CLIENT: "CLIENT"}
UNUSED_LISTENERS = [
    "admin.http.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
]


@dataclass
class Span:
    service: str
    name: str
    tags: dict[str, Any]
    events: list[str]
    children: list["Span"]

    def outline(self, depth: int = 0) -> list[str]:
        own = f"{'  ' * depth}{self.service.removeprefix('sandyard-')}: {self.name}"
        return [own, *(line for child in self.children for line in child.outline(depth + 1))]


def _as_zipkin(export: ExportTraceServiceRequest) -> Iterator[dict[str, Any]]:
    def texts(attributes: Any) -> dict[str, str]:
        return {pair.key: str(getattr(pair.value, pair.value.WhichOneof("value"))) for pair in attributes}

    for batch in export.resource_spans:
        for span in (span for scope in batch.scope_spans for span in scope.spans):
            failed = span.status.code == trace_pb2.Status.STATUS_CODE_ERROR
            yield {
                "traceId": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "name": span.name,
                "timestamp": span.start_time_unix_nano // 1000,
                "duration": max((span.end_time_unix_nano - span.start_time_unix_nano) // 1000, 1),
                "localEndpoint": {"serviceName": texts(batch.resource.attributes)["service.name"]},
                "tags": texts(span.attributes) | ({"error": "true"} if failed else {}),
                "annotations": [{"timestamp": it.time_unix_nano // 1000, "value": it.name} for it in span.events],
                **({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {}),
                **({"kind": KINDS[span.kind]} if span.kind in KINDS else {}),
            }


class Jaeger:
    def __init__(self, network: str, zipkin_port: int, query_port: int) -> None:
        self._network, self._zipkin_port, self._query_port = network, zipkin_port, query_port
        self.exported = b""
        """Every export so far, as it arrived."""
        self.authorizations: set[str | None] = set()
        self._lock = threading.Lock()

    def _ask(self, method: str, port: int, path: str, **options: Any) -> httpx.Response:
        with in_network(self._network):
            return httpx.request(method, f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=30, **options)

    def is_ready(self) -> bool:
        takes_spans = self._ask("POST", self._zipkin_port, "/api/v2/spans", json=[]).is_success
        return takes_spans and self._ask("GET", self._query_port, "/api/services").is_success

    def receive(self, body: bytes, authorization: str | None) -> None:
        with self._lock:
            self.exported += body
            self.authorizations.add(authorization)
        spans = list(_as_zipkin(ExportTraceServiceRequest.FromString(body)))
        self._ask("POST", self._zipkin_port, "/api/v2/spans", json=spans).raise_for_status()

    @contextmanager
    def receiver(self, network: str, port: int = 0) -> Iterator[str]:
        """An OTLP endpoint on the loopback address of that network namespace."""
        receive = self.receive

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
                body = self.rfile.read(int(self.headers["Content-Length"]))
                is_compressed = self.headers["Content-Encoding"] == "gzip"
                receive(gzip.decompress(body) if is_compressed else body, self.headers["Authorization"])
                self.send_response(200)
                self.end_headers()

        with in_network(network):
            server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            server.server_close()

    def children(self, trace_id: str, parent_id: str) -> list[Span]:
        """The spans that Jaeger holds below that one, in the order of their starts."""
        found = self._ask("GET", self._query_port, f"/api/traces/{trace_id}").json()["data"]
        trace = found[0] if found else {"spans": []}

        def below(parent: str) -> list[Span]:
            return [
                Span(
                    trace["processes"][span["processID"]]["serviceName"],
                    span["operationName"],
                    {tag["key"]: tag["value"] for tag in span["tags"]},
                    [field["value"] for log in span["logs"] for field in log["fields"]],
                    below(span["spanID"]),
                )
                for span in sorted(trace["spans"], key=lambda span: span["startTime"])
                if parent in [reference["spanID"] for reference in span["references"]]
            ]

        return below(parent_id)


def _install() -> Path:
    packages, prefix = (ROOT / "e2e" / "requirements" / "jaeger.conda").read_text().split(), CACHE / "jaeger"
    record = prefix / "installed"
    if not record.exists() or json.loads(record.read_text()) != packages:
        options = ["--yes", "--quiet", f"--prefix={prefix}", "--override-channels", "--channel=conda-forge"]
        subprocess.run(["micromamba", "create", *options, *packages], check=True)
        record.write_text(json.dumps(packages))
    return prefix / "bin" / "jaeger-all-in-one"


@contextmanager
def jaeger_server(cluster: Cluster, folder: Path) -> Iterator[Jaeger]:
    command = [*ENDS_WITH_CALLER, str(_install()), *(f"--{flag}=127.0.0.1:0" for flag in UNUSED_LISTENERS)]
    with ExitStack() as cleanup:
        with in_network(cluster.network), (folder / "log").open("wb") as log:
            zipkin, query, grpc = free_port(), free_port(), free_port()
            command += [f"--collector.grpc-server.host-port=127.0.0.1:{grpc}"]
            command += [f"--collector.zipkin.host-port=127.0.0.1:{zipkin}"]
            command += [f"--query.http-server.host-port=127.0.0.1:{query}"]
            # Otherwise it traces its own queries.
            environment = {"PATH": os.environ["PATH"], "JAEGER_DISABLED": "true"}
            process = cleanup.enter_context(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            cleanup.callback(process.kill)
        jaeger = Jaeger(cluster.network, zipkin, query)

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"Jaeger exited: {(folder / 'log').read_text()}")
            return jaeger.is_ready()

        wait_for(is_ready, "Jaeger", 120)
        yield jaeger
