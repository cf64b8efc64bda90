"""The copy of a server, from a manifest or from its running pods."""

import json

import pytest

from harness.workloads import deployment, leader_worker_set, statefulset, toy
from warmstart.errors import RefusedError
from warmstart_operator.jobs import copies, servers
from warmstart_operator.jobs.copies import Round
from warmstart_operator.kube import pods
from warmstart_operator.kube.pods import LWS

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CLAIM = {"metadata": {"name": "models"}, "spec": {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"]}}


def serving(command="vllm serve m", env=(), labels=None, **spec):
    return toy(container={"command": ["sh", "-c", command], "env": list(env)}, labels=labels, spec=spec)


def copy_of(owner, config_maps=None):
    server = servers.of_manifest(owner, owner["spec"].get("template") or toy(), config_maps)
    return copies.of(server, Round("team", "label"), 60)


def values(spec):
    return {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}


def field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


@pytest.mark.parametrize("leader", [None, serving("lead")])
def test_a_leader_worker_set_s_copy_has_its_own_leader_and_no_label_of_the_workload(leader):
    env = [field("SET", f"metadata.labels['{LWS}name']"), field("POD", "metadata.name"), field("IP", "status.podIP")]
    worker = serving("work", env, {"app": "llm", "llm-d.ai/role": "prefill"})
    made = copy_of(leader_worker_set("llm", worker, leader, size=3))
    [service] = made.others
    own = service["metadata"]["name"]
    assert [spec["containers"][0]["command"][2] for spec in made.specs] == ["lead" if leader else "work", *["work"] * 2]
    assert [spec["hostname"] for spec in made.specs] == [f"{own}-0", f"{own}-0-1", f"{own}-0-2"]
    assert values(made.specs[2]) == {
        "LWS_LEADER_ADDRESS": f"{own}-0.{own}.team",
        "LWS_GROUP_SIZE": "3",
        "LWS_WORKER_INDEX": "2",
        "SET": own,
        "POD": f"{own}-0-2",
        "IP": None,
    }
    template = made.jobs[2]["spec"]["template"]
    assert template["metadata"]["labels"].items() >= service["spec"]["selector"].items()
    assert all(name.startswith("warmstart.dev/") for name in template["metadata"]["labels"])
    caller = pods.caller({**template, "metadata": {**template["metadata"], "name": "p", "namespace": "team"}})
    assert (caller.workload, caller.member, caller.group, caller.is_job) == ("LeaderWorkerSet/llm", "2", "label", True)
    assert pods.role(template) == "prefill"


@pytest.mark.parametrize("address", ["llm-0.pods", "llm-0.pods.team.svc.cluster.local", "${LEADER:-llm-0.pods}:6379"])
def test_a_statefulset_that_names_its_leader_is_copied_whole(address):
    rank = field("RANK", "metadata.labels['apps.kubernetes.io/pod-index']")
    made = copy_of(statefulset("llm", serving(f"vllm serve --nnodes 2 --master-addr {address}", [rank]), 2, "pods"))
    own = made.others[0]["metadata"]["name"]
    assert [(spec["hostname"], values(spec)["RANK"]) for spec in made.specs] == [(f"{own}-{n}", n) for n in "01"]
    assert made.specs[1]["containers"][0]["command"][2].endswith(address.replace("llm-0.pods", f"{own}-0.{own}"))


@pytest.mark.parametrize("address", ["$(LWS_LEADER_ADDRESS):20000", "${LWS_LEADER_ADDRESS}:${PORT}"])
def test_an_sglang_group_s_copy_meets_at_its_own_leader(address):
    command = f"python3 -m sglang.launch_server --nnodes $(LWS_GROUP_SIZE) --dist-init-addr {address}"
    made = copy_of(leader_worker_set("llm", serving(command)))
    own = made.others[0]["metadata"]["name"]
    assert [values(spec)["LWS_LEADER_ADDRESS"] for spec in made.specs] == [f"{own}-0.{own}.team"] * 2


def test_a_statefulset_of_independent_pods_is_one_job_with_a_temporary_volume():
    owner = statefulset("llm", serving("vllm serve --nnodes 1 --api other-llm-0.llm"), 5)
    owner["spec"]["volumeClaimTemplates"] = [CLAIM]
    made = copy_of(owner)
    assert (len(made.jobs), made.others) == (1, [])
    assert made.specs[0]["volumes"] == [
        {"name": "models", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM["spec"]}}}
    ]
    owner["spec"]["volumeClaimTemplates"] = [{**CLAIM, "spec": {"storageClassName": ""}}]
    with pytest.raises(RefusedError, match="made for a replica"):
        copy_of(owner)


