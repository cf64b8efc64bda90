"""The gateway's API as agents call it, against a real API server and MinIO."""

import pytest

from tests.support import control_plane
from warmstart.errors import GatewayError
from warmstart.model.messages import AcquireRequest
from warmstart.reasons import Reason
from warmstart_agent.gateway_client import GatewayClient

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]


def test_an_agent_is_served_again_after_the_gateway_restarts(minio, tmp_path):
    plane = control_plane.shared()
    plane.gateway.start()
    namespace = plane.new_namespace()
    pod = plane.new_pod(namespace, plane.new_cache(minio, namespace))
    assert pod["metadata"]["labels"]["warmstart.dev/injected"] == "true"
    (tmp_path / "token").write_text(plane.token(pod))
    agent = GatewayClient(plane.gateway.url, plane.gateway.ca_pem, tmp_path / "token")
    request = AcquireRequest("0" * 16, {"config.model": "a"})
    with plane.gateway.stopped(), pytest.raises(GatewayError):
        agent.acquire(request)
    assert agent.acquire(request).reason is Reason.NO_ENTRY
