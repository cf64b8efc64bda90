"""One namespace's requests, and the API server's troubles, change nothing for the others."""

import asyncio
import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from harness.tools import eventually
from harness.workloads import note
from tests.support import control_plane
from tests.support.tenants import Tenant
from warmstart.errors import GatewayError
from warmstart.model.reports import Miss
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.gateway.lanes import Lanes


def test_a_lane_runs_at_most_its_width_and_drops_what_nobody_waits_for():
    release, ran = threading.Event(), []

    async def main():
        lanes = Lanes(2)
        busy = [asyncio.create_task(lanes.run("a", lambda n=n: (ran.append(n), release.wait(30)))) for n in range(9)]
        while len(ran) < 2:
            await asyncio.sleep(0.01)
        assert await lanes.run("b", lambda: "quiet") == "quiet"
        for task in busy:
            task.cancel()
        last = asyncio.create_task(lanes.run("a", release.is_set))
        await asyncio.sleep(0.05)
        release.set()
        assert await last

    asyncio.run(main())
    assert sorted(ran) == [0, 1]


@pytest.mark.apiserver
@pytest.mark.s3
def test_a_namespace_whose_requests_all_stall_holds_up_no_other(tenants, proxy):
    busy, quiet = tenants(), tenants()
    cache = busy.cache({"endpoint": proxy.url}, namespaces=[busy.name, quiet.name])
    agents, witness = [busy.agent(cache, str(number)) for number in range(20)], quiet.agent(cache)
    proxy.fail("stall", busy.name)
    with ThreadPoolExecutor(len(agents)) as pool:
        waiting = [pool.submit(agent.acquire) for agent in agents]
        eventually(lambda: proxy.failures >= 16)
        assert witness.acquire().reason is Reason.NO_ENTRY
        assert not any(each.done() for each in waiting)
        proxy.heal()
        proxy.closed.set()


@pytest.mark.apiserver
@pytest.mark.s3
@pytest.mark.thorough
def test_an_outage_of_the_api_server_loses_no_report_and_keeps_no_agent_out(minio, tmp_path):
    with control_plane.running() as plane:
        plane.gateway.start()
        tenant = Tenant(plane, minio, tmp_path)
        cache = tenant.cache(namespaces=["*"])
        agent, ca_pem = tenant.agent(cache), plane.gateway.ca_pem
        grant = agent.acquire()
        report = Miss(agent.start_id, grant.reason, key=grant.key, factors=agent.factors)
        plane.stop_api_server()
        with pytest.raises(GatewayError):
            agent.client.report(report)
        pod = {"metadata": {"annotations": {names.CACHE: cache}}, "spec": {"containers": [{"name": "engine"}]}}
        review = {"request": {"uid": "1", "namespace": "unseen", "object": pod}}
        answer = urllib3.PoolManager(ca_cert_data=ca_pem).request("POST", f"{plane.gateway.url}/mutate", json=review)
        assert b"initContainers" in base64.b64decode(answer.json()["response"]["patch"])
        plane.restart_api_server()
        agent.client.report(report), agent.client.report(report)
        assert note(tenant.fresh("pods", agent.pod))["reason"] == "no-entry"
        counted = [
            line for line in plane.gateway.get("/metrics")[1].splitlines() if line.startswith("warmstart_starts")
        ]
        assert (len(tenant.events("WarmstartMiss")), [line.split()[-1] for line in counted]) == (1, ["1.0"])
