import secrets

import pytest

from harness.own_ingress import FLEET_NAMESPACE
from tests.fleet.teams import Team


def _team(cluster):
    team = Team(cluster)
    yield team
    team.close()


team = pytest.fixture(_team, name="team")
rival = pytest.fixture(_team, name="rival")


@pytest.fixture
def make_template(cluster):
    names = []

    def make(**spec):
        names.append(f"test-{secrets.token_hex(4)}")
        cluster.create("SandboxTemplate", names[-1], FLEET_NAMESPACE, spec=spec)
        return names[-1]

    yield make
    for name in names:
        cluster.delete("SandboxTemplate", name, FLEET_NAMESPACE)


@pytest.fixture
def slim(cluster, make_template):
    """A template whose sandboxes are cheap to start."""
    return make_template(image=cluster.image("sandbox-slim"))
