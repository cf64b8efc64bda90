import pytest

from tests.support import control_plane
from tests.support.proxy import Proxy
from tests.support.tenants import Tenant


@pytest.fixture
def plane():
    found = control_plane.shared()
    found.gateway.start()
    return found


@pytest.fixture(scope="module")
def controller():
    """It is stopped afterwards, since it would touch the buckets of other tests on the same control plane."""
    found = control_plane.shared()
    found.gateway.start()
    yield found.controller.start()
    found.controller.stop()


@pytest.fixture
def tenants(plane, minio, tmp_path):
    made = []

    def make():
        made.append(Tenant(plane, minio, tmp_path))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def tenant(tenants):
    return tenants()


@pytest.fixture
def proxy(minio):
    with Proxy(minio.endpoint) as found:
        yield found
