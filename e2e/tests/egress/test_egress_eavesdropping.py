"""What someone who listens on the cluster's network learns from a pod's traffic."""

import contextlib
import secrets
import socket
import threading

from harness import in_network, wait_for
from harness.egress import read_binding
from tests.snapshots.calls import take

ALL_PROTOCOLS = 3
SO_RCVBUFFORCE = 33


@contextlib.contextmanager
def recording(box):
    """Yields the bytes of all packets that enter or leave the pod, as they arrive."""
    process = box.namespace.cluster.processes(box.pod)[0]
    with in_network(f"{process.folder}/ns/net"):
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
    tap.bind(("eth0", ALL_PROTOCOLS))
    tap.settimeout(0.1)
    heard, stop = bytearray(), threading.Event()

    def listen():
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                heard.extend(tap.recv(1 << 17))

    listener = threading.Thread(target=listen)
    listener.start()
    try:
        yield heard
    finally:
        stop.set()
        listener.join()
        tap.close()


def test_only_a_programs_own_plain_traffic_can_be_read(start, internet, module_namespace):
    box = start("overheard", [{"host": internet("mirror")}])
    variable, content, path = (secrets.token_hex(16) for _ in range(3))
    with recording(box) as heard:
        module_namespace.patch("Sandbox", box.name, spec={"env": [{"name": "TOKEN", "value": variable}]})
        wait_for(lambda: box.bash("echo $TOKEN") == variable, "the new binding")
        assert box.bash(f"echo {content} | tee ~/notes") == content
        take(module_namespace, "overheard", box.name)
        signed = box.read("/run/sandyard/binding")
        box.bash(f"curl -s http://{internet('mirror')}/{path}")
        wait_for(lambda: path.encode() in heard, "the program's own request, which shows that the tap works")

    binding = read_binding(signed)
    hidden = [variable, content, binding["egress"]["credential"], binding["files"]["token"]]
    hidden += ["x-sandyard-ticket", "/v1/objects", "/binding", "/save"]
    assert [text for text in hidden if text.encode() in heard] == []
