import pytest

from harness import ROOT, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from tests.install.pods import current_pods, operator_pods, uid


@pytest.fixture(scope="module")
def install(cluster, tmp_path_factory):
    """Installs or upgrades the release, with the values that it had and some more. Returns what Helm printed."""
    release = f"--namespace={SYSTEM_NAMESPACE}"
    values = tmp_path_factory.mktemp("chart") / "values.yaml"

    def installed(check=True):
        return cluster.helm("get", "values", "sandyard", release, "--output=yaml", check=check).stdout

    values.write_text(installed())
    is_settled = True

    def run(*settings):
        nonlocal is_settled
        is_settled = False
        options = [release, f"--values={values}", "--wait", "--force-conflicts", *(f"--set={it}" for it in settings)]
        printed = cluster.helm("upgrade", "--install", "sandyard", str(ROOT / "charts" / "sandyard"), *options).stdout
        wait_for(lambda: operator_pods(cluster) == {uid(pod) for pod in current_pods(cluster)}, "old pods to go", 120)
        is_settled = True
        return printed

    yield run
    if not is_settled or installed(check=False) != values.read_text():
        run()
