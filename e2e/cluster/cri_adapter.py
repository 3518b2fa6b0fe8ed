"""Stands between the kubelet and containerd 1.7, for the user namespaces and image volumes of containerd 2.1.

containerd 1.7 makes the namespace, but does not tell the kubelet that it can, and refuses ID-mapped volumes. This says
so for it, and takes the mappings off the mounts. `runc-idmap` puts them back. It also mounts each image volume itself,
and passes it on as a folder.

Usage: cri_adapter.py SOCKET CONTAINERD_SOCKET
"""

import hashlib
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

NO_SIZE_LIMIT = [("grpc.max_receive_message_length", -1)]
# StatusResponse.runtime_handlers: the default handler, with features.user_namespaces.
HAS_USER_NAMESPACES = bytes.fromhex("1a04 1202 1001")
# CreateContainerRequest.config, then ContainerConfig.mounts.
PATH_TO_MOUNTS = (2, 7)
# Mount.uidMappings and Mount.gidMappings.
MAPPINGS = (6, 7)
# Mount.host_path and Mount.image, whose first field is the image's reference.
HOST_PATH, IMAGE = 2, 9
# VersionResponse.runtime_version.
RUNTIME_VERSION = 3
LENGTH_DELIMITED = 2

mounting = threading.Lock()


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    end = next(index for index in range(at, len(data)) if data[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[at:end])), end


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The number, the content and the whole encoding of each field.

    The CRI's definitions are in no package, and its messages have only varints and length-delimited fields.
    """
    at = 0
    while at < len(message):
        tag, after_tag = read_varint(message, at)
        length, body = read_varint(message, after_tag)
        end = body + length if tag & 7 == LENGTH_DELIMITED else body
        yield tag >> 3, message[body:end], message[at:end]
        at = end


def encode(number: int, content: bytes) -> bytes:
    return varint(number << 3 | LENGTH_DELIMITED) + varint(len(content)) + content


def mount_image(reference: bytes) -> Path:
    """Read-only. It stays mounted until the node ends."""
    folder = Path("/run/image-volumes") / hashlib.sha256(reference).hexdigest()
    with mounting:
        if not folder.is_mount():
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["ctr", "--namespace=k8s.io", "images", "mount", reference.decode(), folder], check=True)
    return folder


def with_plain_mounts(message: bytes, path: Sequence[int]) -> Iterator[bytes]:
    for number, content, whole in fields(message):
        if path:
            yield encode(number, b"".join(with_plain_mounts(content, path[1:]))) if number == path[0] else whole
        elif number == IMAGE:
            yield encode(HOST_PATH, bytes(mount_image(next(fields(content))[1])))
        elif number not in MAPPINGS:
            yield whole


class Adapter(grpc.GenericRpcHandler):
    def __init__(self, containerd: grpc.Channel) -> None:
        self._containerd = containerd

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def forward(request: bytes, context: grpc.ServicerContext) -> bytes:
            if details.method.endswith("/CreateContainer"):
                request = b"".join(with_plain_mounts(request, PATH_TO_MOUNTS))
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._containerd.unary_unary(details.method)
            try:
                response = call(request, wait_for_ready=True)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details() or "")
            # Of two values for one field, the later counts.
            additions = {"Status": HAS_USER_NAMESPACES, "Version": encode(RUNTIME_VERSION, b"2.1.0")}
            return response + additions.get(details.method.rpartition("/")[2], b"")

        return grpc.unary_unary_rpc_method_handler(forward)


def main(socket: str, containerd_socket: str) -> None:
    containerd = grpc.insecure_channel(f"unix://{containerd_socket}", NO_SIZE_LIMIT)
    server = grpc.server(ThreadPoolExecutor(64), [Adapter(containerd)], options=NO_SIZE_LIMIT)
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
