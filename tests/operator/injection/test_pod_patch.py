import copy
import csv
import os
from pathlib import Path

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart.errors import RefusedError
from warmstart_cli.manifests import workloads
from warmstart_cli.manifests.yaml_files import read_documents
from warmstart_operator.injection import pod_patch
from warmstart_operator.injection.pod_patch import GatewayAddress
from warmstart_operator.kube import pods, resources
from warmstart_operator.settings import Settings

WIRING = GatewayAddress(Settings("system", "warmstart", "agent:1"), "PEM", "10.0.0.9")
SHAPES = workloads.read(str(Path(__file__).with_name("shapes.yaml")))[1]


def injected(pod, gateway=WIRING):
    return jsonpatch.apply_patch(pod, pod_patch.inject(pod, gateway, 12))


def simple(container=None, metadata=None, **spec):
    return {"metadata": metadata or {}, "spec": {"containers": [{"name": "engine", **(container or {})}], **spec}}


def agent_env(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["initContainers"][0]["env"]}


def stripped(pod):
    """The pod after an old webhook has dropped `restartPolicy`, and ours has been called again."""
    pod = copy.deepcopy(pod)
    del next(each for each in pod["spec"]["initContainers"] if each["name"] == "warmstart")["restartPolicy"]
    with pytest.raises(RefusedError) as refusal:
        injected(pod)
    assert refusal.value.reason == "sidecar-stripped"
    return jsonpatch.apply_patch(pod, pod_patch.skip(pod, refusal.value))


def without_empty_lists(value):
    if isinstance(value, dict):
        return {name: without_empty_lists(part) for name, part in value.items() if part not in ([], None, "")}
    return list(map(without_empty_lists, value)) if isinstance(value, list) else value


def check(pod):
    """The injected container's name, or the reason for skipping, once all else is seen to be as it was."""
    before = copy.deepcopy(pod)
    try:
        after = injected(pod)
    except RefusedError as refusal:
        assert jsonpatch.apply_patch(pod, pod_patch.skip(pod, refusal))["spec"] == before["spec"]
        return refusal.reason
    assert pod == before
    assert pod_patch.inject(after, WIRING, 12) == []
    assert resources.qos_class(after["spec"]) == resources.qos_class(before["spec"])
    engine = pods.engine(after)
    for old, new in zip(before["spec"]["containers"], after["spec"]["containers"], strict=True):
        changed = {name for name in {*old, *new} if old.get(name) != new.get(name)}
        assert changed == ({"env", "volumeMounts"} if new is engine else set())
    own = before["spec"].get("initContainers") or []
    assert after["spec"]["initContainers"][len(after["spec"]["initContainers"]) - len(own) :] == own
    assert without_empty_lists(stripped(after)["spec"]) == without_empty_lists(before["spec"])
    assert [mount["name"] for mount in engine["volumeMounts"]].count("warmstart-token") == 0
    return engine["name"]


@pytest.mark.parametrize("template", SHAPES, ids=lambda template: template.workload)
def test_each_shape_is_injected_into_the_right_container_or_skipped_with_its_reason(template):
    assert check(template.body) == template.body["metadata"]["annotations"]["expected"]


def public_pods(value):
    """Also the parts of pods that KServe's, OME's and Dynamo's resources hold."""
    if isinstance(value, dict) and "mainContainer" in value:
        yield simple({**value["mainContainer"], "name": "(mainContainer)"})
    elif isinstance(value, dict) and "runner" in value:
        yield simple(value["runner"])
    elif isinstance(value, dict) and isinstance(value.get("containers"), list):
        yield {"metadata": {}, "spec": value}
    elif isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from public_pods(part)


if folder := os.environ.get("WARMSTART_SHARED"):
    with Path(folder, "manifests/INDEX.tsv").open() as index:
        PUBLIC = list(csv.DictReader(index, delimiter="\t"))

    @pytest.mark.parametrize("row", PUBLIC, ids=lambda row: row["file"])
    def test_public_workloads_are_injected_into_the_container_of_their_label(row):
        found = list(public_pods(read_documents(f"{folder}/manifests/{row['file']}")))
        assert found
        for pod in found:
            foreign = any(map(pods.other_accelerator, pod["spec"]["containers"]))
            assert check(pod) in (["unknown-accelerator"] if foreign else row["vllm_container"].split(","))


