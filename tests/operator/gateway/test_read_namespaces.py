"""Production reads what staging proved, through the real gateway."""

import pytest

from tests.core.world import FILES, new_id, unpack_files
from warmstart.model.messages import LeaseRequest
from warmstart.model.reports import Failed
from warmstart.reasons import Outcome, Publication, Reason

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]


@pytest.fixture
def staging(tenants):
    found = tenants()
    found.store = {"bucket": found.bucket()}
    found.own = found.cache(found.store)
    return found


def objects_of(tenant):
    return list(tenant.plane.registry(tenant.own).store.items(f"v1/{tenant.name}/"))


def test_only_a_validated_entry_is_read_and_nothing_is_written_there(staging, tenant):
    cache = tenant.cache(staging.store, readNamespaces=[staging.name])
    staging.agent(staging.own).build()
    assert tenant.agent(cache).acquire().reason is Reason.NO_ENTRY
    staging.agent(staging.own).start()
    before, agent = objects_of(staging), tenant.agent(cache)

    report = agent.start()

    [offer] = agent.client.prefetch().offers
    assert (report.outcome, offer.generation) == (Outcome.HIT, report.generation)
    assert unpack_files(offer.build.manifest, agent.client.blobs(offer.key, offer.generation)) == FILES
    assert agent.client.lease(LeaseRequest(new_id(), agent.factors, offer.generation)).refusal is Publication.READ_ONLY
    failed = {"key": offer.key, "factors": agent.factors, "generation": offer.generation}
    agent.client.report(Failed(new_id(), Reason.WARM_CRASH, **failed))
    assert objects_of(staging) == before


def test_without_the_setting_a_tenant_learns_nothing(staging, tenant):
    staging.validate(staging.own)
    offer, agent = staging.agent(staging.own).acquire().offer, tenant.agent(tenant.cache(staging.store))
    assert agent.start().reason is Reason.NO_ENTRY
    assert agent.client.blobs(offer.key, offer.generation).get(offer.build.manifest) is None
    assert tenant.start_status(tenant.agent(agent.pod, "other").start() and agent.pod)["differences"] == []


def test_a_namespaces_own_entry_comes_first(staging, tenant):
    cache = tenant.cache(staging.store, readNamespaces=[staging.name])
    tenant.agent(cache).build()
    staging.validate(staging.own)
    assert tenant.agent(cache).start().outcome is Outcome.TRIAL
