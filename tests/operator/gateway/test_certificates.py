from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from warmstart_operator.gateway.certificates import renewed

HOSTS = ["warmstart.system.svc", "10.0.0.9"]
DAY_ONE = datetime(2030, 1, 1, tzinfo=UTC)


def verify(data, authorities, now):
    policy = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(authorities))).time(now)
    return policy.build_server_verifier(x509.DNSName(HOSTS[0])).verify(
        x509.load_pem_x509_certificate(data["tls.crt"]), []
    )


def test_nothing_changes_while_nothing_is_due():
    data = renewed({}, HOSTS, DAY_ONE)
    assert renewed(data, HOSTS, DAY_ONE + timedelta(days=59)) == data
    assert renewed(data, HOSTS[:1], DAY_ONE) == data


def test_over_twenty_years_a_pod_of_twenty_months_always_trusts_the_gateway():
    data, bundles = {}, []
    for month in range(240):
        now = DAY_ONE + timedelta(days=30 * month)
        data = renewed(data, HOSTS, now)
        bundles.append(data["ca.crt"])
        assert verify(data, bundles[max(month - 20, 0)], now + timedelta(days=29))
    with pytest.raises(VerificationError):
        verify(data, bundles[0], now)


@pytest.mark.parametrize("name", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
def test_a_damaged_secret_is_issued_anew(name):
    data = renewed({**renewed({}, HOSTS, DAY_ONE), name: b"garbage"}, HOSTS, DAY_ONE)
    assert verify(data, data["ca.crt"], DAY_ONE)
    assert b"PRIVATE KEY" in data["tls.key"]


def test_a_new_address_gets_a_new_leaf_under_the_same_authority():
    old = renewed({}, HOSTS[:1], DAY_ONE)
    new = renewed(old, HOSTS, DAY_ONE)
    assert (new["ca.crt"] == old["ca.crt"], new["tls.crt"] == old["tls.crt"]) == (True, False)
