import signal
import tempfile
from collections import Counter
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from harness.isolation import isolate
from harness.runs import Site
from harness.tools import LEFT_OUT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_home = tempfile.TemporaryDirectory(prefix="warmstart-tests-")
isolate(_home.name)
# A shell starts a background job with SIGINT ignored, and each program that a test runs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that the workers finish together."""
    items.sort(key=lambda item: not (item.get_closest_marker("vllm") or item.get_closest_marker("sglang")))


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(each.longrepr[2].removeprefix("Skipped: ") for each in terminalreporter.stats.get("skipped", []))
    if reasons:
        terminalreporter.section("left out")
        for reason, count in reasons.most_common():
            terminalreporter.line(
                f"{count:4} {'test needs' if count == 1 else 'tests need'} {reason.removeprefix(LEFT_OUT)}"
            )
        terminalreporter.line("docs/contributing.md says how to get these.")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from harness import s3

    with s3.serve("minio", tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def fleet(tmp_path, minio):
    from tests.support.pods import Fleet  # As above.

    with ExitStack() as stack:
        yield Fleet(stack, tmp_path, minio)
