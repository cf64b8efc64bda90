"""The plain manifests and the examples."""

import json
import urllib.error
import urllib.request

import boto3
import pytest
import yaml

from harness import s3
from harness.tools import ROOT
from tests.support.helm import check_fields, check_restricted, pod_specs, render
from warmstart.errors import StoreError
from warmstart.stores.base import check_conditional_writes
from warmstart.stores.s3 import S3Settings, S3Store
from warmstart_operator.api import names

DEPLOY = ROOT / "deploy"
MANIFESTS = sorted(
    str(path.relative_to(DEPLOY))
    for path in DEPLOY.rglob("*.yaml")
    if not any(word in str(path.relative_to(DEPLOY)) for word in ("values", "helm", "kustomization"))
)


def load(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def use(store):
    """Each kind of request that warmstart makes."""
    assert store.get("v1/team/missing", 9) is None
    check_conditional_writes(store, "v1/team/checks/")
    store.put("v1/team/data", b"cache")
    assert store.folders("v1/") == ["team"]
    with urllib.request.urlopen(store.link("GET", "v1/team/data", 0).url) as response:
        assert response.read() == b"cache"
    store.delete("v1/team/data")
    assert list(store.items("v1/team/")) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", MANIFESTS)
def test_every_manifest_has_only_fields_that_kubernetes_knows(name):
    for each in load(name):
        check_fields(each)


def test_all_that_runs_in_the_operators_namespace_is_restricted():
    specs = list(pod_specs(load("warmstart.yaml")))
    assert specs
    for spec in specs:
        check_restricted(spec)


def test_every_examples_pod_template_is_annotated():
    templates = [each["spec"]["template"] for each in load("examples/prefill-decode.yaml")]
    assert [each["metadata"]["annotations"][names.ROLE] for each in templates] == ["prefill", "decode"]
    group = load("examples/leaderworkerset.yaml")[0]["spec"]["leaderWorkerTemplate"]
    templates += [load(f"examples/{name}.yaml")[0]["spec"]["template"] for name in ("single-pod", "sglang")]
    for each in (*templates, group["leaderTemplate"], group["workerTemplate"]):
        assert each["metadata"]["annotations"][names.CACHE] == "default"


@pytest.mark.tools
def test_the_egress_example_opens_the_ports_of_the_gateway_and_the_charts_store():
    [policy] = load("examples/egress.yaml")
    served = {port["containerPort"] for spec in pod_specs(render()) for port in spec["containers"][0].get("ports", [])}
    assert policy["spec"]["podSelector"] == {"matchLabels": {names.INJECTED: "true"}}
    assert {port["port"] for port in policy["spec"]["egress"][-1]["ports"]} == served - {8080}


@pytest.mark.s3
@pytest.mark.parametrize("without", [None, "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"])
def test_the_iam_policy_is_enough_and_has_nothing_to_spare(minio, without):
    """MinIO, which evaluates AWS's policy language, stands in for AWS."""
    bucket = minio.new_bucket()
    policy = json.loads((DEPLOY / "iam-policy.json").read_text().replace("BUCKET", bucket))
    assert sum(len(statement["Action"]) for statement in policy["Statement"]) == 4
    statements = [each | {"Action": [a for a in each["Action"] if a != without]} for each in policy["Statement"]]
    policy["Statement"] = [each for each in statements if each["Action"]]
    sts = boto3.client("sts", "us-east-1", endpoint_url=minio.endpoint, **s3.CREDENTIALS)
    role = {"RoleArn": "arn:aws:iam::000000000000:role/test", "RoleSessionName": "test"}
    keys = sts.assume_role(Policy=json.dumps(policy), **role)["Credentials"]
    credentials = {
        "aws_access_key_id": keys["AccessKeyId"],
        "aws_secret_access_key": keys["SecretAccessKey"],
        "aws_session_token": keys["SessionToken"],
    }
    store = S3Store(S3Settings(bucket, region="us-east-1", endpoint=minio.endpoint, path_style=True), credentials)
    if without:
        with pytest.raises(StoreError, match="AccessDenied"):
            use(store)
    else:
        use(store)