FROM_A_CONFIG_MAP = {"name": "HEAD", "valueFrom": {"configMapKeyRef": {"name": "peers", "key": "head"}}}


@pytest.mark.parametrize(
    ("owner", "why"),
    [
        (deployment("a", serving("vllm serve --headless")), "would join its peers; name the leader"),
        (deployment("a", serving("sglang serve --nnodes 2 --node-rank 1")), "would join its peers; name the leader"),
        *(
            (deployment("a", serving(command)), "its peers or its router")
            for command in (
                "sglang serve --encoder-register-urls http://prefill:8997",
                "sglang serve --decoupled-spec-connect-endpoints '[\"tcp://verifier:7000\"]'",
                "python -m dynamo.sglang --model-path m",
                "python -m dynamo.vllm --model m",
            )
        ),
        (leader_worker_set("a", serving("sglang serve --dist-init-addr head:5000")), "head:5000, may be a serving"),
        (leader_worker_set("a", serving("sglang serve --nccl-init-addr=$(HEAD):5000")), "may be a serving"),
        (leader_worker_set("a", serving("sglang serve", [{"name": "MASTER_ADDR", "value": "head"}])), "may be a"),
        (deployment("a", serving("ray start --block --address=head:6379")), "head:6379, may be a serving"),
        (deployment("a", serving(env=[{"name": "RAY_ADDRESS", "value": "head:6379"}])), "may be a serving"),
        (leader_worker_set("a", serving("ray start \\\n  --address=head:6379")), "may be a serving"),
        (leader_worker_set("a", serving("HEAD=head; serve --master-addr $HEAD")), "may be a serving"),
        (leader_worker_set("a", serving("serve --master-addr ${HEAD:-head}")), "may be a serving"),
        (leader_worker_set("a", serving("serve -dpa head.$(NS)", [field("NS", "metadata.namespace")])), "may be a"),
        (leader_worker_set("a", serving("H=localhost; H=head; serve --master-addr $H")), "may be a serving"),
        (leader_worker_set("a", serving("serve --master-addr $FROM_THE_IMAGE")), "may be a serving"),
        (deployment("a", serving(labels={"ray.io/cluster": "x"})), "its peers or its router"),
        (deployment("a", serving(labels={"nvidia.com/dynamo-component": "x"})), "its peers or its router"),
        (statefulset("a", serving("vllm serve --nnodes=2 --master-addr=$(HEAD)"), 2), "name the leader"),
        (statefulset("a", serving("vllm serve --master-addr=a-0.a"), 0), "from 1 to 256"),
        (leader_worker_set("a", serving("vllm serve --data-parallel-address a-leader")), "a-leader, may be a serving"),
        (leader_worker_set("a", serving("serve --master-addr $H", [{"name": "H", "value": "x"}])), "may be a serving"),
        (leader_worker_set("a", serving("serve --master-addr $(HEAD)", [FROM_A_CONFIG_MAP])), "may be a serving"),
        (leader_worker_set("a", serving(env=[{"name": "RAY_ADDRESS", "value": "head:6379"}])), "may be a serving"),
        (leader_worker_set("a", serving(), size="two"), "from 1 to 256"),
        ({**deployment("a", serving()), "kind": "RayService"}, "need its controller"),
    ],
)
def test_a_copy_that_could_reach_serving_pods_is_refused_with_the_remedy(owner, why):
    with pytest.raises(RefusedError, match=why):
        copy_of(owner)


