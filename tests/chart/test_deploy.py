"""The plain manifests and the examples."""

import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import boto3
import msgspec
import pytest
import yaml
from botocore.exceptions import BotoCoreError, ClientError

from tests.support import s3
from tests.support.helm import check_fields, check_restricted, pod_specs
from tests.support.tools import ROOT, eventually, free_port, program
from warmstart.errors import StoreError
from warmstart.stores.base import check_conditional_writes
from warmstart.stores.s3 import S3Settings, S3Store
from warmstart_operator.api import names
from warmstart_operator.api.crds import CacheSpec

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


@pytest.mark.parametrize("name", ["warmstart.yaml", "seaweedfs.yaml"])
def test_all_that_runs_in_the_operators_namespace_is_restricted(name):
    specs = list(pod_specs(load(name)))
    assert specs
    for spec in specs:
        check_restricted(spec)


def test_every_examples_pod_template_is_annotated():
    templates = [each["spec"]["template"] for each in load("examples/prefill-decode.yaml")]
    assert [each["metadata"]["annotations"][names.ROLE] for each in templates] == ["prefill", "decode"]
    group = load("examples/leaderworkerset.yaml")[0]["spec"]["leaderWorkerTemplate"]
    templates += [load("examples/single-pod.yaml")[0]["spec"]["template"], group["leaderTemplate"]]
    for each in (*templates, group["workerTemplate"]):
        assert each["metadata"]["annotations"][names.CACHE] == "default"


def test_the_example_cache_and_values_name_the_example_server():
    service = next(each for each in load("seaweedfs.yaml") if each["kind"] == "Service")
    host = "{name}.{namespace}.svc".format(**service["metadata"])
    specs = load("examples/compilecache.yaml")[0]["spec"], load("seaweedfs-values.yaml")[0]["cache"]
    [store] = {msgspec.convert(spec, CacheSpec).store for spec in specs}
    assert store.endpoint == f"http://{host}:{service['spec']['ports'][0]['port']}"


@pytest.mark.s3
def test_seaweedfs_makes_its_bucket_and_lets_no_stranger_in(tmp_path):
    """Runs the manifest's own command and probe, on free ports of the loopback."""
    [container] = next(pod_specs(load("seaweedfs.yaml")))["containers"]
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [word.replace("$(POD_IP)", "127.0.0.1") for word in container["command"]]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    master = f":{ports['master.port']}.{ports['master.port.grpc']}"
    probe = [word.replace(":9333", master) for word in container["startupProbe"]["exec"]["command"]]
    keys = {name.upper(): value for name, value in s3.CREDENTIALS.items()}
    assert keys.keys() <= {each["name"] for each in container["env"]}
    path = f"{Path(program('weed')).parent}{os.pathsep}{os.environ['PATH']}"
    place = {"cwd": tmp_path, "env": keys | {"PATH": path, "HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}}
    server = s3.Server(f"http://127.0.0.1:{ports['s3.port']}")

    def buckets():
        try:
            return [each["Name"] for each in server.client().list_buckets()["Buckets"]]
        except (BotoCoreError, ClientError):
            return []

    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **place)
    try:
        eventually(lambda: subprocess.run(probe, capture_output=True, **place).returncode == 0, 120, "the probe passes")
        assert eventually(buckets) == ["warmstart"]
        use(server.store("warmstart"))
        server.store("warmstart").put("kept", b"data")
        assert subprocess.run(probe, capture_output=True, **place).returncode == 0
        assert server.store("warmstart").get("kept", 9).data == b"data"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(f"{server.endpoint}/warmstart/kept")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for port in ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()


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
