"""Whatever is down or slow, a pod's engine starts and answers, and nothing stays stuck."""

import json
import time

import pytest
from msgspec.structs import replace

from harness.runs import PROMISED_DELAY, assert_cold_in_time
from harness.tools import free_port
from warmstart.policy import Limits
from warmstart.stores import s3

pytestmark = [pytest.mark.slow, pytest.mark.s3, pytest.mark.apiserver, pytest.mark.xdist_group("outages")]
RIGHT = [-1.5, -1.5]


@pytest.fixture
def net(validated_fleet):
    """No outage may cost the validated entry anything."""
    before = validated_fleet.site.record()
    yield validated_fleet
    validated_fleet.s3.heal()
    validated_fleet.gateway.heal()
    validated_fleet.set_limits()
    assert validated_fleet.site.record() == before


@pytest.mark.thorough
def test_a_store_that_never_answers_delays_a_start_by_the_default_wait_alone(net):
    net.s3.fail("stall")
    with net.pod() as pod:
        served = pod.serve_toy()
        assert (served["restored"], served["answer"]) == (False, RIGHT)
        assert Limits().wait_seconds - 1 < served["seconds"] < PROMISED_DELAY
        net.s3.heal()


@pytest.mark.parametrize(
    ("where", "fault", "matching", "reason"),
    [
        ("s3", "down", "/data/", "store-unavailable"),
        ("s3", "refuse", "/data/", "store-unavailable"),
        ("s3", "cut", "/data/", "store-unavailable"),
        ("s3", "garble", "X-Amz-Signature", "damaged-object"),
        ("s3", "stall", "/data/", "deadline"),
        ("gateway", "down", "", "gateway-unavailable"),
        ("gateway", "refuse", "", "gateway-unavailable"),
        ("gateway", "cut", "", "gateway-unavailable"),
        ("gateway", "stall", "acquire", "deadline"),
    ],
)
@pytest.mark.thorough
def test_a_pod_starts_cold_when_s3_or_the_gateway_fails_and_its_report_arrives_later(
    net, where, fault, matching, reason
):
    if fault == "stall":
        net.set_limits(waitSeconds=1)
    proxy, began = getattr(net, where), time.time()
    proxy.fail(fault, matching)
    with net.pod() as pod:
        assert_cold_in_time(pod.serve_toy())
        assert pod.outcome() == f"miss {reason}"
        proxy.heal()
        pod.until(lambda: [s for s in net.site.entry().usage.starts if s.at > began and s.reason == reason])
        assert "Signature" not in pod.log


def test_a_gateway_that_is_not_there_costs_a_cold_start(net):
    url, net.gateway.url = net.gateway.url, f"http://127.0.0.1:{free_port()}"
    try:
        with net.pod() as pod:
            assert_cold_in_time(pod.serve_toy())
            assert pod.outcome() == "miss gateway-unavailable"
    finally:
        net.gateway.url = url


def test_an_expired_url_is_replaced(net, monkeypatch):
    def make_brief(body):
        link = json.loads(body)
        name = link["url"].partition("?")[0].split("/", 4)[4]
        return json.dumps({**link, "url": net.site.registry.store.link("GET", name, 0).url}).encode()

    monkeypatch.setattr(s3, "LINK_SECONDS", 1)
    net.gateway.fail(make_brief, "/v1/link", times=1)
    net.s3.answered.clear()
    net.s3.fail(2.1, "X-Amz-Expires=1&", times=1)
    with net.pod() as pod:
        pod.serve_toy()
        assert pod.outcome() == "hit validated"
    assert [status for _, path, status in net.s3.answered if "X-Amz-Expires=1&" in path] == [403]


def test_a_dead_agent_costs_the_wait_and_its_late_answer_changes_nothing(net):
    net.set_limits(waitSeconds=1)
    with net.pod() as pod:
        pod.agents[0].kill()
        engine = pod.start_toy()
        assert_cold_in_time(engine.until(lambda: engine.served)[0])
        pod.start_agent()
        assert pod.outcome() == "miss deadline"


def test_a_publish_that_fails_is_tried_again(fleet):
    fleet.s3.fail("refuse", "X-Amz-Signature")
    with fleet.pod() as pod:
        pod.serve_toy()
        pod.until(lambda: "publishing: error" in pod.log)
        fleet.s3.heal()
        pod.until(lambda: fleet.site.state() == "Candidate")


@pytest.mark.thorough
def test_a_publisher_that_vanishes_loses_its_lease_to_the_next(fleet):
    site = fleet.site
    fleet.set_limits(leaseSeconds=3)
    fleet.s3.fail("stall", "X-Amz-Signature")
    with fleet.pod() as pod:
        pod.serve_toy()
        abandoned = pod.until(lambda: site.entries() and site.record().upload)
    fleet.s3.heal()
    with fleet.pod() as pod:
        pod.serve_toy()
        published = pod.until(lambda: site.record().candidate)
    assert published.id != abandoned.generation
    assert published.published_at >= abandoned.expires_at


def test_a_trial_that_vanishes_loses_its_slot_to_the_next(fleet):
    site = fleet.site
    fleet.set_limits(maxTrials=1)
    fleet.publish()
    with fleet.pod() as pod:
        pod.start_toy(fault="hang").says("toy: hanging")
    with fleet.pod() as pod:
        pod.serve_toy()
        assert pod.outcome() == "miss awaiting-trial"
    (start,) = site.record().candidate.trials
    expired = replace(site.record().candidate, trials={start: time.time() - 1})
    site.registry.records.change(site.scope.record(site.entry().key), lambda r: replace(r, candidate=expired))
    with fleet.pod() as pod:
        pod.serve_toy()
        assert pod.outcome() == "trial trial-passed"
