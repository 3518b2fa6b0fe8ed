"""The fixtures of every test.

Sandboxes run in the cluster, behind the ingress. With AGENT_BIN set, that binary runs by itself in the real image
instead, and tests that need a cluster are left out.
"""

import os
import shutil
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness import Cluster, Namespace, Sandbox, localhost
from harness.namespace import LOG_LINES
from harness.paths import ARTIFACTS
from harness.standalone import StandaloneSandbox

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page, Playwright

AGENT_BIN = os.environ.get("AGENT_BIN")
CHROMIUM_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-gpu"]

# The markers of the tests that come after the others, from the last backwards. The soak keeps its distance
# from the other test that stops the API server: Kubernetes recovers slowly from two outages within two minutes.
RUN_LAST = ("whole_run", "soak", "reinstalls", "disruptive")
# The folders with the longest files, so that no worker is left with one of them at the end.
RUN_FIRST = ("lifecycle", "workbench", "fleet", "examples")

localhost.install()


class SandboxFactory:
    """Makes sandboxes, and removes them when its fixture ends."""

    def __init__(self, request: pytest.FixtureRequest, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._namespace = None
        self._made: list[Sandbox] = []
        if not AGENT_BIN:
            self._namespace = Namespace(request.getfixturevalue("cluster"), request.node.name or "shared")
            cleanup.callback(self._namespace.close)

    def __call__(
        self,
        *,
        env: Mapping[str, str] | None = None,
        prestart: Sequence[str] = (),
        image: str = "sandbox",
        allow_root: bool = False,
    ) -> Sandbox:
        sandbox: Sandbox
        if self._namespace:
            spec = {
                "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
                "prestart": list(prestart),
                "image": image != "sandbox" and self._namespace.cluster.image(image),
                "allowRoot": allow_root,
            }
            wanted = {field: value for field, value in spec.items() if value}
            sandbox = self._namespace.sandbox(f"box-{len(self._made)}", **wanted)
        else:
            sandbox = StandaloneSandbox(str(AGENT_BIN), env=env, prestart=prestart, image=image, allow_root=allow_root)
            self._cleanup.callback(sandbox.close)
        self._made.append(sandbox)
        return sandbox

    def explain(self) -> str:
        if self._namespace:
            return self._namespace.explain()
        return "\n\n".join("\n".join(sandbox.logs().splitlines()[-LOG_LINES:]) for sandbox in self._made)


def _factory(request: pytest.FixtureRequest) -> Iterator[SandboxFactory]:
    with ExitStack() as cleanup:
        yield SandboxFactory(request, cleanup)


def _namespace(request: pytest.FixtureRequest, cluster: Cluster) -> Iterator[Namespace]:
    namespace = Namespace(cluster, request.node.name)
    yield namespace
    namespace.close()


make_sandbox = pytest.fixture(_factory, name="make_sandbox")
make_module_sandbox = pytest.fixture(_factory, name="make_module_sandbox", scope="module")
make_session_sandbox = pytest.fixture(_factory, name="make_session_sandbox", scope="session")
namespace = pytest.fixture(_namespace, name="namespace")
module_namespace = pytest.fixture(_namespace, name="module_namespace", scope="module")


@pytest.fixture(scope="session")
def sandbox(make_session_sandbox: Callable[[], Sandbox]) -> Sandbox:
    """One default sandbox for many files: use names of your own in it, and leave it working."""
    return make_session_sandbox()


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    cluster = Cluster()
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def playwright() -> Iterator["Playwright"]:
    """Its event loop blocks `asyncio.run` in this thread until the module ends."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def chromium(playwright: "Playwright") -> Iterator["Browser"]:
    """A person's browser, outside the sandbox."""
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH: run `e2e/bin/install test`"
    with playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser:
        yield browser


@pytest.fixture
def page(chromium: "Browser") -> Iterator["Page"]:
    with chromium.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(90_000)
        yield context.new_page()


@pytest.fixture(scope="session")
def artifacts() -> Path:
    """A folder that outlasts the run, for screenshots."""
    ARTIFACTS.mkdir(parents=True, exist_ok=True)
    return ARTIFACTS


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    def is_left_out(item: pytest.Function) -> bool:
        if AGENT_BIN:
            return "cluster" in item.fixturenames
        return os.environ.get("CLUSTER") == "external" and item.get_closest_marker("local_cluster") is not None

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = sorted((item for item in items if not is_left_out(item)), key=_turn)


def _turn(item: pytest.Function) -> list[bool]:
    late = [item.get_closest_marker(name) is not None for name in RUN_LAST]
    return late if any(late) else [*late, item.path.parent.name not in RUN_FIRST]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when != "teardown":
        for name, value in (item.funcargs or {}).items():
            if isinstance(value, Namespace | SandboxFactory):
                try:
                    report.sections.append((name, value.explain()))
                except Exception as error:
                    report.sections.append((name, f"cannot be shown: {error!r}"))
    return report
