"""A signing key and a certificate that an admin supplies."""

from datetime import UTC, datetime

import pytest

from tests.support.control_plane import AGENT_IMAGE
from warmstart.errors import WarmstartError
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_operator import signing_keys
from warmstart_operator.gateway import certificates
from warmstart_operator.gateway.tls import Tls
from warmstart_operator.kube.client import with_data
from warmstart_operator.settings import Settings

pytestmark = pytest.mark.apiserver


@pytest.fixture
def settings(plane):
    supplied = {"supplied_signing_secret": "mine", "supplied_tls_secret": "mine"}
    return Settings(plane.new_namespace(), "other", AGENT_IMAGE, address="127.0.0.1", **supplied)


def supply(plane, settings, data):
    plane.kube.delete("secrets", settings.namespace, "mine")
    return plane.kube.create("secrets", settings.namespace, with_data({"metadata": {"name": "mine"}}, data))


def test_the_signing_key_is_used_and_never_made_or_rotated(plane, settings):
    with pytest.raises(WarmstartError, match=r"create it with current\.pem"):
        signing_keys.load(plane.kube, settings, create=True)
    supply(plane, settings, {"current.pem": (key := new_private_key())})
    assert signing_keys.load(plane.kube, settings, create=True).public[0] == Keyring(key).public
    with pytest.raises(WarmstartError, match="is yours"):
        signing_keys.rotate(plane.kube, settings)


def test_a_certificate_is_used_as_it_is_and_a_bad_one_does_not_replace_it(plane, settings):
    def issued(host):
        return certificates.renewed({}, [host], datetime.now(UTC))

    good, other, tls = issued("127.0.0.1"), issued("127.0.0.1"), Tls(plane.kube, settings)
    del good["ca.key"]
    secret = supply(plane, settings, good)
    tls.refresh()
    assert plane.kube.get("secrets", settings.namespace, "mine") == secret
    for bad in ({}, issued("elsewhere"), *({**good, name: other[name]} for name in good), {**good, "ca.crt": b"text"}):
        supply(plane, settings, bad)
        with pytest.raises(WarmstartError, match=r"needs tls\.crt for 127"):
            tls.refresh()
        assert tls.gateway.ca_pem == good["ca.crt"].decode()
