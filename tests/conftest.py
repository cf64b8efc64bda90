import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support.isolation import isolate

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_home = tempfile.TemporaryDirectory(prefix="warmstart-tests-")
isolate(_home.name)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that the workers finish together."""
    items.sort(key=lambda item: not item.get_closest_marker("vllm"))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from tests.support import s3  # Not above, so that the GPU tests need no boto3.

    with s3.serve("minio", tmp_path_factory.mktemp("minio")) as server:
        yield server