amounts = st.dictionaries(st.sampled_from(["cpu", "memory"]), st.sampled_from(["1", "1000m", "2", 2]))


@given(st.lists(st.fixed_dictionaries({"requests": amounts, "limits": amounts}), min_size=1, max_size=2))
def test_any_resources_keep_their_qos_class(resources):
    containers = [{"name": name, "resources": each} for name, each in zip(["vllm", "other"], resources, strict=False)]
    assert check({"metadata": {}, "spec": {"containers": containers}}) == "vllm"


@pytest.mark.parametrize(
    ("spec", "host"),
    [
        ({}, "warmstart.system.svc"),
        ({"hostNetwork": True}, "10.0.0.9"),
        ({"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}, "warmstart.system.svc"),
        ({"dnsPolicy": "Default"}, "10.0.0.9"),
    ],
)
def test_a_pod_without_the_clusters_dns_gets_the_gateways_address(spec, host):
    assert agent_env(injected(simple(**spec)))["WARMSTART_GATEWAY"] == f"https://{host}"


def test_the_role_annotation_beats_the_label_and_stays_text():
    metadata = {"labels": {"llm-d.ai/role": "decode"}}
    assert agent_env(injected(simple(metadata=metadata)))["WARMSTART_ROLE"] == "decode"
    metadata["annotations"] = {"warmstart.dev/role": "$(WARMSTART_HOME)"}
    assert agent_env(injected(simple(metadata=metadata)))["WARMSTART_ROLE"] == "$$(WARMSTART_HOME)"


@pytest.mark.parametrize(("engine", "agent"), [(None, None), (0, 65532), (2000, 2000)])
def test_the_agent_never_runs_as_root(engine, agent):
    context = injected(simple(securityContext={"runAsUser": engine}))["spec"]["initContainers"][0]["securityContext"]
    assert (context["runAsNonRoot"], context.get("runAsUser")) == (True, agent)


def test_a_copy_of_an_injected_pod_is_wired_to_this_gateway_and_forgets_its_start():
    old = injected(simple())
    old["metadata"]["annotations"] = {"warmstart.dev/start": "{}"}
    old["spec"]["initContainers"][0]["image"] = "mirror/agent:1"
    new = injected(old, GatewayAddress(Settings("other", "cache", "agent:2"), "NEW"))
    assert (agent_env(new)["WARMSTART_GATEWAY"], agent_env(new)["WARMSTART_GATEWAY_CA"]) == (
        "https://cache.other.svc",
        "NEW",
    )
    assert (new["spec"]["initContainers"][0]["image"], "warmstart.dev/start" in new["metadata"]["annotations"]) == (
        "mirror/agent:1",
        False,
    )


@pytest.mark.parametrize(("own", "listed"), [(None, "warmstart"), ("models,tmp", "models,tmp,warmstart")])
def test_the_autoscaler_may_still_drain_the_node(own, listed):
    name = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
    pod = injected(simple(metadata={"annotations": {name: own} if own else {}}))
    on_disk = [each["name"] for each in pod["spec"]["volumes"] if each.get("emptyDir") == {}]
    assert (pod["metadata"]["annotations"][name], on_disk) == (listed, ["warmstart"])


def test_the_agent_starts_after_a_meshs_proxy_and_before_the_pods_own_work():
    own = [{"name": "istio-init"}, {"name": "istio-proxy", "restartPolicy": "Always"}, {"name": "download"}]
    order = [each["name"] for each in injected(simple(initContainers=own))["spec"]["initContainers"]]
    assert order == ["istio-init", "istio-proxy", "warmstart", "warmstart-pythonpath", "download"]


def test_the_agents_pull_secrets_join_the_pods_own():
    gateway = GatewayAddress(Settings("system", "warmstart", "agent:1", agent_pull_secrets=("mine", "agent")))
    pod = injected(simple(imagePullSecrets=[{"name": "mine"}]), gateway)
    assert pod["spec"]["imagePullSecrets"] == [{"name": "mine"}, {"name": "agent"}]


def with_resources(text):
    return simple({"resources": {"requests": {"cpu": "1"}}}, {"annotations": {"warmstart.dev/agent-resources": text}})


def test_a_workload_sets_its_agents_resources():
    pod = injected(with_resources('{"requests": {"cpu": 0.25, "memory": "512Mi"}}'))
    assert pod["spec"]["initContainers"][0]["resources"] == {
        "requests": {"cpu": "250m", "memory": "512Mi"},
        "limits": {"memory": "512Mi"},
    }


@pytest.mark.parametrize(
    "text",
    [
        *("cpu=1", "", "[]", '{"limit": {}}', '{"limits": {"nvidia.com/gpu": 1}}'),
        *(f'{{"limits": {{"memory": {value}}}}}' for value in ('"1GB"', "-1", '"NaN"', "1e300", "null", '"256m"')),
    ],
)
def test_resources_that_cannot_be_read_skip_the_pod(text):
    assert check(with_resources(text)) == "bad-annotation"


@pytest.mark.parametrize(("component", "role"), [("prefill", "prefill"), ("decode", "decode"), ("worker", None)])
def test_dynamos_component_type_is_a_role_if_it_names_one(component, role):
    pod = simple(metadata={"labels": {"nvidia.com/dynamo-component-type": component}})
    assert agent_env(injected(pod)).get("WARMSTART_ROLE") == role


GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}


@pytest.mark.parametrize(
    ("sidecar", "main", "named", "chosen"),
    [
        (GPU, {}, "", "side"),
        ({"command": ["vllm", "serve"]}, {}, "", "side"),
        ({}, GPU, "side", "side"),
        (GPU, GPU, "", "engine"),
        ({"image": "vllm-router"}, {}, "", "engine"),
    ],
)
def test_an_engine_may_be_a_native_sidecar_and_then_starts_after_the_agent(sidecar, main, named, chosen):
    own = [{"name": "side", "restartPolicy": "Always", **sidecar}, {"name": "istio-proxy", "restartPolicy": "Always"}]
    before = simple(main, {"annotations": {"warmstart.dev/container": named}}, initContainers=own)
    after = injected(before)
    order = [each["name"] for each in (*after["spec"]["initContainers"], *after["spec"]["containers"])]
    assert (pods.engine(after)["name"], order.index("warmstart-pythonpath") < order.index(chosen)) == (chosen, True)
    assert pod_patch.inject(after, WIRING, 12) == []
    assert without_empty_lists(stripped(after)["spec"]) == without_empty_lists(before["spec"])


def test_the_agent_shares_the_resources_of_a_pod_that_its_engine_fills():
    whole = dict.fromkeys(("requests", "limits"), {"cpu": "4", "memory": "16Gi"})  # noqa: RUF024
    pod = with_resources('{"requests": {"memory": "128Mi"}}')
    pod["spec"] = simple({"resources": whole}, resources=whole)["spec"]
    after = injected(pod)
    assert after["spec"]["initContainers"][0]["resources"] == {"requests": {"memory": "0"}}
    assert agent_env(after)["WARMSTART_MEMORY_LIMIT"] == str(256 << 20)


@pytest.mark.parametrize(
    ("proxy", "given", "expected"),
    [
        ("http://proxy:3128", "[]", "http://proxy:3128"),
        ("http://me:secret@proxy:3128", "[]", None),
        ("http://proxy:3128", '[{"name": "HTTPS_PROXY", "value": "http://other"}]', "http://other"),
    ],
)
def test_agents_get_the_operators_proxy_but_never_its_password(monkeypatch, proxy, given, expected):
    for name in ("NAMESPACE", "NAME", "AGENT_IMAGE", "AGENT_PULL_POLICY", "AGENT_RESOURCES"):
        monkeypatch.setenv(f"WARMSTART_{name}", "{}")
    monkeypatch.setenv("WARMSTART_AGENT_ENV", given)
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("no_proxy", ".svc")
    env = agent_env(injected(simple(), GatewayAddress(Settings.from_environment())))
    assert (env.get("HTTPS_PROXY"), env["NO_PROXY"]) == (expected, ".svc")
