"""Getting saved files back on warm pods, beside a bare Pod's time to Ready."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import Bench, Side, at_most, row
from bench.starts import bare_pods, first_answer, is_hello, say_hello, wait_for_pool, wait_until_gone
from harness import wait_for
from harness.namespace import condition

FORKS = 20
# 10 MB that do not compress, in 100 files.
CHANGE = "mkdir /tmp/work && cd /tmp/work && head -c 10000000 /dev/urandom | split -b 100000"
CHECKSUM = "cat /tmp/work/* | sha256sum"


@row
def warm_wake(bench: Bench) -> None:
    namespace = bench.namespace
    namespace.create("SandboxTemplate", "pool", spec={"warm": 1})
    sandbox = bench.sandbox("sleeper", template="pool")
    expected, client = sandbox.bash(f"{CHANGE} && {CHECKSUM}"), bench.client(sandbox)
    namespace.patch("Sandbox", "sleeper", spec={"idleTimeout": "5s"})

    def fall_asleep() -> None:
        client.close()
        namespace.wait_condition("sleeper", reason="Idle")
        wait_until_gone(namespace, "sandyard.dev/sandbox")
        wait_for_pool(namespace, "pool")

    def check(reply: Any) -> bool:
        is_warm = namespace.get("Sandbox", "sleeper")["status"]["start"] == "Warm"
        return is_hello(reply) and is_warm and sandbox.bash(CHECKSUM) == expected

    fall_asleep()
    ours = Side("Sandyard", lambda: say_hello(client), check, after=fall_asleep)
    title = "Wake onto a warm pod with 10 MB of changes, to the first answer"
    bench.compare(title, ours, bare_pods(namespace), targets=[at_most(0.15)], rounds=5, warmup=1)


@row
def fork_burst(bench: Bench) -> None:
    namespace, count = bench.namespace, 2 if bench.quick else FORKS
    namespace.create("SandboxTemplate", "pool", spec={"warm": count})
    expected = bench.sandbox("source", template="pool").bash(f"{CHANGE} && {CHECKSUM}")
    namespace.create("SandboxSnapshot", "prepared", spec={"sandbox": "source"})
    wait_for(lambda: condition(namespace.get("SandboxSnapshot", "prepared")).get("status") == "True", "the snapshot")
    namespace.delete("Sandbox", "source")
    numbers = itertools.count()
    names: list[str] = []

    def fork(name: str) -> Any:
        namespace.create("Sandbox", name, spec={"template": "pool", "snapshot": "prepared"})
        return first_answer(namespace, name)

    def run() -> list[Any]:
        names[:] = [f"fork-{next(numbers)}" for _ in range(count)]
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(fork, names))

    def check(replies: list[Any]) -> bool:
        forks = [namespace.connect(name) for name in names]
        found = {(fork.resource["status"]["start"], fork.bash(CHECKSUM)) for fork in forks}
        return all(map(is_hello, replies)) and found == {("Warm", expected)}

    def settle() -> None:
        for name in names:
            namespace.delete("Sandbox", name)
        names.clear()
        wait_until_gone(namespace, "sandyard.dev/sandbox")
        wait_for_pool(namespace, "pool")

    sides = Side("Sandyard", run, check, settle, settle), bare_pods(namespace, count)
    title = f"{count} forks of a 10 MB snapshot onto warm pods, to the last answer"
    bench.compare(title, *sides, targets=[at_most(0.15)], rounds=3, warmup=1)
