"""The README's install, with no bucket. It leaves the installation as it found it."""

import base64
import re
from datetime import UTC, datetime

import pytest
import yaml

from tests.support.cluster import KEYS, manifest
from tests.support.tools import ROOT, TESTBED, missing
from tests.support.workloads import toy
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_operator.gateway import certificates

pytestmark = [pytest.mark.cluster, pytest.mark.thorough, pytest.mark.xdist_group("cluster")]

CHART = ROOT / "charts/warmstart"
COPY = """
import boto3, sys
keys = dict(zip(("aws_access_key_id", "aws_secret_access_key"), sys.argv[1:]))
old, new = boto3.client("s3", endpoint_url="http://warmstart-store:8333", **keys), boto3.client("s3")
for name in (each["Key"] for each in old.list_objects_v2(Bucket="warmstart")["Contents"]):
    new.put_object(Bucket="caches", Key=name, Body=old.get_object(Bucket="warmstart", Key=name)["Body"].read())
"""


def typed(cluster, page, heading):
    """Runs a section's first commands, less those that build and push the image."""
    block = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    lines = [line for line in block.splitlines() if not line.startswith(("docker ", "IMAGE="))]
    cluster.run("bash", "-ec", "\n".join([f"cd {ROOT}", "IMAGE=localhost/warmstart", *lines]))


@pytest.fixture
def bare(cluster, tmp_path):
    """No warmstart, both images, and a default StorageClass with one volume."""
    if not cluster.on_node:
        missing("the packaged cluster, whose node this test changes")
    image = yaml.safe_load((CHART / "values.yaml").read_text())["store"]["image"]
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    cluster.run(TESTBED / "store-image.sh", tmp_path / "store.tar", image)
    images = ("ctr", "-n", "k8s.io", "images")
    cluster.run(*images, "import", tmp_path / "store.tar")
    cluster.run(*images, "tag", "--force", "localhost/warmstart:1", f"localhost/warmstart:{version}")
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    anywhere = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]}
    volume = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    volume |= {"local": {"path": f"/var/lib/{tmp_path.name}"}, "nodeAffinity": {"required": anywhere}}
    cluster.run("sh", "-c", 'rm -rf "$0"; mkdir "$0"', volume["local"]["path"])
    cluster.apply(
        manifest(
            "storage.k8s.io/v1",
            "StorageClass",
            "local",
            annotations=default,
            provisioner="kubernetes.io/no-provisioner",
        ),
        manifest("v1", "PersistentVolume", "local", spec=volume),
    )
    uninstall(cluster)
    yield cluster
    uninstall(cluster)
    cluster.kubectl("delete", "-n", "warmstart", "--ignore-not-found", "pvc/warmstart-store", "pv/local", "sc/local")
    cluster.install()


def uninstall(cluster):
    cluster.run("helm", "uninstall", "warmstart", "-n", "warmstart", "--wait", "--ignore-not-found")


def test_one_helm_install_gives_hits_that_outlive_an_upgrade_a_reinstall_and_a_move_to_a_bucket(bare, space):
    upgrade = ("helm", "upgrade", "warmstart", CHART, "-n", "warmstart", "--wait")
    typed(bare, "README.md", "Install")
    space.validate(toy())
    assert space.run("first", toy())["outcome"] == "hit"
    bare.warmstart("doctor", "-n", space.name, "--cache", "default")

    bare.run(*upgrade, "--reset-then-reuse-values", "--set", "store.resources.requests.cpu=60m")
    assert space.run("upgraded", toy())["outcome"] == "hit"
    uninstall(bare)
    typed(bare, "README.md", "Install")
    assert space.run("reinstalled", toy())["outcome"] == "hit"

    keys = bare.get("secret", "-n", "warmstart", "warmstart-store")["data"]
    bare.in_operator("python", "-c", COPY, *(base64.b64decode(keys[name]).decode() for name in KEYS))
    bare.install()
    assert space.run("moved", toy())["outcome"] == "hit"
    assert "warmstart-store" not in bare.kubectl("get", "deployments", "-n", "warmstart")
    refused = bare.run(*upgrade, "--reset-values", check=False)
    assert "this release uses the bucket caches" in refused.stderr


def test_without_helm_the_example_is_injected_at_once(bare):
    files = ("-f", ROOT / "deploy/examples/single-pod.yaml", "-f", ROOT / "deploy/examples/compilecache.yaml")
    objects = list(yaml.safe_load_all((ROOT / "deploy/warmstart.yaml").read_text()))[1:]
    try:
        typed(bare, "deploy/README.md", "Without Helm")
        bare.kubectl("wait", "--for=create", "pod", "-l", "app=qwen")
        [found] = bare.get("pods", "-l", "app=qwen")["items"]
        assert found["metadata"]["labels"]["warmstart.dev/injected"] == "true"
    finally:
        bare.kubectl("delete", "--ignore-not-found", *files)
        bare.kubectl("delete", "--ignore-not-found", "-f", "-", stdin=yaml.safe_dump_all(objects))


def test_a_supplied_key_and_certificate_serve_pods_on_either_network(cluster, spaces):
    key, tls = new_private_key(), certificates.renewed({}, ["warmstart.warmstart.svc"], datetime.now(UTC))
    data = {name: base64.b64encode(value).decode() for name, value in {**tls, "current.pem": key}.items()}
    cluster.apply(manifest("v1", "Secret", "mine", data=data), namespace="warmstart")
    space, address = spaces(), cluster.get("service", "s3", "-n", "storage")["spec"]["clusterIP"]
    cache = space.cache({"endpoint": f"http://{address}:9000"})
    try:
        cluster.install("--set", "signingSecret=mine,tlsSecret=mine")
        cluster.scale("gateway", 2)
        space.validate(toy(cache))
        assert space.run("host", toy(cache, spec={"hostNetwork": True}, container={"env": []}))["outcome"] == "hit"
        assert Keyring(key).public in cluster.warmstart("key").stdout
        assert cluster.get("secret", "-n", "warmstart", "mine")["data"] == data
    finally:
        cluster.install()
        cluster.scale("gateway", 2)
