"""Real vLLM in tensor parallel over two pods. The tests stand in for LeaderWorkerSet's controller."""

import json

import pytest

from harness.cluster import variables
from harness.engines import ON_THE_CPU, PATIENCE, PLUGIN
from harness.tools import vllm
from harness.workloads import leader_worker_set, real_vllm
from tests.support.results import record

pytestmark = [pytest.mark.cluster, pytest.mark.models, pytest.mark.xdist_group("cluster")]

QUESTION = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 1}


def half(cluster, *flags, **settings):
    template = real_vllm(cluster, packages=[PLUGIN])
    [container] = template["spec"]["containers"]
    sizes = ["--max-model-len=128", "--max-num-seqs=4", "--max-num-batched-tokens=128"]
    place = [
        "-tp=2",
        "--nnodes=$(LWS_GROUP_SIZE)",
        "--node-rank=$(LWS_WORKER_INDEX)",
        "--master-addr=$(LWS_LEADER_ADDRESS)",
    ]
    container["command"] = [str(vllm() / "bin/vllm"), "serve", str(vllm() / "model"), *sizes, *place, *flags]
    settings = {**ON_THE_CPU, "GLOO_SOCKET_IFNAME": "eth0", "VLLM_NO_USAGE_STATS": "1", **settings}
    del settings["VLLM_HOST_IP"], container["readinessProbe"]
    own = {"name": "VLLM_HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    container["env"] += [own, *variables(**settings)]
    return template


def server(cluster, **settings):
    return leader_worker_set("llm", half(cluster, "--headless", **settings), half(cluster))


def remove(space, names):
    space.kubectl("delete", "pod", *names, "--grace-period=20")


def test_after_a_prewarm_no_pod_of_two_servers_compiles_and_a_worker_s_wrong_kernel_reaches_no_client(cluster, space):
    shown = space.warmstart("prewarm", "-f", "-", stdin=json.dumps(server(cluster))).stderr
    assert (shown.count("The cache is published"), shown.count("trial-passed")) >= (2, 2), shown

    groups = [space.play_group(server(cluster), index) for index in range(2)]
    starts = [space.start_of(name, PATIENCE) for names in groups for name in names]
    assert [start["outcome"] for start in starts] == ["hit"] * 4, starts
    assert [start["message"] for start in starts if "in series" in start["message"]] == []
    first, second = (space.ask(names[0], "/v1/completions", QUESTION)["choices"][0] for names in groups)
    assert first == second
    for role, start, proof in zip(("leader", "headless worker"), starts, ("compared", "warm-up"), strict=False):
        evidence = "agree with a cold start's" if proof == "compared" else "its leader answered well"
        assert evidence in space.warmstart("show", start["key"]).stdout
        found = {"starts": ["miss", "trial", "hit"], "proof": proof, "same_answer": first == second}
        record("servers", f"Tensor parallel in a cluster, the {role}", **found)
    remove(space, [*groups[0], *groups[1]])

    # The plugin makes the worker's output wrong whenever it has loaded a cache.
    faulty = server(cluster, FAULT="skew")
    names = space.play_group(faulty)
    assert space.start_of(names[0], PATIENCE)["reason"] == "wrong-answer"
    remove(space, names)

    space.warmstart("delete", starts[0]["key"])
    leader, _ = space.play_group(faulty, 1)
    assert "The engine is ended" in space.start_of(leader, PATIENCE)["message"]
    space.until(lambda: space.get("pod", leader)["status"]["phase"] == "Failed")
    assert "Application startup complete" not in space.kubectl("logs", leader, "-c", "vllm")
