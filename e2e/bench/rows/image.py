"""What a new node has to pull before its first sandbox."""

import re
from typing import Any

import httpx

from bench import Bench, row

SMALL_LAYER_BYTES = 1_000_000
# By a word in the instruction that made the layer.
CONTENTS = {
    "slim.apt": "basic tools, Python and Node.js (`slim.*`)",
    "full.apt": "Debian packages such as Chromium, LibreOffice and the desktop (`full.apt`)",
    "full.conda": "code-server and Python libraries (`full.conda` and `full.pip`)",
    "extra.apt": "fonts, locales and small tools (`extra.*`)",
    "micromamba": "micromamba",
    "sandyard-agent": "the agent",
}


def describe(instruction: str) -> str:
    return next((text for word, text in CONTENTS.items() if word in instruction), "settings")


@row
def image_layers(bench: Bench) -> None:
    assert bench.cluster.is_local, "this row reads the local cluster's registry"
    registry, repository, tag = re.split("/(.*):", bench.cluster.image("sandbox"))

    def read(path: str) -> Any:
        headers = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
        reply = httpx.get(f"http://{registry}/v2/{repository}/{path}", headers=headers, trust_env=False)
        return reply.raise_for_status().json()

    manifest = read(f"manifests/{tag}")
    steps = [it for it in read(f"blobs/{manifest['config']['digest']}")["history"] if not it.get("empty_layer")]
    sizes = [layer["size"] for layer in manifest["layers"]]
    note = "Sizes are compressed with zstd at level 1. Layers under 1 MB are not listed."
    bench.figure(f"All {len(sizes)} layers of the image", sum(sizes), "B", note=note)
    for number, (step, size) in enumerate(zip(steps, sizes, strict=True), 1):
        if size >= SMALL_LAYER_BYTES:
            contents = describe(step.get("created_by", "")) if number > 1 else "Debian's base system"
            bench.figure(f"Layer {number}: {contents}", size, "B")
