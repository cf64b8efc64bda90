from contextlib import ExitStack

import pytest

from tests.support.pods import Fleet


@pytest.fixture(scope="module")
def validated_fleet(tmp_path_factory, minio):
    with ExitStack() as stack:
        made = Fleet(stack, tmp_path_factory.mktemp("fleet"), minio)
        made.validate()
        yield made