@pytest.mark.parametrize(
    "command",
    [
        'IP=$(getent hosts $LWS_LEADER_ADDRESS | cut -f1); serve --master-addr "$IP"',
        "# --master-addr is set below\nserve --master-addr ${LWS_LEADER_ADDRESS:-localhost}",
        "serve --data-parallel-address $(hostname -i)",
        "serve --data-parallel-address $(POD_IP)",
    ],
)
def test_an_address_that_comes_from_the_copy_is_accepted(command):
    assert len(copy_of(leader_worker_set("a", serving(command, [field("POD_IP", "status.podIP")]))).jobs) == 2


@pytest.mark.parametrize("data", [{"RAY_ADDRESS": "head:6379"}, {"config.yaml": "port: 1\nmaster-addr: head\n"}])
def test_an_address_in_a_config_map_of_the_release_is_checked(data):
    template = serving(volumes=[{"name": "settings", "configMap": {"name": "settings"}}])
    with pytest.raises(RefusedError, match="may be a serving"):
        copy_of(leader_worker_set("a", template), {"settings": {"data": data}})


def test_a_volume_keeps_the_labels_that_it_shows():
    item = {"path": "rank", "fieldRef": {"fieldPath": f"metadata.labels['{LWS}worker-index']"}}
    made = copy_of(leader_worker_set("a", serving(volumes=[{"name": "info", "downwardAPI": {"items": [item]}}])))
    template = made.jobs[1]["spec"]["template"]
    name = template["spec"]["volumes"][0]["downwardAPI"]["items"][0]["fieldRef"]["fieldPath"].split("'")[1]
    assert template["metadata"]["annotations"][name] == "1"


def test_a_config_map_of_the_release_is_copied_with_the_copy_s_addresses():
    known = {name: {"kind": "ConfigMap", "data": {"head": "a-0.a"}} for name in ("peers", "unused")}
    made = copy_of(statefulset("a", serving("serve --nnodes 2 --master-addr $(HEAD)", [FROM_A_CONFIG_MAP]), 2), known)
    service, config_map = made.others
    assert config_map["data"] == {"head": "{name}-0.{name}".format(**service["metadata"])}
    assert json.dumps(made.specs).count(f'"{config_map["metadata"]["name"]}"') == 2


def test_rules_of_placement_follow_the_copy_s_pods():
    def term(**labels):
        return {"topologyKey": "rack", "labelSelector": {"matchLabels": labels}}

    affinity = {
        "podAffinity": {REQUIRED: [term(role="leader"), term(app="storage")]},
        "podAntiAffinity": {REQUIRED: [term(app="llm")]},
    }
    worker = serving(labels={"app": "llm"}, affinity=affinity, topologySpreadConstraints=[term(app="llm")])
    owner = leader_worker_set("llm", worker, serving(labels={"app": "llm", "role": "leader"}))
    owner["metadata"]["annotations"] = {LWS + "exclusive-topology": "zone"}
    spec = copy_of(owner).specs[1]

    def chosen(terms):
        selectors = [each["labelSelector"] for each in terms]
        is_copy = [each.get("matchLabels") == {"warmstart.dev/copy": spec["subdomain"]} for each in selectors]
        return [
            each["matchExpressions"][0]["values"] if ours else "kept"
            for each, ours in zip(selectors, is_copy, strict=True)
        ]

    assert chosen(spec["affinity"]["podAffinity"][REQUIRED]) == [["0"], "kept", ["0", "1"]]
    assert chosen(spec["affinity"]["podAntiAffinity"][REQUIRED]) == ["kept", "kept", ["0", "1"]]
    assert chosen(spec["topologySpreadConstraints"]) == [["0", "1"]]


def test_on_the_node_s_network_a_copy_keeps_off_the_nodes_of_serving_pods():
    [term] = copy_of(leader_worker_set("llm", serving(hostNetwork=True))).specs[0]["affinity"]["podAntiAffinity"][
        REQUIRED
    ]
    assert term["topologyKey"] == "kubernetes.io/hostname"
    assert {"key": "warmstart.dev/injected", "operator": "Exists"} in term["labelSelector"]["matchExpressions"]
