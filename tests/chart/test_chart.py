"""What the chart installs."""

import json
import re
import shlex
import socket

import pytest
import yaml

from tests.support.helm import BUCKET, CHART, check_fields, check_restricted, helm, pod_specs, render, template
from warmstart_operator.api import names

pytestmark = pytest.mark.tools

SCHEDULING = {
    "priorityClassName": "high",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]}},
}
COMPONENT = SCHEDULING | {
    "podLabels": {"team": "1", "app.kubernetes.io/component": "mine"},
    "podAnnotations": {"note": 'a: "b"\n{{ c }}'},
}
SPREAD = [{"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}]
MONITORING = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
EVERYTHING = {
    "image": {"repository": "team/warmstart", "tag": "7", "pullPolicy": "Never", "pullSecrets": [{"name": "pull"}]},
    "agent": {"resources": {"limits": {"cpu": 0.5, "memory": 1 << 30}}},
    "gateway": COMPONENT | {"replicas": 1, "topologySpreadConstraints": SPREAD},
    "controller": COMPONENT,
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::0:role/warmstart"}},
    "extraEnv": [{"name": "NO_PROXY", "value": ".svc"}],
    "networkPolicy": {"enabled": True, "metricsFrom": [MONITORING]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True, "labels": {"release": "prometheus"}},
    "dashboard": {"namespace": "grafana", "annotations": {"grafana_folder": "vLLM"}},
}


@pytest.fixture(scope="module")
def plain():
    return render(BUCKET)


@pytest.fixture(scope="module")
def full():
    return render(BUCKET, values=EVERYTHING, namespace="123")


def pods(objects):
    found = {name: each["spec"]["template"] for (kind, name), each in objects.items() if kind == "Deployment"}
    return found | {name: each for (kind, name), each in objects.items() if kind == "Pod"}


def selected(selector, objects):
    return {name for name, pod in pods(objects).items() if selector.items() <= pod["metadata"]["labels"].items()}


def grants(objects, kind, account):
    binding = objects[f"{kind}Binding", account]
    assert [subject["name"] for subject in binding["subjects"]] == [account]
    return {
        " ".join([*rule["resources"], *rule.get("resourceNames", [])]) + ": " + " ".join(rule["verbs"])
        for rule in objects[binding["roleRef"]["kind"], binding["roleRef"]["name"]]["rules"]
    }


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_helm_finds_no_fault(values):
    linted = helm("lint", "--strict", CHART, BUCKET, "--values=-", stdin=json.dumps(values))
    assert linted.returncode == 0, linted.stdout


def test_every_object_has_only_fields_that_kubernetes_knows(plain, full):
    for each in (*plain.values(), *full.values()):
        check_fields(each)


def test_every_pod_is_hardened_and_leaves_its_user_to_the_image(plain):
    specs = list(pod_specs(plain))
    assert len(specs) == 3
    for spec in specs:
        check_restricted(spec)
        assert "runAsUser" not in spec["securityContext"]


def test_the_webhook_fails_open_and_sees_only_annotated_pods_of_other_namespaces(full):
    [hook] = full["MutatingWebhookConfiguration", "warmstart"]["webhooks"]
    assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 3)
    assert [(rule["operations"], rule["resources"]) for rule in hook["rules"]] == [(["CREATE"], ["pods"])]
    assert f"'{names.CACHE}' in object.metadata.annotations" in hook["matchConditions"][0]["expression"]
    [excluded] = hook["namespaceSelector"]["matchExpressions"]
    assert (excluded["operator"], excluded["values"]) == ("NotIn", ["123", "kube-system"])
    assert hook["clientConfig"] == {
        "service": {"namespace": "123", "name": "warmstart", "path": "/mutate", "port": 443}
    }


def test_nothing_drifts_between_renders_or_outlives_an_uninstall(plain):
    assert render(BUCKET) == plain
    assert "Secret" not in {kind for kind, _ in plain}
    assert not any(word in json.dumps(list(plain.values())) for word in ("finalizers", "resource-policy"))


def test_the_gateway_may_do_only_this(plain):
    assert grants(plain, "ClusterRole", "warmstart-gateway") == {
        "tokenreviews: create",
        "pods: get",
        "pods/status: patch",
        "events: create",
        "limitranges resourcequotas: list watch",
        "replicasets statefulsets: get",
        "compilecaches: list watch",
        "mutatingwebhookconfigurations warmstart: get list watch patch",
    }
    assert grants(plain, "Role", "warmstart-gateway") == {
        "secrets: get list watch create",
        "secrets warmstart-tls warmstart-signing: update",
        "configmaps warmstart-state: get list watch",
        "configmaps: create",
        "configmaps warmstart-failures: get patch",
    }


def test_the_controller_may_do_only_this(plain):
    assert grants(plain, "ClusterRole", "warmstart-controller") == {
        "pods: get list watch",
        "pods/status: patch",
        "pods/eviction: create",
        "nodes persistentvolumeclaims: get",
        "resourcequotas: list",
        "events: create",
        "deployments statefulsets: get list watch",
        "deployments/status statefulsets/status: patch",
        "jobs: get list watch create delete",
        "compilecaches: list watch",
        "compilecaches/status: patch",
        "compilecacheentries: get list create update patch delete",
        "compilecacherequests: get list watch delete",
        "compilecacherequests/status: patch",
        "namespaces: list watch",
        "services: create",
    }
    assert grants(plain, "Role", "warmstart-controller") == {
        "secrets: get list watch",
        "secrets warmstart-signing: update",
        "configmaps: create",
        "configmaps warmstart-state: get update patch",
        "pods: list",
    }


def test_selectors_choose_the_right_pods_whatever_labels_are_added(plain, full):
    gateway, both = {"warmstart-gateway"}, {"warmstart-gateway", "warmstart-controller"}
    assert selected(full["Service", "warmstart"]["spec"]["selector"], full) == gateway
    assert selected(full["Service", "warmstart-metrics"]["spec"]["selector"], full) == both
    assert selected(full["NetworkPolicy", "warmstart"]["spec"]["podSelector"]["matchLabels"], full) == both
    for name in both:
        assert selected(full["Deployment", name]["spec"]["selector"]["matchLabels"], full) == {name}
    budget = plain["PodDisruptionBudget", "warmstart-gateway"]
    assert selected(budget["spec"]["selector"]["matchLabels"], plain) == gateway


def test_there_are_two_gateways_and_a_lone_one_gets_no_budget(plain, full):
    assert plain["Deployment", "warmstart-gateway"]["spec"]["replicas"] == 2
    assert ("PodDisruptionBudget", "warmstart-gateway") not in full


def test_validation_jobs_have_a_priority_that_preempts_nothing(plain):
    lowest = plain["PriorityClass", "warmstart-lowest"]
    assert (lowest["value"], lowest["preemptionPolicy"], lowest.get("globalDefault")) == (-(10**9), "Never", None)


def test_values_reach_the_pods(full):
    for name in ("warmstart-gateway", "warmstart-controller"):
        pod = pods(full)[name]
        [container] = pod["spec"]["containers"]
        environment = {each["name"]: each["value"] for each in container["env"]}
        assert json.loads(environment.pop("WARMSTART_AGENT_RESOURCES")) == {
            "requests": {"cpu": "50m", "memory": "64Mi"},
            "limits": {"cpu": "0.5", "memory": "1073741824"},
        }
        assert environment == {
            "WARMSTART_NAMESPACE": "123",
            "WARMSTART_NAME": "warmstart",
            "WARMSTART_AGENT_IMAGE": "team/warmstart:7",
            "WARMSTART_AGENT_PULL_POLICY": "Never",
            "USER": "warmstart",
            "NO_PROXY": ".svc",
        }
        assert (container["image"], pod["spec"]["imagePullSecrets"]) == ("team/warmstart:7", [{"name": "pull"}])
        assert {field: pod["spec"][field] for field in SCHEDULING} == SCHEDULING
        assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]) == ("1", COMPONENT["podAnnotations"])
        account = full["ServiceAccount", pod["spec"]["serviceAccountName"]]
        assert account["metadata"]["annotations"] == EVERYTHING["serviceAccount"]["annotations"]
    assert pods(full)["warmstart-gateway"]["spec"]["topologySpreadConstraints"] == SPREAD


