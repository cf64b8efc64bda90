"""The toy as a server: the vLLM adapter, the probe, the gate on clients' requests, and headless pods."""

import pytest

from tests.support.runs import completion
from tests.support.tools import free_port

pytestmark = pytest.mark.slow
RIGHT = -1.5


def serve(site, **settings):
    run = site.start_server(**settings)
    run.report()
    assert completion(run.port) == RIGHT
    run.stop()
    return run


def test_a_server_misses_is_tried_and_hits_with_its_answer_compared(site):
    runs = [serve(site) for _ in range(3)]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert (runs[2].reports[0]["proof"], runs[2].reports[0]["reached"][-1]) == ("compared", "serve_http")
    assert "could not" not in runs[2].log


def test_no_client_gets_the_answer_of_a_bad_cache(site):
    serve(site)
    run = site.start_server(fault="wrong")
    assert run.until(lambda: completion(run.port), pause=0.001) == RIGHT
    run.report(2)
    assert run.outcomes == ["failed wrong-answer", "miss cold-retry"]


def test_loading_weights_for_longer_than_the_hang_limit_is_no_hang(site):
    site.set_policy(limits={"hangSeconds": 1})
    serve(site)
    assert serve(site, weights_seconds=2.5).outcomes == ["trial trial-passed"]


def test_a_leader_and_its_headless_worker_each_hit_a_cache_of_their_own(site):
    seen = []
    for _ in range(3):
        pods, address = [], f"127.0.0.1:{free_port()}"
        for rank in range(2):
            site.workdir = site.folder / f"pod-{rank}"
            pods.append(site.start_server(nodes=2, node_rank=rank, leader=address))
        seen.append([pod.report()["outcome"] for pod in pods])
        assert completion(pods[0].port) == RIGHT
        pods[0].stop()
        pods[1].wait()
    assert seen == [["miss", "miss"], ["trial", "trial"], ["hit", "hit"]]
    assert [pod.reports[0]["proof"] for pod in pods] == ["compared", "warm-up"]
    assert sorted(entry.record.factors["place.first_rank"] for entry in site.entries()) == ["0", "1"]
