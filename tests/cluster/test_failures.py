"""What goes wrong in a cluster. The faults are the toy engine's; `tests/vllm` has them in real vLLM."""

import json

import pytest

from harness.cluster import STORE
from harness.workloads import deployment, note, pod, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

INCREMENT_VERSION = "increment_version expects each element of the iterable to be a tensor"
FAILED, RETRIED = ("failed", "warm-crash"), ("miss", "cold-retry")


@pytest.mark.thorough
def test_bad_input_gives_a_cold_start_that_works_and_names_the_cause(space):
    cases = {
        "unknown": ("no-such-cache", "unknown-cache", "no-such-cache"),
        "foreign": (space.cache(namespaces=["elsewhere"]), "namespace-not-allowed", space.name),
        "bucket": (space.cache({"bucket": "no-such-bucket"}), "store-unavailable", "NoSuchBucket"),
        "endpoint": (space.cache({"endpoint": "http://127.0.0.1:9"}), "store-unavailable", "127.0.0.1:9"),
        "secret": (space.cache({"credentialsSecret": "absent"}), "store-unavailable", "warmstart/absent is missing"),
    }
    space.apply(*(pod(name, toy(cache)) for name, (cache, _, _) in cases.items() if name != "unknown"))
    unknown = toy("no-such-cache")
    unknown["spec"]["containers"][0]["command"] = ["python3", "-m", "http.server", "8000"]
    space.apply(pod("unknown", unknown))
    for name, (_, reason, cause) in cases.items():
        found = space.start_of(name)
        assert (found["reason"], cause in found["message"]) == (reason, True), found
    for name in ("bucket", "endpoint", "secret"):
        assert space.ask(name)["compiled"] == 1
    space.kubectl("wait", "pod/unknown", "--for=condition=Ready")


@pytest.mark.thorough
def test_a_damaged_object_is_never_loaded_and_the_next_publish_replaces_it(cluster, space):
    key = space.validate(toy())
    script = (
        f"import boto3; bucket = boto3.resource('s3').Bucket('{STORE['bucket']}');"
        f"pack = max(bucket.objects.filter(Prefix='v1/{space.name}/data/'), key=lambda each: each.size);"
        "pack.put(Body=b'X' + pack.get()['Body'].read()[1:])"
    )
    cluster.in_operator("python", "-c", script)
    space.state_becomes(key, "Validated")
    verified = space.warmstart("verify", check=False)
    assert (verified.returncode, "does not match its SHA-256" in verified.stdout) == (1, True)

    found = space.run("victim", toy())
    assert (found["outcome"], found["reason"]) == ("miss", "damaged-object")
    assert space.ask("victim")["restored"] is False
    assert space.publication("victim") == "published"
    assert space.run("next", toy())["reason"] == "trial-passed"


@pytest.mark.thorough
def test_vllm_24915_a_prefill_cache_that_kills_restarts_is_never_validated_and_decode_keeps_hitting(space):
    prefill = toy(labels={"llm-d.ai/role": "prefill"}, fault="crash", error=INCREMENT_VERSION)
    space.apply(deployment("prefill", prefill), deployment("decode", toy(labels={"llm-d.ai/role": "decode"})))
    first = [space.until(lambda app=app: space.pods(app))[0] for app in ("prefill", "decode")]
    assert [space.publication(name) for name in first] == ["published"] * 2
    key, decode_key = (space.start_of(name)["key"] for name in first)
    assert key != decode_key

    for decode_outcome in ("trial", "hit"):
        name, decode = space.next_pod("prefill"), space.next_pod("decode")
        assert space.history(name, 2) == [FAILED, RETRIED]
        assert space.publication(name) == "published"
        assert space.start_of(decode)["outcome"] == decode_outcome

    assert space.start_of(space.next_pod("prefill"))["reason"] == "trial-passed"
    last = space.next_pod("prefill")
    assert space.start_of(last)["reason"] == "reduced-cache"
    assert (space.ask(last)["restored"], space.ask(last)["loaded"]) == (True, 0)
    space.state_becomes(key, "Validated")
    entry = space.entry(key)
    assert [each["what"] for each in entry["evidence"]].count("published") == 3
    assert [each["reduced"] for each in entry["generations"]] == [True]
    shown = space.warmstart("show", key[:8]).stdout
    assert "in compile_or_load" in shown
    assert ("vLLM 0.11 avoids that split" in shown, INCREMENT_VERSION in shown) == (True, False)


def test_a_compile_failure_blames_no_cache_and_gives_the_remedy(space):
    template = toy(fault="compile-failure", fault_on="always", error="name 'get_raw_stream' is not defined")
    assert space.run("broken", template)["reason"] == "compile-failure"
    described = space.kubectl("describe", "pod", "broken")
    assert "compile failure, not a cache fault" in described
    assert "RuntimeError at " in described
    assert "drop compile_sizes" in described
    assert space.items("compilecacheentries") == []


