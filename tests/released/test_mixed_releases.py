"""Agents, gateways and `gc` of the first release and of this one, together on one API server and one bucket."""

import json
import os
import subprocess

import pytest

from tests.core.world import FILES, new_id, pack_files
from tests.released import first_release
from tests.support import control_plane
from tests.support.runs import WARMSTART
from tests.support.s3 import Server
from tests.support.tools import eventually
from warmstart.model.messages import AcquireRequest, Commit, LeaseRequest, PublisherInfo, Report
from warmstart.model.records import WRITER_VERSION
from warmstart.reasons import Outcome, Reason
from warmstart.registry.signed_documents import MAX_DOCUMENT_BYTES
from warmstart_agent.gateway_client import GatewayClient
from warmstart_operator.kube.client import secret_data

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]

FACTORS = {"config.model": "tiny"}


def old_pod(fleet):
    return fleet.pod(agent=first_release.python("-m", "warmstart_agent"))


def route(fleet, gateway):
    """The proxy takes the Service's place, and sends the agents to this replica."""
    fleet.gateway.upstream = f"127.0.0.1:{gateway.port}"


def client(fleet, gateway):
    return GatewayClient(gateway.url, gateway.ca_pem, fleet.token())


def start(pod):
    """How a start in this new pod went, once any cache of its own is published."""
    with pod:
        served, outcome = pod.serve_toy(), pod.outcome()
        assert served["restored"] != outcome.startswith("miss")
        if outcome == "miss no-entry":
            pod.until(lambda: "publishing: published" in pod.log)
        return outcome


def edit_record(fleet, **fields):
    registry, name = fleet.site.registry, fleet.site.scope.record(fleet.site.entry().key)
    body = json.loads(registry.store.get(name, MAX_DOCUMENT_BYTES).data)["body"] | fields
    registry.store.put(name, registry.keyring.seal(name, json.dumps(body).encode()))


def run_on_bucket(fleet, command, *arguments):
    """Runs a command of either release on the bucket, with the cluster's key and a grace period of one second."""
    key, policy = fleet.site.new_file("pem"), fleet.site.new_file("json")
    secret = fleet.plane.kube.get("secrets", control_plane.NAMESPACE, f"{control_plane.NAME}-signing")
    key.write_bytes(secret_data(secret)["current.pem"])
    policy.write_text(json.dumps({"retention": {"graceSeconds": 1}}))
    environment = os.environ | Server(fleet.s3.url).environment() | {"WARMSTART_SIGNING_KEY": str(key)}
    line = [*command, *arguments, "--store", str(fleet.site.registry.store), "--policy", policy, "--json"]
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_old_agents_publish_validate_and_hit_through_the_new_gateway_and_new_agents_hit_too(fleet):
    assert [start(old_pod(fleet)) for _ in range(3)] == ["miss no-entry", "trial trial-passed", "hit validated"]
    assert start(fleet.pod()) == "hit validated"
    assert (fleet.site.evidence(), fleet.site.entry().usage.hits) == (["published", "validated"], 2)


def test_an_old_agent_quarantines_a_bad_cache_of_a_new_one(fleet):
    fleet.publish()
    with old_pod(fleet) as pod:
        pod.start_toy(fault="crash").wait()
        assert pod.outcome() == "failed warm-crash"
        assert not pod.serve_toy(fault="crash")["restored"]
        assert pod.outcome(2) == "miss cold-retry"
        assert fleet.site.evidence()[:3] == ["published", "strike", "quarantined"]


def test_a_new_reason_reaches_a_new_agent_and_its_stand_in_an_old_one(fleet):
    fleet.publish()
    edit_record(fleet, min_writer=WRITER_VERSION + 1)
    assert start(fleet.pod()) == "miss newer-format"
    with old_pod(fleet) as pod:
        pod.serve_toy()
        assert pod.outcome() == "miss store-unavailable"
        assert "only by a newer warmstart" in pod.log


def test_an_old_agent_reads_an_error_that_has_a_new_reason(fleet):
    fleet.publish()
    edit_record(fleet, held="until noon")
    with old_pod(fleet) as pod:
        pod.serve_toy()
        pod.until(lambda: "publishing: error" in pod.log)
        assert "written by a newer warmstart" in pod.log.partition("publishing: error")[2]


def test_a_gateway_is_sent_a_stand_in_for_a_reason_that_it_does_not_know(fleet, old_gateway):
    for gateway, reason in ((old_gateway, Reason.NEWER_FORMAT), (fleet.plane.gateway, Reason("borrowed-kernels"))):
        client(fleet, gateway).report(Report(new_id(), Outcome.MISS, reason, factors=FACTORS))
    [entry] = fleet.site.registry.catalog.entries([fleet.site.scope])
    assert [each.reason for each in entry.usage.starts] == [Reason.STORE_UNAVAILABLE, Reason.AGENT_ERROR]
    assert "borrowed-kernels" not in fleet.plane.gateway.get("/metrics")[1]


@pytest.mark.parametrize("first", ["old", "new"])
def test_the_two_gateways_take_turns_on_one_entry_and_lose_no_start(fleet, old_gateway, first):
    gateways = [old_gateway, fleet.plane.gateway][:: 1 if first == "old" else -1]
    outcomes, graphs = [], []
    for gateway, pod in zip(gateways * 2, (fleet.pod, fleet.pod, fleet.pod, lambda: old_pod(fleet)), strict=True):
        route(fleet, gateway)
        outcomes.append(start(pod()))
        graphs.append(fleet.site.record().live()[0].build.graphs)
    assert outcomes == ["miss no-entry", "trial trial-passed", "hit validated", "hit validated"]
    usage = fleet.site.entry().usage
    assert [f"{each.outcome} {each.reason}" for each in usage.starts] == outcomes
    assert (usage.hits, fleet.site.evidence()) == (2, ["published", "validated"])
    assert "warmstart_starts_total{" in old_gateway.get("/metrics")[1]
    assert graphs == [int(first == "new"), 0, 0, 0]  # The old gateway drops this field, and the starts hit without it.


def test_each_gc_beside_the_others_gateway_deletes_only_what_nothing_refers_to(fleet, old_gateway):
    def generations():
        return {item.name.split("/")[-2] for item in fleet.site.registry.store.items(fleet.site.scope.folder("data"))}

    fleet.validate()
    validated, old_cli = fleet.site.record().validated.id, first_release.python("-m", "warmstart_cli")
    kept = {validated}
    for command, gateway in ((old_cli, fleet.plane.gateway), (WARMSTART, old_gateway)):
        agent, lease = client(fleet, gateway), LeaseRequest(new_id(), {"config.model": new_id()})
        key = agent.lease(lease).key
        manifest = pack_files(FILES, agent.blobs(key, lease.generation))
        pack_files(FILES, fleet.site.registry.blobs(fleet.site.scope, key, new_id()))

        [removal] = eventually(lambda command=command: run_on_bucket(fleet, command, "gc"))
        kept.add(lease.generation)
        assert (removal["why"], generations()) == ("abandoned upload", kept)
        agent.commit(Commit(key, lease.generation, PublisherInfo(manifest)))
        assert agent.acquire(AcquireRequest(new_id(), lease.factors)).offer.generation == lease.generation
        route(fleet, gateway)
        assert start(fleet.pod()) == "hit validated"
    assert [finding["ok"] for finding in run_on_bucket(fleet, old_cli, "verify")] == [True] * 3