def test_the_network_policy_lets_in_agents_the_scraper_and_the_test(full):
    https, metrics = full["NetworkPolicy", "warmstart"]["spec"]["ingress"]
    assert https == {"ports": [{"protocol": "TCP", "port": 8443}]}
    test, scraper = metrics["from"]
    assert (selected(test["podSelector"]["matchLabels"], full), scraper) == ({"warmstart-test"}, MONITORING)


def test_monitoring_needs_no_prometheus_operator_unless_asked_for(plain):
    assert not {kind for kind, _ in plain} & {"ServiceMonitor", "PrometheusRule"}


def test_the_monitor_scrapes_each_pod_once_and_keeps_the_workloads_namespace(full):
    monitor = full["ServiceMonitor", "warmstart"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    services = {name: each for (kind, name), each in full.items() if kind == "Service"}
    assert [name for name, each in services.items() if wanted <= each["metadata"]["labels"].items()] == [
        "warmstart-metrics"
    ]
    assert monitor["endpoints"] == [{"port": "metrics", "interval": "30s", "honorLabels": True}]


def test_the_dashboard_and_the_alerts_ship_unchanged(full):
    board = full["ConfigMap", "warmstart-dashboard"]
    assert board["data"] == {"warmstart.json": (CHART / "files/dashboard.json").read_text()}
    assert (board["metadata"]["namespace"], board["metadata"]["labels"]["grafana_dashboard"]) == ("grafana", "1")
    assert full["PrometheusRule", "warmstart"]["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())


@pytest.mark.parametrize("release", ["x" * 53, "a.b", "1", "vllm-warmstart", "x" * 41 + "-y"])
def test_any_release_name_gives_valid_names(release):
    for _, name in render(BUCKET, release=release):
        assert re.fullmatch(r"(?!vllm)[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name)


def test_a_cluster_without_native_sidecars_is_refused():
    assert "kubeVersion" in template(BUCKET, "--kube-version=1.28.9").stderr
    assert template(BUCKET, "--kube-version=1.29.3-eks-1").returncode == 0


def test_the_notes_end_with_a_command_that_annotates_the_pod_template():
    with socket.socket() as closed:  # Some releases of Helm call the API server even for a dry run.
        closed.bind(("127.0.0.1", 0))
        nowhere = f"--kube-apiserver=http://127.0.0.1:{closed.getsockname()[1]}"
        notes = helm("install", "warmstart", CHART, BUCKET, "--dry-run=client", nowhere)
    assert notes.returncode == 0, notes.stderr
    *command, patch = shlex.split(notes.stdout.strip().splitlines()[-1])
    assert command == ["kubectl", "patch", "deployment", "vllm", "--patch"]
    assert json.loads(patch) == {"spec": {"template": {"metadata": {"annotations": {names.CACHE: "default"}}}}}


def test_supplied_secrets_and_the_agents_pull_secrets_reach_the_operator():
    values = {"signingSecret": "key", "tlsSecret": "cert", "agent": {"pullSecrets": [{"name": "a"}, {"name": "b"}]}}
    [container] = pods(render(BUCKET, values=values))["warmstart-gateway"]["spec"]["containers"]
    environment = {each["name"].removeprefix("WARMSTART_"): each["value"] for each in container["env"]}
    assert [environment[name] for name in ("SIGNING_SECRET", "TLS_SECRET", "AGENT_PULL_SECRETS")] == [
        "key",
        "cert",
        "a b",
    ]
