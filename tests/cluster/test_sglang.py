"""Real SGLang in annotated pods. The tests stand in for LeaderWorkerSet's controller."""

import json

import pytest

from harness.cluster import ENGINE_IMAGE, variables
from harness.engines import PATIENCE, PLUGIN
from harness.tools import model
from harness.workloads import deployment, leader_worker_set, real_sglang
from tests.support.results import record

pytestmark = [pytest.mark.cluster, pytest.mark.sglang, pytest.mark.thorough, pytest.mark.xdist_group("cluster")]

QUESTION = {"model": "tiny", "prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 1}


def answer(space, name):
    space.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=100s")
    return space.ask(name, "/v1/completions", QUESTION)["choices"][0]


@pytest.mark.timeout(2400)
def test_a_pretrained_model_beside_a_proxy_misses_is_tried_by_a_job_and_hits(cluster, space):
    template = real_sglang(cluster, "--enable-torch-compile", "--model-path", str(model("chat")))
    volume, mount = cluster.host_volume("model", model("chat"))
    [engine] = template["spec"]["containers"]
    template["spec"]["volumes"].append(volume), engine["volumeMounts"].append(mount)
    template["spec"]["containers"].insert(0, {"name": "proxy", "image": ENGINE_IMAGE, "command": ["sleep", "9999"]})
    template["spec"]["terminationGracePeriodSeconds"] = 15
    template["metadata"]["annotations"]["warmstart.dev/cache"] = space.cache(validation="Job")
    space.apply(deployment("llm", template))
    [first] = space.until(lambda: space.pods("llm"))
    miss, cold = space.start_of(first, 2 * PATIENCE), answer(space, first)

    space.until(lambda: space.entry(miss["key"]).get("state") == "Validated", "a Job validates it", PATIENCE)
    second = space.next_pod("llm")
    hit, warm = space.start_of(second, PATIENCE), answer(space, second)

    entry = space.entry(miss["key"])
    starts = [start["outcome"] for start in entry["starts"]]
    record("sglang", "SmolLM2-135M-Instruct in a cluster, with a Job's trial", **outcome(starts, cold == warm))
    assert (miss["outcome"], hit["outcome"], entry["engine"], cold) == ("miss", "hit", "sglang", warm)
    assert entry["evidence"][1]["by"].startswith("warmstart-validate-")
    assert entry["evidence"][1]["detail"] == "its answers agree with a cold start's"
    assert "in series" not in hit["message"]
    counted = [line for text in cluster.metrics("gateway") for line in text.splitlines() if space.name in line]
    assert [line for line in counted if 'engine="sglang"' in line and 'outcome="hit"' in line]


def outcome(starts, is_same):
    return {"starts": starts, "proof": "compared", "same_answer": is_same}


def group(cluster, **workers_settings):
    def half(**settings):
        place = ["--nnodes=$(LWS_GROUP_SIZE)", "--node-rank=$(LWS_WORKER_INDEX)"]
        template = real_sglang(
            cluster, "--tp-size=2", *place, "--dist-init-addr=$(LWS_LEADER_ADDRESS):5000", packages=[PLUGIN]
        )
        own = {"name": "SGLANG_HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        network = variables(GLOO_SOCKET_IFNAME="eth0", SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE="", **settings)
        template["spec"]["containers"][0]["env"] += [own, *network, *variables(SGLANG_CPU_OMP_THREADS_BIND="0|1")]
        return template

    return leader_worker_set("llm", half(**workers_settings), half())


@pytest.mark.timeout(2400)
def test_after_a_prewarm_both_pods_of_a_server_hit(cluster, space):
    shown = space.warmstart("prewarm", "-f", "-", stdin=json.dumps(group(cluster))).stderr
    assert shown.count("trial-passed") >= 1, shown

    names = space.play_group(group(cluster))
    starts = [space.start_of(name, PATIENCE) for name in names]

    assert [start["outcome"] for start in starts] == ["hit", "hit"], starts
    assert "agree with a cold start's" in space.warmstart("show", starts[0]["key"]).stdout
    assert "its leader answered well" in space.warmstart("show", starts[1]["key"]).stdout
    assert answer(space, names[0])["text"]
