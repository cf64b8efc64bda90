"""The gateway's API as agents call it, against a real API server and MinIO."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.core.world import new_id, publish_bytecode
from warmstart.errors import GatewayError, RefusedError, StoreError
from warmstart.model.messages import AcquireRequest, Damage, InputsRequest, LaunchRequest, LaunchResult, LeaseRequest
from warmstart.model.reports import Failed, Miss
from warmstart.reasons import Reason
from warmstart.registry.paths import Scope
from warmstart_operator.api.crds import CACHES

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]


def test_an_agent_is_served_again_after_the_gateway_restarts(tenant, plane):
    agent = tenant.agent(tenant.cache())
    assert agent.pod["metadata"]["labels"]["warmstart.dev/injected"] == "true"
    with plane.gateway.stopped(), pytest.raises(GatewayError):
        agent.acquire()
    assert agent.acquire().reason is Reason.NO_ENTRY


def test_a_start_is_shown_on_its_pod_in_an_event_and_in_the_metrics_once(tenant, plane):
    agent = tenant.agent(tenant.cache())
    report = agent.start()
    agent.client.report(report)
    status = tenant.start_status(agent.pod)
    assert (status["outcome"], status["reason"], status["key"]) == ("miss", "no-entry", report.key)
    assert len(tenant.events("WarmstartMiss")) == 1
    lines = plane.gateway.get("/metrics")[1].splitlines()
    [counted] = [line for line in lines if line.startswith("warmstart_starts_total") and tenant.name in line]
    assert counted.endswith(" 1.0")


def test_the_failure_of_a_pod_that_is_being_evicted_blames_no_cache(tenant):
    cache = tenant.cache()
    tenant.validate(cache)
    agent = tenant.agent(cache)
    grant = agent.acquire()
    tenant.set_status("pods", agent.pod, conditions=[{"type": "DisruptionTarget", "status": "True"}])
    crash = {"key": grant.key, "generation": grant.offer.generation}
    agent.client.report(Failed(agent.start_id, Reason.WARM_CRASH, **crash))
    assert tenant.start_status(agent.pod)["reason"] == "interrupted"


def test_a_launch_that_ends_with_its_pod_does_not_cost_the_command_its_plan(tenant):
    cache, command = tenant.cache(), "c" * 64
    leaving, failing = tenant.agent(cache), tenant.agent(cache)
    tenant.set_status("pods", leaving.pod, conditions=[{"type": "DisruptionTarget", "status": "True"}])
    withheld = []
    for agent in (leaving, failing):
        agent.client.launched(LaunchResult(command, had_plan=True, factors={}))
        withheld.append(agent.client.launch(LaunchRequest(command)).is_withheld)
    assert withheld == [False, True]


@pytest.mark.thorough
def test_a_stalled_bucket_holds_up_only_its_own_pods(tenant, proxy):
    stalled, healthy = tenant.agent(tenant.cache({"endpoint": proxy.url})), tenant.agent(tenant.cache())
    proxy.fail("stall")
    with ThreadPoolExecutor(20) as pool:
        waiting = [pool.submit(stalled.client.prefetch) for _ in range(20)]
        try:
            tenant.until(lambda: proxy.failures >= 16, "every thread of that CompileCache waits")
            assert healthy.client.prefetch().offers == []
            assert not any(each.done() for each in waiting)
        finally:
            proxy.heal()
            proxy.closed.set()


def test_each_mode_reaches_running_pods(tenant):
    def switch(mode):
        tenant.kube.patch(CACHES, None, cache, {"spec": {"mode": mode}})

    def reason():
        try:
            return agent.acquire().reason
        except RefusedError as refusal:
            return refusal.reason

    cache = tenant.cache()
    tenant.validate(cache)
    agent, lease = tenant.agent(cache), LeaseRequest("1" * 16, {"config.model_config.model": "new"})
    switch("Observe")
    tenant.until(lambda: reason() is Reason.OBSERVE_ONLY)
    switch("Off")
    tenant.until(lambda: reason() is Reason.MODE_OFF)
    switch("ReadOnly")
    tenant.until(lambda: reason() is Reason.VALIDATED)
    assert agent.client.lease(lease).refusal == "read-only"


def test_a_store_that_cannot_be_used_is_named(tenant):
    for store, cause in (({"bucket": "absent"}, "NoSuchBucket"), ({"credentialsSecret": "absent"}, "is missing")):
        with pytest.raises(StoreError, match=cause):
            tenant.agent(tenant.cache(store)).acquire()


def test_namespaces_share_entries_only_where_the_compilecache_says_so(tenants):
    owner, other = tenants(), tenants()
    for shared in (False, True):
        cache = owner.cache(namespaces=[owner.name, other.name], shareAcrossNamespaces=shared)
        key = owner.validate(cache)
        offer, guest = owner.agent(cache).acquire().offer, other.agent(cache)
        assert guest.acquire().reason is (Reason.VALIDATED if shared else Reason.NO_ENTRY)
        assert (guest.client.blobs(key, offer.generation).get(offer.build.manifest) is not None) == shared


def test_only_a_token_that_is_bound_to_a_pod_and_meant_for_warmstart_is_accepted(tenant, plane):
    cache = tenant.cache()
    pod, gone = tenant.pod(cache), tenant.pod(cache)
    unbound = plane.account_token(tenant.name, "default", audiences=["warmstart"])
    tokens = [unbound, plane.token(pod, plane.url), plane.token(gone), "nonsense"]
    tenant.kube.delete("pods", tenant.name, gone["metadata"]["name"])
    for token in tokens:
        with pytest.raises(GatewayError, match="token"):
            tenant.client(token).prefetch()
    assert tenant.client(plane.token(pod)).prefetch().offers == []


def test_a_malformed_or_unknown_request_is_refused_with_the_cause(tenant):
    client = tenant.agent(tenant.cache()).client
    with pytest.raises(RefusedError, match=r"malformed.*start"):
        client.call("acquire", {"factors": {}}, object)
    with pytest.raises(RefusedError, match="upgrade the operator"):
        client.call("later", {}, object)


def test_a_group_s_failure_on_a_read_only_bucket_outlives_the_gateway(tenant, plane):
    cache = tenant.cache()
    tenant.validate(cache)
    plane.kubectl("patch", "compilecache", cache, "--type=merge", "-p", '{"spec": {"mode": "ReadOnly"}}')
    labels = {f"leaderworkerset.sigs.k8s.io/{name}": "0" for name in ("name", "group-index", "worker-index")}
    with plane.gateway.stopped():
        pass  # It starts with the new mode.
    agent = tenant.agent(tenant.pod(cache, labels=labels))
    grant = agent.acquire()
    crash = {"key": grant.key, "generation": grant.offer.generation, "factors": {"a": "b"}}
    agent.client.report(Failed(agent.start_id, Reason.WARM_CRASH, **crash))
    with plane.gateway.stopped():
        pass
    assert tenant.agent(tenant.pod(cache, labels=labels)).acquire().reason is Reason.COLD_RETRY


def test_inputs_loans_and_damage_go_through_the_gateway(tenant, plane):
    cache = tenant.cache()
    key, agent, builds = tenant.validate(cache), tenant.agent(cache), {"build.warmstart": "2"}
    client = agent.client
    assert client.lease(LeaseRequest(new_id(), agent.factors, inputs=["triton"])).refusal == "exists"
    assert client.inputs(InputsRequest(agent.factors)).inputs == client.prefetch().inputs == ["triton"]
    [loan] = client.borrow(AcquireRequest(new_id(), {**agent.factors, "config.batch": "2"})).loans
    assert (loan.offer.key, loan.inputs) == (key, ["triton"])
    scope = Scope(tenant.name)
    for part, folder, factors in ((client, scope, agent.factors), (client.for_builds(), scope.for_builds(), builds)):
        offer = loan.offer if part is client else publish_bytecode(part, builds)
        plane.registry(cache).store.delete(folder.generation(offer.key, offer.generation) + offer.build.manifest)
        part.damaged(Damage(offer.key, offer.generation, offer.build.manifest))
        assert part.acquire(AcquireRequest(new_id(), factors)).offer is None


def test_a_reason_that_this_release_does_not_know_is_shown_and_makes_no_series(tenant, plane):
    agent = tenant.agent(tenant.cache())
    agent.client.report(Miss(new_id(), Reason("borrowed-kernels"), factors=agent.factors))
    assert tenant.start_status(agent.pod)["reason"] == "borrowed-kernels"
    assert "borrowed-kernels" not in plane.gateway.get("/metrics")[1]


@pytest.mark.parametrize("owner", ["Job/eval-{}", ""], ids=["Jobs", "bare pods"])
def test_workloads_that_run_once_stop_publishing_keys_that_never_repeat(tenant, owner):
    def refusal(number, model="tiny"):
        agent = tenant.agent(tenant.pod(cache, owner=owner.format(number)), model)
        agent.factors["env.RUN"] = str(number)
        agent.start()
        lease = agent.client.lease(LeaseRequest(new_id(), agent.factors))
        assert not lease.refusal or "env.RUN" in lease.detail
        return lease.refusal

    cache = tenant.cache()
    assert [refusal(number) for number in range(5)] == [None] * 3 + ["key-never-repeats"] * 2
    assert (refusal(5, "another model"), refusal(4)) == (None, None)
