import pytest

from harness import cluster as clusters
from harness.workloads import Space


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with clusters.running(tmp_path_factory.mktemp("cluster")) as found:
        yield found


@pytest.fixture
def spaces(cluster):
    made = []

    def make(**options):
        made.append(Space(cluster, **options))
        return made[-1]

    yield make
    for space in made:
        space.close()


@pytest.fixture
def space(spaces):
    return spaces()


@pytest.fixture
def gpus(cluster):
    node = cluster.get("nodes")["items"][0]["metadata"]["name"]
    cluster.kubectl("label", "--overwrite", "node", node, "nvidia.com/gpu.product=Imaginary")

    def offer(count):
        amounts = {"nvidia.com/gpu": str(count)}
        cluster.patch("node", node, {"status": {"capacity": amounts, "allocatable": amounts}}, "--subresource=status")

    return offer