@pytest.mark.thorough
def test_a_hang_and_a_wrong_answer_cost_a_pod_with_no_probes_one_start(space):
    cache = space.cache(limits={"hangSeconds": 1})
    faults = {"hang": "warm-hang", "gil-hang": "warm-hang", "wrong": "wrong-answer"}
    space.apply(*(pod(f"{fault}-first", toy(cache, model=fault)) for fault in faults))
    assert [space.publication(f"{fault}-first") for fault in faults] == ["published"] * 3
    space.apply(*(pod(fault, toy(cache, model=fault, fault=fault)) for fault in faults))
    for fault, reason in faults.items():
        assert space.history(fault, 2) == [("failed", reason), RETRIED]
        assert space.ask(fault)["answer"] == [-1.5, -1.5]


@pytest.mark.thorough
def test_a_hang_that_a_start_up_probe_ends_before_our_limit_is_quarantined(space):
    probe = {"startupProbe": {"httpGet": {"port": 8000}, "periodSeconds": 1, "failureThreshold": 8}}
    assert space.run("first", toy())["outcome"] == "miss"
    assert space.publication("first") == "published"
    space.apply(pod("probed", toy(fault="hang", container=probe)))
    assert space.history("probed", 2) == [FAILED, RETRIED]
    space.until(lambda: space.entry(space.start_of("first")["key"]).get("quarantines") == 1)


@pytest.mark.thorough
def test_an_eviction_an_out_of_memory_kill_and_a_broken_rollout_blame_no_entry(space):
    key = space.validate(toy())
    greedy = toy(container={"resources": {"limits": {"memory": "64Mi"}}})
    hog = "import toy_engine as t; t.suffer = lambda *_: b'x' * (1 << 30); t.main()"
    greedy["spec"]["containers"][0] |= {"command": ["python3", "-c", hog], "workingDir": "/opt"}
    space.apply(pod("evicted", toy(fault="hang")), pod("broken", toy(fault="bad-model", fault_on="always")))
    space.until(lambda: "hanging" in space.kubectl("logs", "evicted", "-c", "engine", check=False))
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}})
    space.kubectl(
        "create", "--raw", f"/api/v1/namespaces/{space.name}/pods/evicted/eviction", "-f", "-", stdin=eviction
    )
    assert space.history("evicted", 1) == [("skipped", "interrupted")]
    assert space.history("broken", 2)[:2] == [("failed", "early-failure"), ("failed", "cold-failure")]
    assert space.run("greedy", greedy)["reason"] == "out-of-memory"

    assert space.run("healthy", toy())["outcome"] == "hit"
    space.until(lambda: space.entry(key).get("hits") == 1)
    assert [each["what"] for each in space.entry(key)["evidence"]] == ["published", "validated"]


@pytest.mark.thorough
def test_a_group_that_is_recreated_on_failure_heals_after_one_failed_start(space):
    """The test plays LeaderWorkerSet's controller: the pods have its labels, and go together."""

    def group(attempt):
        names = [f"group-{attempt}-{index}" for index in range(2)]
        for index, name in enumerate(names):
            labels = {"name": "big", "group-index": "0", "worker-index": str(index)}
            labels = {f"leaderworkerset.sigs.k8s.io/{label}": value for label, value in labels.items()}
            fault = {"fault": "crash"} if index else {}
            space.apply(pod(name, toy(labels=labels, model=f"rank-{index}", spec={"restartPolicy": "Never"}, **fault)))
        return names, [space.start_of(name) for name in names]

    names, _ = group(1)
    assert [space.publication(name) for name in names] == ["published"] * 2
    space.kubectl("delete", "pod", *names, "--wait=false")
    names, second = group(2)
    assert second[1]["reason"] == "warm-crash"
    space.kubectl("delete", "pod", *names, "--wait=false")
    names, third = group(3)
    assert third[1]["reason"] == "cold-retry"
    assert [space.ask(name)["answer"] for name in names] == [[-1.5, -1.5]] * 2
    space.until(lambda: space.entry(third[1]["key"]).get("quarantines") == 1, "the cache is quarantined")


@pytest.mark.thorough
def test_a_restarted_container_never_gets_a_candidate_and_hits_once_it_is_validated(space):
    def restart():
        space.kubectl("exec", "first", "-c", "engine", "--", "sh", "-c", "kill 1")

    assert space.run("first", toy())["outcome"] == "miss"
    assert space.publication("first") == "published"
    restart()
    assert space.history("first", 2)[1] == ("miss", "awaiting-trial")
    assert space.run("second", toy())["outcome"] == "trial"
    restart()
    assert space.history("first", 3)[2] == ("hit", "validated")
    assert note(space.get("pod", "first"))["outcome"] == "hit"
