"""A sandbox's requests through the egress gateway, beside the same made directly and through nginx's stream proxy."""

import json
import socket
import subprocess

from bench import Bench, Measured, Side, at_least, at_most_more, row
from harness import Sandbox, in_network, wait_for
from harness.egress import Internet, small_internet
from harness.own_ingress import ENDS_WITH_CALLER

ORIGIN_PORT, PROXY_PORT = 6443, 6444
STREAM_BYTES = 1 << 30
ORIGIN = """
http {{
    access_log off;
    keepalive_requests 100000000;
    server {{
        listen {origin} ssl;
        ssl_certificate tls.crt;
        ssl_certificate_key tls.key;
        ssl_protocols TLSv1.3;
        root www;
        location /public {{ return 200 ok; }}
        location /private {{ if ($http_authorization != "Bearer {token}") {{ return 401; }} return 200 ok; }}
    }}
}}
"""
PROXY = "stream {{ server {{ listen {proxy}; proxy_pass {address}:{origin}; proxy_buffer_size 256k; }} }}"
CLIENT = """
import json, socket, ssl, sys, time
host, address, request, is_kept = json.loads(sys.argv[1])
context, address = ssl.create_default_context(), socket.gethostbyname(address)
def connect():
    link = socket.create_connection((address, {origin}))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(link, server_hostname=host)
kept, seconds, right = connect(), [], 0
for _ in range(110):
    start = time.perf_counter()
    link = kept if is_kept else connect()
    link.sendall(request.encode())
    answer = link.recv(9999)
    seconds.append(time.perf_counter() - start)
    right += answer.startswith(b"HTTP/1.1 200") and answer.endswith(b"ok")
    if not is_kept: link.close()
print(json.dumps([seconds[10:], right == len(seconds)]))
"""


def start_nginx(bench: Bench, internet: Internet, name: str, port: int, config: str, modules: str = "") -> None:
    settings = {"origin": ORIGIN_PORT, "proxy": PROXY_PORT, "token": internet.token, "address": internet.public}
    head = f"{modules} daemon off; master_process off; pid {name}.pid; events {{}}\n"
    file = internet.folder / f"{name}.conf"
    file.write_text(head + config.format(**settings))
    with in_network(internet.network):
        command = [*ENDS_WITH_CALLER, "nginx", "-e", "stderr", "-p", str(internet.folder), "-c", str(file)]
        bench.cleanup.callback(bench.cleanup.enter_context(subprocess.Popen(command)).terminate)
        wait_for(lambda: socket.create_connection((internet.public, port)), "nginx").close()


def prepare(bench: Bench) -> tuple[Internet, Sandbox]:
    """The sandbox may reach one nginx both by name and by address."""
    internet = bench.cleanup.enter_context(small_internet(bench.cluster))
    start_nginx(bench, internet, "origin", ORIGIN_PORT, ORIGIN)
    bench.namespace.create("Secret", "token", stringData={"value": internet.token})
    allow = [
        {"cidr": internet.public, "ports": [ORIGIN_PORT, PROXY_PORT]},
        {"host": internet("mirror"), "ports": [ORIGIN_PORT]},
        {"host": internet("api"), "ports": [ORIGIN_PORT], "headers": [internet.header()]},
    ]
    image = bench.cluster.image("sandbox-slim")
    return internet, bench.sandbox(image=image, network={"egress": "None", "allow": allow})


@row
def egress_requests(bench: Bench) -> None:
    internet, sandbox = prepare(bench)
    sandbox.write("/tmp/client.py", CLIENT.format(origin=ORIGIN_PORT))

    def side(name: str, host: str, path: str, *, is_kept: bool) -> Side:
        is_direct = name == "direct"
        own = f"Authorization: Bearer {internet.token}\r\n" if is_direct and is_kept else ""
        request = f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{own}\r\n"
        arguments = json.dumps([host, internet.public if is_direct else host, request, is_kept])
        return Side(name, lambda: Measured(*json.loads(sandbox.bash(f"python /tmp/client.py '{arguments}'"))), bool)

    sides = [side(name, internet("mirror"), "/public", is_kept=False) for name in ("Sandyard", "direct")]
    note = "TCP, TLS and one request, from Python in the sandbox. Neither side counts the lookup of the name."
    bench.compare("Egress: a new connection", *sides, targets=[at_most_more(0.001)], rounds=7, warmup=1, note=note)
    sides = [side(name, internet("api"), "/private", is_kept=True) for name in ("Sandyard", "direct")]
    title = "Egress: a kept-alive request with a header added"
    bench.compare(title, *sides, targets=[at_most_more(0.0003)], rounds=7, warmup=1)


@row
def egress_stream(bench: Bench) -> None:
    internet, sandbox = prepare(bench)
    start_nginx(bench, internet, "proxy", PROXY_PORT, PROXY, "load_module /usr/lib/nginx/modules/ngx_stream_module.so;")
    size, host = STREAM_BYTES // (16 if bench.quick else 1), internet("mirror")
    with (internet.folder / "www/stream").open("wb") as file:
        file.truncate(size)

    def side(name: str, options: str = "") -> Side:
        def run() -> Measured:
            curl = f"curl -s {options} -o /dev/null -w '%{{json}}' https://{host}:{ORIGIN_PORT}/stream"
            done = json.loads(sandbox.bash(curl))
            return Measured(size / done["time_total"], (done["http_code"], done["size_download"]))

        return Side(name, run, lambda reply: reply == (200, size))

    nginx = side("nginx's stream proxy", f"--connect-to ::{internet.public}:{PROXY_PORT}")
    direct = side("direct", f"--connect-to ::{internet.public}:")
    title = f"Egress: an HTTPS download of {size >> 20} MiB"
    bench.compare(title, side("Sandyard"), nginx, direct, targets=[at_least(0.9)], rounds=5, warmup=1, unit="B/s")
