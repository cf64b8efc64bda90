"""One real vLLM server over two pods, as a LeaderWorkerSet runs it. `make test-models` runs this."""

import pytest

from harness.engines import ON_THE_CPU, PATIENCE
from harness.tools import vllm
from harness.workloads import pod, real_vllm
from tests.support.results import record

pytestmark = [pytest.mark.cluster, pytest.mark.models, pytest.mark.xdist_group("cluster")]

QUESTION = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 1}


def half(cluster, rank, leader):
    template = real_vllm(cluster)
    [container] = template["spec"]["containers"]
    sizes = ["--max-model-len=128", "--max-num-seqs=4", "--max-num-batched-tokens=128"]
    place = ["-tp=2", "--nnodes=2", f"--node-rank={rank}", f"--master-addr={leader}", *["--headless"] * rank]
    container["command"] = [str(vllm() / "bin/vllm"), "serve", str(vllm() / "model"), *sizes, *place]
    settings = {**ON_THE_CPU, "GLOO_SOCKET_IFNAME": "eth0", "VLLM_NO_USAGE_STATS": "1"}
    container["env"] = [
        {"name": "VLLM_HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        *({"name": name, "value": value} for name, value in settings.items() if name != "VLLM_HOST_IP"),
    ]
    del container["readinessProbe"]
    return template


def start_both(space, turn):
    names = leader, worker = f"leader-{turn}", f"worker-{turn}"
    space.apply(pod(leader, half(space.cluster, 0, "$(VLLM_HOST_IP)")))
    address = space.until(lambda: space.get("pod", leader)["status"].get("podIP"))
    space.apply(pod(worker, half(space.cluster, 1, address)))
    starts = [space.start_of(name, PATIENCE) for name in names]
    assert "failed" not in [start["outcome"] for start in starts], [space.kubectl("logs", name) for name in names]
    answer = space.ask(leader, "/v1/completions", QUESTION)["choices"][0]
    assert turn or [space.publication(name) for name in names] == ["published", "published"]
    space.kubectl("delete", "pod", *names, "--grace-period=1")
    return starts, answer


def test_a_leader_and_a_headless_worker_each_miss_are_tried_and_hit(space):
    rounds, answers = zip(*(start_both(space, turn) for turn in range(3)), strict=True)

    same = answers[0] == answers[1] == answers[2]
    found = {}
    for role, starts in zip(("leader", "headless worker"), zip(*rounds, strict=True), strict=True):
        shown = space.warmstart("show", starts[0]["key"]).stdout
        proof = "compared" if "agree with a cold start's" in shown else "warm-up" * ("warm-up alone" in shown)
        found[role] = ([start["outcome"] for start in starts], proof)
        record(
            "servers", f"Tensor parallel in a cluster, the {role}", starts=found[role][0], proof=proof, same_answer=same
        )
    outcomes = ["miss", "trial", "hit"]
    assert found == {"leader": (outcomes, "compared"), "headless worker": (outcomes, "warm-up")}
    assert same
    assert rounds[0][0]["key"] != rounds[0][1]["key"]
