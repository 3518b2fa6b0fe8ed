"""Enforces NetworkPolicy on one node of the local cluster, by translating it to nftables.

Like many network plugins, it drops what it refuses, and a new pod is open until its address shows in its status.

Usage: python -m cluster.policies API_URL STATE_FOLDER POD_NETWORK
"""

import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path

from cluster.api import Api, Object

type Labels = dict[str, str]

TABLE = "inet policies"
# For each direction: the address of the pod that a policy selects, that of its peer, and the field that lists peers.
DIRECTIONS = {"egress": ("saddr", "daddr", "to"), "ingress": ("daddr", "saddr", "from")}


@dataclass(frozen=True)
class Pod:
    namespace: str
    labels: Labels
    address: str
    named_ports: dict[tuple[str, str], int]


def selects(selector: Object, labels: Labels) -> bool:
    def holds(expression: Object) -> bool:
        key, operator = expression["key"], expression["operator"]
        found = labels.get(key) in expression["values"] if operator in ("In", "NotIn") else key in labels
        return found == (operator in ("In", "Exists"))

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", [])))


def among(field: str, pods: Iterable[Pod]) -> list[str]:
    """The match for these pods. With no pod there is none, and so no rule."""
    addresses = sorted({pod.address for pod in pods})
    return [f"ip {field} {{ {', '.join(addresses)} }}"] if addresses else []


@dataclass(frozen=True)
class Ruleset:
    namespaces: dict[str, Labels]
    pods: list[Pod]
    policies: list[Object]

    def _pods(self, namespace: str, peer: Object) -> Iterator[Pod]:
        for pod in self.pods:
            if "namespaceSelector" in peer:
                is_near = selects(peer["namespaceSelector"], self.namespaces.get(pod.namespace, {}))
            else:
                is_near = pod.namespace == namespace
            if is_near and selects(peer.get("podSelector", {}), pod.labels):
                yield pod

    def _peers(self, field: str, namespace: str, peers: list[Object] | None) -> Iterator[str]:
        if not peers:
            yield ""
        for peer in peers or []:
            if "ipBlock" not in peer:
                yield from among(field, self._pods(namespace, peer))
            elif ":" not in (block := peer["ipBlock"])["cidr"]:
                exceptions = (f" ip {field} != {excepted}" for excepted in block.get("except", []))
                yield f"ip {field} {block['cidr']}{''.join(exceptions)}"

    def _ports(self, ports: list[Object] | None) -> Iterator[str]:
        if not ports:
            yield ""
        for port in ports or []:
            protocol, number = port["protocol"].lower(), port.get("port")
            if number is None:
                yield f"meta l4proto {protocol}"
            elif isinstance(number, int):
                yield f"{protocol} dport {number}" + (f"-{port['endPort']}" if port.get("endPort", 0) > number else "")
            else:
                for pod in self.pods:
                    if named := pod.named_ports.get((number, port["protocol"])):
                        yield f"ip daddr {pod.address} {protocol} dport {named}"

    def _chain(self, direction: str) -> Iterator[str]:
        own, other, peers_field = DIRECTIONS[direction]
        isolated: list[Pod] = []
        for policy in self.policies:
            if direction.title() not in policy["policyTypes"]:
                continue
            selected = list(self._pods(policy["namespace"], policy))
            isolated += selected
            for subject in among(own, selected):
                for rule in policy.get(direction, []):
                    for peer in self._peers(other, policy["namespace"], rule.get(peers_field)):
                        yield from (f"{subject} {peer} {port} return" for port in self._ports(rule.get("ports")))
        yield from (f"{subject} drop" for subject in among(own, isolated))

    def __str__(self) -> str:
        # What the node itself sends passes neither hook, and is allowed, as Kubernetes requires.
        # Pods have only link-local IPv6 addresses, which would be a way round the rules.
        start = ['iifname "cni0" meta nfproto ipv6 drop', "ct state established,related accept", "jump egress"]
        chains = {direction: list(self._chain(direction)) for direction in DIRECTIONS}
        chains["input"] = ["type filter hook input priority -5", *start]
        chains["forward"] = ["type filter hook forward priority -5", *start, "jump ingress"]
        lines = [line for name, rules in chains.items() for line in (f"chain {name} {{", *rules, "}")]
        return "\n".join([f"add table {TABLE}", f"delete table {TABLE}", f"table {TABLE} {{", *lines, "}", ""])


class Mirror[T]:
    """What matters of each object of one kind. `project` leaves an object out by returning `None`."""

    def __init__(self, api: Api, path: str, project: Callable[[Object], T | None], changes: queue.Queue[None]) -> None:
        self._project, self._changes = project, changes
        self._items: dict[str, T] = {}
        self._is_listed = threading.Event()
        threading.Thread(target=api.follow, args=(path, self._listed, self._changed), daemon=True).start()

    def values(self) -> list[T]:
        self._is_listed.wait()
        return list(self._items.values())

    def _listed(self, items: list[Object]) -> None:
        projections = ((item["metadata"]["uid"], self._project(item)) for item in items)
        self._items = {uid: projection for uid, projection in projections if projection is not None}
        self._is_listed.set()
        self._changes.put(None)

    def _changed(self, kind: str, item: Object) -> None:
        uid, projection = item["metadata"]["uid"], None if kind == "DELETED" else self._project(item)
        if projection == self._items.get(uid):
            return
        if projection is None:
            del self._items[uid]
        else:
            self._items[uid] = projection
        self._changes.put(None)


def pod_of(item: Object, network: str) -> Pod | None:
    metadata, status = item["metadata"], item["status"]
    address = status.get("podIP")
    is_networked = address and not item["spec"].get("hostNetwork") and ip_address(address) in ip_network(network)
    if not is_networked or status["phase"] in ("Succeeded", "Failed"):
        return None
    ports = (port for container in item["spec"]["containers"] for port in container.get("ports", []))
    named = {(port["name"], port["protocol"]): port["containerPort"] for port in ports if "name" in port}
    return Pod(metadata["namespace"], metadata.get("labels", {}), address, named)


def enforce(api: Api, network: str) -> None:
    changes: queue.Queue[None] = queue.Queue()
    pods = Mirror(api, "api/v1/pods", lambda item: pod_of(item, network), changes)
    namespaces = Mirror(
        api, "api/v1/namespaces", lambda it: (it["metadata"]["name"], it["metadata"]["labels"]), changes
    )
    policies = Mirror(
        api,
        "apis/networking.k8s.io/v1/networkpolicies",
        lambda item: {"namespace": item["metadata"]["namespace"], **item["spec"]},
        changes,
    )
    applied = ""
    while True:
        changes.get()
        while not changes.empty():
            changes.get()
        wanted = str(Ruleset(dict(namespaces.values()), pods.values(), policies.values()))
        if wanted != applied:
            subprocess.run(["nft", "--file", "-"], input=wanted, text=True, check=True)
            applied = wanted


if __name__ == "__main__":
    enforce(Api(sys.argv[1], Path(sys.argv[2])), sys.argv[3])
