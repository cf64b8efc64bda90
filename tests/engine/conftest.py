from contextlib import ExitStack

import pytest

from harness.runs import TOY_SERVERS
from tests.support.pods import Fleet


@pytest.fixture(scope="module")
def validated_fleet(tmp_path_factory, minio):
    with ExitStack() as stack:
        made = Fleet(stack, tmp_path_factory.mktemp("fleet"), minio)
        made.validate()
        yield made


@pytest.fixture(params=TOY_SERVERS)
def each_engine(request, site):
    """Runs a test once with each engine's stand-in as the site's server."""
    site.engine = request.param
    return request.param
