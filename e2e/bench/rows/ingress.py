"""The ingress beside nginx."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import Bench, Measured, Side, at_least, at_most, row
from harness import wait_for
from harness.own_ingress import ENDS_WITH_CALLER, free_port, own_ingress

CONNECTIONS = 32
STREAM_BYTES = 1 << 30
NGINX_CONFIG = """
daemon off;
master_process off;
pid {folder}/pid;
events {{ worker_connections 4096; }}
http {{
    log_format audit escape=json '{{"timestamp":"$time_iso8601","request_id":"$request_id","client":"$remote_addr",'
        '"method":"$request_method","route":"$uri","status":$status,"duration":$request_time}}';
    access_log {folder}/access.log audit buffer=256k flush=100ms;
    keepalive_requests 100000000;
    upstream sandbox {{ server {pod}:8080; keepalive 128; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{port};
        location {prefix}/ {{
            if ($http_authorization != "Bearer {key}") {{ return 401; }}
            proxy_pass https://sandbox/;
            proxy_ssl_protocols TLSv1.3;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Authorization "Bearer {ticket}";
            proxy_set_header X-Request-Id $request_id;
            proxy_buffering {buffering};
            proxy_buffer_size 256k;
            proxy_buffers 4 256k;
        }}
    }}
}}
"""
WRK_SCRIPT = """
local threads = {}
wrong = 0
function setup(thread) table.insert(threads, thread) end
function response(status, headers, body)
    if status ~= 200 or not body:find("pong", 1, true) then wrong = wrong + 1 end
end
function done(summary, latency)
    local errors = summary.errors
    local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
    print(string.format('{"requests": %d, "failed": %d, "p99": %d}', summary.requests, failed, latency:percentile(99)))
end
"""


@dataclass(frozen=True)
class Proxy:
    name: str
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


class Proxies:
    """The ingress and nginx in front of one sandbox, each alone on the same core while the client has the others."""

    def __init__(self, bench: Bench, *, buffering: bool) -> None:
        self.sandbox = bench.namespace.sandbox("behind")
        self.folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))
        first, *others = sorted(os.sched_getaffinity(0))
        on_one_core = ["taskset", "--cpu-list", str(first)]
        self._on_other_cores = ["taskset", "--cpu-list", ",".join(map(str, others or [first]))]
        ingress = bench.cleanup.enter_context(own_ingress(bench.cluster, wrapper=on_one_core))

        port, prefix = free_port(), f"/s/{bench.namespace.name}/{self.sandbox.name}"
        config = NGINX_CONFIG.format(
            folder=self.folder,
            pod=self.sandbox.resource["status"]["podIP"],
            port=port,
            prefix=prefix,
            key=self.sandbox.key,
            ticket=bench.client(self.sandbox).post("/tickets", {"expires_in": 3600})["ticket"],
            buffering="on" if buffering else "off",
        )
        (self.folder / "nginx.conf").write_text(config)
        command = [*ENDS_WITH_CALLER, *on_one_core, "nginx", "-e", "stderr", "-c", str(self.folder / "nginx.conf")]
        nginx = bench.cleanup.enter_context(subprocess.Popen(command))
        bench.cleanup.callback(nginx.terminate)
        self.both = [
            Proxy("Sandyard", ingress.url + prefix, ingress.process.pid),
            Proxy("nginx", f"http://127.0.0.1:{port}{prefix}", nginx.pid),
        ]
        wait_for(lambda: self.client("curl", "--silent", f"{self.both[1].url}/v1/ping", check=False), "nginx")

    def client(self, program: str, *arguments: str, check: bool = True) -> str:
        """Runs wrk or curl with the key, and returns the last line that it prints."""
        command = [*self._on_other_cores, program, "-H", f"Authorization: Bearer {self.sandbox.key}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=check).stdout.strip().rpartition("\n")[2]


@row
def ingress_requests(bench: Bench) -> None:
    proxies = Proxies(bench, buffering=True)
    script = proxies.folder / "check.lua"
    script.write_text(WRK_SCRIPT)
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{1 if bench.quick else 2}s", "-s", str(script)]

    p99s: dict[str, list[float]] = {proxy.name: [] for proxy in proxies.both}

    def side(proxy: Proxy) -> Side:
        def run() -> Measured:
            before = proxy.cpu_seconds()
            load = json.loads(proxies.client("wrk", *options, f"{proxy.url}/v1/ping"))
            p99s[proxy.name].append(load["p99"] / 1e6)
            return Measured(load["requests"] / (proxy.cpu_seconds() - before), load)

        return Side(proxy.name, run, lambda load: load["requests"] > 0 and load["failed"] == 0)

    note = (
        f"wrk sends the load, on {CONNECTIONS} connections. Both proxies check a key, log each request as JSON and "
        "use TLS to the sandbox. Requests are counted for each second of the proxy's own CPU time."
    )
    title, sides = "Ingress: small requests per core", map(side, proxies.both)
    bench.compare(title, *sides, targets=[at_least(1)], rounds=7, warmup=1, unit="requests/s", note=note)
    after_warmup = {name: values[1:] for name, values in p99s.items()}
    bench.record("Ingress: p99 of small requests", after_warmup, targets=[at_most(1)])


@row
def ingress_stream(bench: Bench) -> None:
    proxies = Proxies(bench, buffering=False)
    size = STREAM_BYTES // (16 if bench.quick else 1)
    proxies.sandbox.run(f"truncate --size={size} /tmp/stream")

    def side(proxy: Proxy) -> Side:
        def run() -> Measured:
            options = ["--silent", "--output", os.devnull, "--write-out", "%{json}"]
            done = json.loads(proxies.client("curl", *options, f"{proxy.url}/v1/file/download?path=/tmp/stream"))
            return Measured(size / done["time_total"], (done["http_code"], done["size_download"]))

        return Side(proxy.name, run, lambda reply: reply == (200, size))

    title = f"Ingress: a stream of {size >> 20} MiB"
    bench.compare(title, *map(side, proxies.both), targets=[at_least(1)], rounds=7, warmup=1, unit="B/s")
