"""The local cluster's storage provisioner: one folder for each claim. A volume's size is recorded, not enforced.

Usage: python -m cluster.volumes API_URL STATE_FOLDER
"""

import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from cluster.api import Api, Object

PROVISIONER = "sandyard.dev/local"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
# Every node can mount the volumes of this class, and nothing stops two from doing so at once, as with NFS.
SHARED_CLASS = "shared"


class Provisioner:
    def __init__(self, url: str, state: Path) -> None:
        self._api = Api(url, state)
        self._folder = state / "volumes"

    def _write(self, method: str, path: str, body: Object | None = None) -> None:
        self._api.write(method, f"api/v1/{path}", body)

    def follow(self, plural: str, handle: Callable[[Object], None]) -> None:
        def listed(items: list[Object]) -> None:
            for item in items:
                handle(item)

        self._api.follow(f"api/v1/{plural}", listed, lambda kind, item: None if kind == "DELETED" else handle(item))

    def provide(self, claim: Object) -> None:
        metadata, spec = claim["metadata"], claim["spec"]
        annotations = metadata.get("annotations", {})
        if annotations.get("volume.kubernetes.io/storage-provisioner") != PROVISIONER:
            return
        name, size = f"pvc-{metadata['uid']}", spec["resources"]["requests"]
        node = annotations.get("volume.kubernetes.io/selected-node")
        if node and "volumeName" not in spec:
            (self._folder / name).mkdir(exist_ok=True)
            here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
            if spec["storageClassName"] == SHARED_CLASS:
                here = {"key": "kubernetes.io/hostname", "operator": "Exists"}
            volume = {
                "accessModes": spec["accessModes"],
                "capacity": size,
                "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
                "local": {"path": str(self._folder / name)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
                "persistentVolumeReclaimPolicy": "Delete",
                "storageClassName": spec["storageClassName"],
            }
            about = {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}}
            self._write("POST", "persistentvolumes", {"metadata": about, "spec": volume})
        elif claim["status"].get("capacity", size) != size:
            self._write("PATCH", f"persistentvolumes/{name}", {"spec": {"capacity": size}})
            status = f"namespaces/{metadata['namespace']}/persistentvolumeclaims/{metadata['name']}/status"
            self._write("PATCH", status, {"status": {"capacity": size}})

    def reclaim(self, volume: Object) -> None:
        metadata = volume["metadata"]
        is_ours = metadata.get("annotations", {}).get(PROVISIONED_BY) == PROVISIONER
        is_unwanted = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        if is_ours and is_unwanted and volume["status"].get("phase") == "Released":
            shutil.rmtree(self._folder / metadata["name"], ignore_errors=True)
            self._write("DELETE", f"persistentvolumes/{metadata['name']}")


if __name__ == "__main__":
    provisioner = Provisioner(sys.argv[1], Path(sys.argv[2]))
    threading.Thread(target=provisioner.follow, args=("persistentvolumes", provisioner.reclaim), daemon=True).start()
    provisioner.follow("persistentvolumeclaims", provisioner.provide)
