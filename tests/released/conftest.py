from contextlib import ExitStack

import pytest

from tests.released import first_release
from tests.support import control_plane
from tests.support.pods import Fleet
from tests.support.runs import Process
from tests.support.tools import eventually

# The first release runs only in a pod. This gives it a kubeconfig, and addresses on loopback in place of its Service.
_GATEWAY = """
import functools, os
from aiohttp import web
from kubernetes import config
from warmstart_operator import __main__, monitoring, settings
from warmstart_operator.gateway import server
config.load_incluster_config = lambda into: config.load_kube_config(os.environ["KUBECONFIG"], None, into)
settings.Settings.host = os.environ["WARMSTART_ADDRESS"]
web.TCPSite = functools.partial(web.TCPSite, host=settings.Settings.host)
server.PORT, monitoring.PORT = (int(os.environ[f"WARMSTART_{name}_PORT"]) for name in ("HTTPS", "METRICS"))
__main__.main("gateway")
"""


@pytest.fixture
def fleet(tmp_path, minio):
    first_release.source()
    with ExitStack() as stack:
        yield Fleet(stack, tmp_path, minio)


@pytest.fixture
def old_gateway(fleet, tmp_path):
    """A replica of the first release beside the fleet's own gateway. It starts later, so it knows the CompileCache."""
    replica = control_plane.OperatorProcess(fleet.plane, "gateway")
    process = Process(first_release.python("-c", _GATEWAY), replica.environment, tmp_path / "old-gateway.log")
    try:
        eventually(lambda: replica.get("/healthz")[0] == 200 or not process.running, 120, "the old gateway is ready")
        assert process.running, process.log
        yield replica
    finally:
        process.kill()
