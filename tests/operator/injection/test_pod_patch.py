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
from warmstart_operator.injection import pod_patch, sidecar
from warmstart_operator.injection.pod_patch import Wiring
from warmstart_operator.kube import pods
from warmstart_operator.settings import Settings

WIRING = Wiring(Settings("system", "warmstart", "agent:1"), "PEM", "10.0.0.9")
SHAPES = workloads.read(str(Path(__file__).with_name("shapes.yaml")))[1]


def injected(pod, wiring=WIRING):
    return jsonpatch.apply_patch(pod, pod_patch.inject(pod, wiring, 12))


def simple(container=None, metadata=None, **spec):
    return {"metadata": metadata or {}, "spec": {"containers": [{"name": "engine", **(container or {})}], **spec}}


def agent_env(pod):
    return {each["name"]: each["value"] for each in pod["spec"]["initContainers"][0]["env"]}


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
    assert sidecar.qos_class(after["spec"]) == sidecar.qos_class(before["spec"])
    engine = pods.engine(after)
    for old, new in zip(before["spec"]["containers"], after["spec"]["containers"], strict=True):
        changed = {name for name in {*old, *new} if old.get(name) != new.get(name)}
        assert changed == ({"env", "volumeMounts"} if new is engine else set())
    own = before["spec"].get("initContainers") or []
    assert after["spec"]["initContainers"][len(after["spec"]["initContainers"]) - len(own) :] == own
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
    new = injected(old, Wiring(Settings("other", "cache", "agent:2"), "NEW"))
    assert (agent_env(new)["WARMSTART_GATEWAY"], agent_env(new)["WARMSTART_GATEWAY_CA"]) == (
        "https://cache.other.svc",
        "NEW",
    )
    assert (new["spec"]["initContainers"][0]["image"], new["metadata"]["annotations"]) == ("mirror/agent:1", {})
