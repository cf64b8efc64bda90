"""The gateway follows its Secrets and its webhook's configuration."""

import base64
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from tests.support.control_plane import NAME, NAMESPACE
from warmstart.reasons import Reason
from warmstart_operator.gateway import certificates
from warmstart_operator.gateway.tls import WEBHOOKS
from warmstart_operator.kube.client import STRATEGIC, secret_data, with_data

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]


def test_a_certificate_near_its_end_is_renewed_under_running_agents(tenant, plane):
    def served():
        return ssl.get_server_certificate(("127.0.0.1", plane.gateway.port))

    agent, before = tenant.agent(tenant.cache()), served()
    secret = tenant.kube.get("secrets", NAMESPACE, f"{NAME}-tls")
    authority = {name: value for name, value in secret_data(secret).items() if name.startswith("ca.")}
    aged = certificates.renewed(authority, ["127.0.0.1"], datetime.now(UTC) - timedelta(days=80))
    tenant.kube.replace("secrets", NAMESPACE, with_data(secret, aged))
    tenant.until(lambda: served() != before, "another certificate is served")
    assert x509.load_pem_x509_certificate(served().encode()).not_valid_after_utc > datetime.now(UTC) + timedelta(
        days=80
    )
    assert agent.acquire().reason is Reason.NO_ENTRY


def test_a_ca_bundle_that_was_overwritten_is_put_back(tenant, plane):
    before = plane.gateway.ca_pem
    hook = {"name": "inject.warmstart.dev", "clientConfig": {"caBundle": base64.b64encode(b"stale").decode()}}
    assert tenant.kube.patch(WEBHOOKS, None, NAME, {"webhooks": [hook]}, STRATEGIC)
    tenant.until(lambda: plane.gateway.ca_pem == before)
    tenant.until(plane.gateway.is_called)


def test_after_the_signing_key_is_lost_entries_are_used_only_if_their_key_is_trusted(tenant, plane):
    cache = tenant.cache()
    tenant.validate(cache)
    agent, public = tenant.agent(cache), plane.registry(cache).keyring.public
    tenant.kube.delete("secrets", NAMESPACE, f"{NAME}-signing")
    tenant.until(lambda: agent.acquire().reason is Reason.UNTRUSTED)
    tenant.kube.patch("compilecaches", None, cache, {"spec": {"trustedKeys": [public]}})
    tenant.until(lambda: agent.acquire().reason is Reason.VALIDATED)
