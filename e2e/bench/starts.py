"""The two sides of every row about starting: a Sandbox up to its first answer, and a bare Pod up to Ready."""

import base64
import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from bench import runner
from bench.client import Client
from bench.runner import Side
from harness import Namespace, wait_for
from harness.cluster import Object
from harness.namespace import condition

SETTLE_TIMEOUT = runner.SETTLE_TIMEOUT

_numbers = itertools.count()


class KubeletCycle:
    """The kubelet looks at its containers once a second, so a start takes up to a second more, by when it begins.

    Starting each sample as the last one ends would always hit one point of that cycle. This spreads a side's starts
    evenly over it, as real requests are spread, and gives every side the same points.
    """

    last_look = 0.0
    """When a bare Pod was last reported Ready."""

    @classmethod
    def waiter(cls) -> Callable[[], None]:
        turns = itertools.count()

        def wait() -> None:
            # 0, 1/2, 1/4, 3/4, 1/8 and so on, so that any 8 or 16 turns in a row are evenly spaced.
            point = int(f"{next(turns) % 16:04b}"[::-1], 2) / 16
            time.sleep((cls.last_look + point - time.monotonic()) % 1)

        return wait


def first_answer(namespace: Namespace, name: str) -> Any:
    """What a program does that has just made a Sandbox: it waits for the key, and then runs a command."""
    with closing(namespace.cluster.watch("Secret", namespace.name, f"{name}-api-key")) as secrets:
        key = base64.b64decode(next(secrets)["data"]["api-key"]).decode()
    url = f"{namespace.cluster.url}/s/{namespace.name}/{name}"
    with closing(Client(url, {"Authorization": f"Bearer {key}"})) as client:
        return say_hello(client)


def say_hello(client: Client) -> Any:
    return client.post("/v1/bash/exec", {"command": "echo hello"})


def is_hello(reply: Any) -> bool:
    return bool(reply["data"]["stdout"] == "hello\n")


def wait_until_gone(namespace: Namespace, labels: str) -> None:
    """So that the end of one side's pods does not slow the other side."""
    wait_for(lambda: not namespace.all("Pod", labels), f"the pods {labels} to go", SETTLE_TIMEOUT)


def wait_for_pool(namespace: Namespace, template: str) -> None:
    def is_full() -> bool:
        pool = namespace.get("SandboxTemplate", template)
        pods = namespace.all("Pod", f"sandyard.dev/pool={template}")
        ready = sum(condition(pod).get("status") == "True" for pod in pods)
        return bool(pool.get("status", {}).get("ready") == ready == pool["spec"]["warm"])

    wait_for(is_full, "the pool to fill", SETTLE_TIMEOUT)


def new_sandboxes(namespace: Namespace, count: int = 1, template: str | None = None, **spec: Any) -> Side:
    """Makes `count` Sandboxes at once, from a full warm pool if there is a `template`, up to the last answer.

    Single ones stay until the row ends, since an idle pod disturbs the next sample less than a deletion would.
    """
    names: list[str] = []
    wait_for_turn = KubeletCycle.waiter()

    def start(name: str) -> Any:
        namespace.create("Sandbox", name, spec={"template": template, **spec} if template else spec)
        return first_answer(namespace, name)

    def run() -> list[Any]:
        names[:] = [f"box-{next(_numbers)}" for _ in range(count)]
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(start, names))

    def check(replies: list[Any]) -> bool:
        starts = {namespace.get("Sandbox", name)["status"]["start"] for name in names}
        return all(map(is_hello, replies)) and starts == {"Warm" if template else "Cold"}

    def after() -> None:
        if count > 1:
            for name in names:
                namespace.delete("Sandbox", name)
            wait_until_gone(namespace, "sandyard.dev/sandbox")
        if template:
            wait_for_pool(namespace, template)

    def before() -> None:
        if template:
            wait_for_pool(namespace, template)
        else:
            wait_for_turn()

    return Side("Sandyard", run, check, before, after)


def bare_pods(
    namespace: Namespace, count: int = 1, claim: str | None = None, image: str = "sandbox", *, token: bool = False
) -> Side:
    """Makes `count` Pods at once, with nothing that slows a start, up to the last Ready. Rows share these samples."""
    container: Object = {
        "name": "bare",
        "image": namespace.cluster.image(image),
        # Alone, `sleep` would ignore SIGTERM, and every deletion would wait for the grace period.
        "command": ["sh", "-c", "trap exit TERM; sleep infinity & wait"],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "2", "memory": "4Gi"}},
        "volumeMounts": [{"name": "home", "mountPath": "/home/gem"}] if claim else [],
    }
    spec = {
        "automountServiceAccountToken": token,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": claim}}] if claim else [],
    }

    def start(name: str) -> Object:
        namespace.create("Pod", name, metadata={"labels": {"bare": "true"}}, spec=spec)
        with closing(namespace.cluster.watch("Pod", namespace.name, name)) as changes:
            ready = next(pod for pod in changes if condition(pod).get("status") == "True")
            KubeletCycle.last_look = time.monotonic()
            return ready

    def run() -> list[Object]:
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(start, [f"bare-{next(_numbers)}" for _ in range(count)]))

    def after() -> None:
        if count > 1 or claim:
            for pod in namespace.all("Pod", "bare"):
                namespace.delete("Pod", pod["metadata"]["name"])
            wait_until_gone(namespace, "bare")

    def check(pods: list[Object]) -> bool:
        return all(pod["status"]["phase"] == "Running" for pod in pods)

    name = f"{count} bare Pods at once" if count > 1 else "a bare Pod with a volume" if claim else "a bare Pod"
    name = "a default Pod" if token else name
    name += "" if image == "sandbox" else " of that image"
    return Side(name, run, check, KubeletCycle.waiter(), after, is_baseline=True)
