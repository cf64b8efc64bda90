from contextlib import ExitStack

import pytest

from tests.support.pods import Fleet
from tests.support.runs import Site


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def fleet(tmp_path, minio):
    with ExitStack() as stack:
        yield Fleet(stack, tmp_path, minio)


@pytest.fixture(scope="module")
def validated_fleet(tmp_path_factory, minio):
    with ExitStack() as stack:
        made = Fleet(stack, tmp_path_factory.mktemp("fleet"), minio)
        made.validate()
        yield made
