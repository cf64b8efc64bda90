"""The controller as a whole: its load on the API server, its liveness probe, and what it does after an outage."""

import signal
import time

import pytest

from tests.support import control_plane
from tests.support.tenants import Tenant
from warmstart_operator.api import names
from warmstart_operator.api.crds import CACHES

pytestmark = [pytest.mark.apiserver, pytest.mark.s3, pytest.mark.slow]

IDLE_SECONDS = 10


@pytest.mark.thorough
def test_an_idle_operator_makes_under_a_request_in_five_seconds(tenant, plane, controller):
    cache = tenant.cache()
    key = tenant.validate(cache)
    tenant.deployment("llm", cache)
    tenant.agent(tenant.replica("llm", cache)).start()
    tenant.deployment("idle", cache, 0, annotations={names.PREWARM: "true"})
    tenant.reported("llm", "PodsWarm")
    tenant.reported("idle", "Prewarming", names.PREWARMED_CONDITION)
    tenant.until(lambda: tenant.entry(key).get("hits") == 1)

    def requests_in(seconds):
        before = len(plane.audit_log())
        time.sleep(seconds)
        return [(event["verb"], event["requestURI"]) for event in plane.audit_log()[before:]]

    assert {event["user"]["username"].rpartition("-")[2] for event in plane.audit_log()} == {"gateway", "controller"}
    tenant.until(lambda: not requests_in(3), "the last changes are reconciled, and the pods marked as connected")
    # Watches are renewed every ten minutes, and an expired one lists again. Polling would show in every window.
    assert any(len(requests_in(IDLE_SECONDS)) < 0.2 * IDLE_SECONDS for _ in range(3)), requests_in(IDLE_SECONDS)


def test_a_stuck_reconciler_fails_the_liveness_probe(tenant, proxy, controller):
    controller.stop()
    controller.start(_STORE_STUCK_SECONDS=1)
    try:
        proxy.fail("stall")
        cache = tenant.cache({"endpoint": proxy.url})
        tenant.until(lambda: f"sync the CompileCache {cache}" in controller.get("/healthz")[1])
        assert controller.get("/healthz")[0] == 503
    finally:
        with controller.stopped():
            proxy.heal()


@pytest.mark.thorough
def test_sigterm_ends_the_controller_with_code_0(controller):
    try:
        assert controller.stop(signal.SIGTERM) == 0, controller.log[-3000:]
    finally:
        controller.start()


@pytest.mark.thorough
def test_changes_and_deletions_that_the_watches_missed_are_found(minio, tmp_path):
    with control_plane.running() as plane:
        plane.gateway.start()
        plane.controller.start(_SWEEP_SECONDS=2)
        tenant = Tenant(plane, minio, tmp_path)
        cache = tenant.cache()
        tenant.deployment("llm", cache)
        pod = tenant.replica("llm", cache)
        tenant.reported("llm", "PodsStarting")

        parts = (plane.gateway.process, plane.controller.process)
        for part in parts:
            part.send_signal(signal.SIGSTOP)
        plane.restart_api_server()
        tenant.kube.delete("pods", tenant.name, pod["metadata"]["name"])
        tenant.kube.patch(CACHES, None, cache, {"spec": {"mode": "Off"}})
        plane.restart_api_server()  # It forgets its history, so no watch can go on from where it was.
        for part in parts:
            part.send_signal(signal.SIGCONT)

        tenant.reported("llm", "NoPods")
        tenant.ready(cache, "ModeOff")
        tenant.until(lambda: tenant.pod(cache)["metadata"]["annotations"].get(names.SKIP_REASON) == "mode-off")
