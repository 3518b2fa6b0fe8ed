"""From asking for a sandbox to its first answer, beside a bare Pod's time to Ready."""

from dataclasses import replace

from bench import Bench, Side, at_most, row
from bench.starts import (
    KubeletCycle,
    bare_pods,
    first_answer,
    is_hello,
    new_sandboxes,
    say_hello,
    wait_for_pool,
    wait_until_gone,
)

BURST = 30
IDLE_TIMEOUT = "5s"


@row
def cold_start(bench: Bench) -> None:
    namespace = bench.namespace
    bench.compare(
        "Cold start, with no warm pool",
        new_sandboxes(namespace),
        # A ratio near 1 needs both sides measured in turn.
        replace(bare_pods(namespace), is_baseline=False),
        bare_pods(namespace, token=True),
        targets=[at_most(1.1)],
        rounds=16,
        warmup=1,
        note="The kubelet waits about 0.3 s for any pod that has a volume. A sandbox has volumes, and so does a "
        "default Pod, for its service account token. A bare Pod has none. The wide spread comes from the kubelet's "
        "one-second polling cycle, which every side samples evenly.",
    )


@row
def cold_start_without_agent(bench: Bench) -> None:
    namespace = bench.namespace
    image = bench.cluster.image("python")
    pod = namespace.sandbox("first", image=image).pod["spec"]
    has_volume = any("image" in volume for volume in pod["volumes"])
    note = (
        "The agent comes from an image volume."
        if has_volume
        else "These nodes have no image volumes, so one more init container copies the agent, and the kubelet takes a "
        "second for each. The target of 1.15× applies only where there are image volumes."
    )
    bench.compare(
        "Cold start of an image that does not contain the agent",
        new_sandboxes(namespace, image=image),
        bare_pods(namespace, image="python"),
        targets=[at_most(1.15)] if has_volume else [],
        rounds=8,
        warmup=1,
        note=note,
    )


@row
def wake(bench: Bench) -> None:
    namespace, wait_for_turn = bench.namespace, KubeletCycle.waiter()
    client = bench.client(bench.sandbox("sleeper", workspace={"size": "1Gi"}))
    namespace.patch("Sandbox", "sleeper", spec={"idleTimeout": IDLE_TIMEOUT})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("PersistentVolumeClaim", "bare", spec=claim)

    def fall_asleep() -> None:
        client.close()
        namespace.wait_condition("sleeper", reason="Idle")
        wait_until_gone(namespace, "sandyard.dev/sandbox")

    # The first one waits for its volume to be made.
    bare_pods(namespace, claim="bare").sample()
    fall_asleep()
    ours = Side("Sandyard", lambda: say_hello(client), is_hello, wait_for_turn, fall_asleep)
    title = "Waking a sleeping sandbox that has a workspace"
    bench.compare(title, ours, bare_pods(namespace, claim="bare"), targets=[at_most(1.15)], rounds=8, warmup=0)


@row
def warm_claim(bench: Bench) -> None:
    bench.namespace.create("SandboxTemplate", "pool", spec={"warm": 1})
    sides = new_sandboxes(bench.namespace, template="pool"), bare_pods(bench.namespace)
    targets = [at_most(1 / 20), at_most(1 / 10, "p99")]
    bench.compare("Start from a warm pool", *sides, targets=targets, rounds=16, warmup=1)


@row
def warm_burst(bench: Bench) -> None:
    count = 3 if bench.quick else BURST
    bench.namespace.create("SandboxTemplate", "pool", spec={"warm": count})
    sides = new_sandboxes(bench.namespace, count, "pool"), bare_pods(bench.namespace, count)
    title = f"{count} starts at once from a warm pool, until the last answers"
    bench.compare(title, *sides, targets=[at_most(1 / 20)], rounds=3, warmup=0)


@row
def claim_writes(bench: Bench) -> None:
    namespace = bench.namespace
    namespace.create("SandboxTemplate", "pool", spec={"warm": 1})
    wait_for_pool(namespace, "pool")
    audit = bench.cluster.audit()
    namespace.create("Sandbox", "claimed", spec={"template": "pool"})
    assert is_hello(first_answer(namespace, "claimed"))
    assert namespace.wait_condition("claimed", status="True")["status"]["start"] == "Warm"
    wait_for_pool(namespace, "pool")
    writes = [
        f"{call.verb} {call.resource}"
        for call in audit.writes(namespace.name)
        if call.resource not in ("events", "sandboxtemplates/status")
        and (call.verb, call.resource) != ("create", "pods")
    ]
    note = f"The writes are: {', '.join(writes)}. Events and refilling the pool are not counted."
    bench.figure(
        "Kubernetes API writes by the controller for one start from a warm pool", len(writes), "", limit=4, note=note
    )
