"""What a row is given: sandboxes to measure, and a fair way to measure them."""

import gc
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bench.client import Client
from bench.results import Result, Summary, Target, show
from harness import BINARIES, Cluster, Namespace, Sandbox, in_network, wait_for
from harness.namespace import TEST_LABEL
from harness.standalone import AGENT_PORT, StandaloneSandbox

AGENT_BIN = os.environ.get("AGENT_BIN")
QUICK_ROUNDS = 2
SETTLE_TIMEOUT = 300


@dataclass(frozen=True)
class Measured:
    """What a side returns when it has measured itself, as `wrk` or a loop inside a pod does."""

    values: float | Sequence[float]
    reply: Any


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Side:
    name: str
    run: Callable[[], Any]
    """Does the work once and returns the reply. It is timed, unless it returns `Measured`."""
    check: Callable[[Any], object]
    """True of a right reply, so that a fast error never counts."""
    before: Callable[[], object] = _nothing
    after: Callable[[], object] = _nothing
    is_baseline: bool = False
    """If an earlier row of this run has measured a side of this name, its samples are used again."""

    def sample(self) -> Sequence[float]:
        self.before()
        gc.disable()
        try:
            start = time.perf_counter()
            reply = self.run()
            elapsed = time.perf_counter() - start
        finally:
            gc.enable()
        measured = reply if isinstance(reply, Measured) else Measured(elapsed, reply)
        assert self.check(measured.reply), f"{self.name} gave a wrong reply: {measured.reply!r:.500}"
        self.after()
        return measured.values if isinstance(measured.values, Sequence) else [measured.values]


@dataclass
class Run:
    """What the rows of one run share."""

    cleanup: ExitStack
    quick: bool
    samples: dict[str, list[float]] = field(default_factory=dict)
    """The first samples that were taken of each side, by its name."""

    @cached_property
    def cluster(self) -> Cluster:
        cluster = self.cleanup.enter_context(closing(Cluster()))

        def is_quiet() -> bool:
            return all(it["status"]["phase"] == "Active" for it in cluster.all("Namespace", labels=TEST_LABEL))

        if not self.quick:
            wait_for(is_quiet, "the namespaces of an earlier run to go", 4 * SETTLE_TIMEOUT)
        return cluster


def _empty(namespace: Namespace) -> None:
    """Quicker than deleting the namespace, which waits for timers of its own."""
    cluster = namespace.cluster
    if cluster.get("Namespace", namespace.name)["status"]["phase"] != "Active":
        return
    for kind in ("SandboxTemplate", "Sandbox", "SandboxSnapshot", "Pod"):
        cluster.api.delete(cluster.path(kind, namespace.name), timeout=SETTLE_TIMEOUT).raise_for_status()
    wait_for(lambda: not namespace.all("Pod"), "the row's pods to go", SETTLE_TIMEOUT)


class Bench:
    """Lasts for one row. All that it started is stopped when the row ends."""

    def __init__(self, cleanup: ExitStack, run: Run) -> None:
        self.cleanup = cleanup
        self._run = run
        self.quick = run.quick
        """The run only shows that the rows work, so a row should do as little as it can."""
        self.results: list[Result] = []

    @cached_property
    def cluster(self) -> Cluster:
        cluster = self._run.cluster
        if cluster.is_local:
            # The same addresses work in there, with no forwarder of ours in the way.
            self.cleanup.enter_context(in_network(cluster.network))
        return cluster

    @cached_property
    def namespace(self) -> Namespace:
        namespace = Namespace(self.cluster, "bench")
        self._run.cleanup.callback(namespace.close)
        self.cleanup.callback(_empty, namespace)
        return namespace

    def sandbox(self, name: str = "bench", **spec: Any) -> Sandbox:
        """A sandbox in the cluster, behind the ingress."""
        return self.namespace.sandbox(name, **spec)

    def standalone(self, **options: Any) -> StandaloneSandbox:
        """The agent by itself in the real image, for work that is measured on the agent."""
        return self.cleanup.enter_context(
            closing(StandaloneSandbox(AGENT_BIN or BINARIES / "sandyard-agent", **options))
        )

    def client(self, sandbox: Sandbox) -> Client:
        """Sends the key. It dials a standalone agent directly, and any other through the ingress."""
        if isinstance(sandbox, StandaloneSandbox):
            client = Client(f"http://127.0.0.1:{AGENT_PORT}", sandbox.headers, sandbox.network)
        else:
            client = Client(sandbox.url, sandbox.headers)
        return self.cleanup.enter_context(closing(client))

    def compare(
        self,
        title: str,
        *sides: Side,
        targets: Sequence[Target] = (),
        rounds: int = 200,
        warmup: int = 5,
        unit: str = "s",
        note: str = "",
    ) -> None:
        """Runs the sides in turn, each round starting with another. Ours comes first, then the targets' peer."""
        if self.quick:
            rounds, warmup = min(rounds, QUICK_ROUNDS), min(warmup, 1)
        earlier = self._run.samples
        samples = {side.name: earlier.get(side.name, [])[:] if side.is_baseline else [] for side in sides}
        assert len(samples) == len(sides), "each side needs a name of its own"
        sides = tuple(side for side in sides if not samples[side.name])
        for number in range(-warmup, rounds):
            first = number % len(sides)
            for side in sides[first:] + sides[:first]:
                values = side.sample()
                if number >= 0:
                    samples[side.name] += values
        self._run.samples = samples | earlier
        self.record(title, samples, targets=targets, unit=unit, note=note)

    def record(
        self,
        title: str,
        samples: dict[str, list[float]],
        *,
        targets: Sequence[Target] = (),
        unit: str = "s",
        note: str = "",
    ) -> None:
        """Like `compare`, for samples that the row has gathered and checked itself."""
        sides = [Summary.of(name, values) for name, values in samples.items()]
        verdicts = {target.describe(unit): target.is_met(sides[0], sides[1]) for target in targets}
        self.results.append(Result(title, unit, sides, verdicts, note))

    def figure(self, title: str, value: float, unit: str, *, limit: float | None = None, note: str = "") -> None:
        """One number with no peer, such as memory or a count of writes."""
        verdicts = {} if limit is None else {f"≤ {show(limit, unit)}": value <= limit}
        self.results.append(Result(title, unit, [Summary.of("Sandyard", [value])], verdicts, note))


type Row = Callable[[Bench], None]

ROWS: dict[str, Row] = {}


def row(function: Row) -> Row:
    """Adds a row, named after its function: `warm_claim` runs as `warm-claim`."""
    name = function.__name__.replace("_", "-")
    assert name not in ROWS, f"two rows are named {name}"
    ROWS[name] = function
    return function
