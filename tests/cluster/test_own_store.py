"""The README's install, with no bucket. It leaves the installation as it found it."""

import base64
import json
import re
import subprocess
from datetime import UTC, datetime

import pytest
import yaml

from harness.cluster import manifest
from harness.tools import ROOT, TESTBED, missing
from harness.workloads import condition, toy
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_operator.gateway import certificates

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

CHART = ROOT / "charts/warmstart"
# The move to a bucket, with boto3 in place of `aws s3 sync`.
COPY = """
import base64, boto3, io, sys, tarfile
archive = tarfile.open(fileobj=io.BytesIO(base64.b64decode(sys.stdin.read())))
for each in filter(tarfile.TarInfo.isfile, archive):
    boto3.client("s3").put_object(Bucket="caches", Key=each.name, Body=archive.extractfile(each).read())
"""
STRANGER = """
import socket, sys, urllib.error, urllib.request
print([port for port in range(1, 65536) if not socket.socket().connect_ex((sys.argv[1], port))])
try:
    urllib.request.urlopen("http://warmstart-store.warmstart.svc:8333/items?name=v1/")
except urllib.error.HTTPError as error:
    print(error.code)
"""
PREVIOUS = "319630e"
IN_STORE = ("kubectl", "exec", "-n", "warmstart", "deploy/warmstart-store", "-c", "store", "--")


def typed(cluster, page, heading):
    """Runs a section's first commands, less those that build and push the image."""
    block = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    lines = [line for line in block.splitlines() if not line.startswith(("docker ", "IMAGE="))]
    cluster.run("bash", "-ec", "\n".join([f"cd {ROOT}", "IMAGE=localhost/warmstart", *lines]))


@pytest.fixture
def bare(cluster, tmp_path):
    """No warmstart, the README's image, and a default StorageClass with one volume."""
    if not cluster.on_node:
        missing("the packaged cluster, whose node this test changes")
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    cluster.run(
        "ctr", "-n", "k8s.io", "images", "tag", "--force", "localhost/warmstart:1", f"localhost/warmstart:{version}"
    )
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
    cluster.kubectl("delete", "compilecache", "mine", "second", "--ignore-not-found", check=False)
    uninstall(cluster)
    cluster.kubectl("delete", "-n", "warmstart", "--ignore-not-found", "pvc/warmstart-store", "pv/local", "sc/local")
    cluster.install()


def uninstall(cluster):
    cluster.run("helm", "uninstall", "warmstart", "-n", "warmstart", "--wait", "--ignore-not-found")


def test_one_helm_install_gives_hits_from_a_store_that_lets_no_stranger_in(bare, space):
    typed(bare, "README.md", "Install")
    space.validate(toy())
    assert space.run("first", toy())["outcome"] == "hit"
    [store] = bare.get("pods", "-n", "warmstart", "-l", "app.kubernetes.io/name=warmstart-store")["items"]
    tried = space.kubectl("exec", "first", "-c", "engine", "--", "python3", "-c", STRANGER, store["status"]["podIP"])
    assert tried.split() == ["[8333]", "403"]

    bare.apply(manifest("warmstart.dev/v1alpha1", "CompileCache", "second", spec={"store": {"builtin": True}}))
    assert space.run("second", toy("second"))["outcome"] == "hit"
    bare.kubectl("delete", "compilecache", "second")


@pytest.mark.thorough
def test_a_volume_of_the_previous_release_opens_whole_after_the_documented_upgrade(bare, space, tmp_path):
    def entries():
        listed = json.loads(space.warmstart("ls", "--json", check=False).stdout or "[]")
        return {each["key"]: (each["state"], each["pinned"], each["generations"]) for each in listed}

    (source := tmp_path / "previous").mkdir()
    subprocess.run(f"git -C {ROOT} archive {PREVIOUS} | tar x -C {source}", shell=True, check=True)
    subprocess.run([TESTBED / "images.sh", tmp_path, source, "0.1.0"], check=True, capture_output=True)
    old_image = yaml.safe_load((source / "charts/warmstart/values.yaml").read_text())["store"]["image"]
    bare.run(TESTBED / "store-image.sh", tmp_path / "store.tar", old_image)
    for archive in ("warmstart.tar", "store.tar"):
        bare.run("ctr", "-n", "k8s.io", "images", "import", tmp_path / archive)
    bare.kubectl("delete", "-f", ROOT / "deploy/crds.yaml")
    release = ("warmstart", source / "charts/warmstart", "-n", "warmstart", "--wait")
    bare.run("helm", "install", *release, "--set", "image.repository=localhost/warmstart")
    bare.kubectl("wait", "compilecache/default", "--for=condition=Ready", "--timeout=120s")
    pinned, held = (space.validate(toy(model=model)) for model in ("pinned", "held"))
    assert space.run("old", toy(model="pinned"))["outcome"] == "hit"
    old_cli = ("kubectl", "exec", "-n", "warmstart", "deploy/warmstart-controller", "--", "python", "-m")
    for action, key in (("pin", pinned), ("quarantine", held)):
        request = {"action": action, "cache": "default", "scope": space.name, "key": key}
        assert '"error":""' in bare.run(*old_cli, "warmstart_operator", "admin", json.dumps(request)).stdout
    old_store = bare.get("compilecache", "default")["spec"]["store"]
    bare.apply(
        manifest("warmstart.dev/v1alpha1", "CompileCache", "mine", spec={"store": old_store, "mode": "ReadOnly"})
    )
    bare.patch("compilecache", "default", {"spec": {"limits": {"maxTrials": 2}}})
    space.state_becomes(held, "Quarantined")
    space.until(lambda: space.entry(pinned).get("pinned"), "the pin is mirrored")
    found = {key: space.entry(key) for key in (pinned, held)}
    before = {key: (each["state"], each["pinned"], each["generations"]) for key, each in found.items()}
    assert (before[pinned][:2], before[held][:2]) == (("Validated", True), ("Quarantined", False))
    assert "upgrade the chart and the command line" in space.warmstart("ls", check=False).stderr

    upgrade = ("helm", "upgrade", "warmstart", CHART, "-n", "warmstart", "--reset-then-reuse-values")
    assert "kubectl apply -f deploy/crds.yaml" in bare.run(*upgrade, check=False).stderr
    typed(bare, "docs/install.md", "Upgrade")
    bare.kubectl("rollout", "status", "-n", "warmstart", "deployment", "--timeout=180s")
    space.until(lambda: before.items() <= entries().items(), "the new controller has written the entries again")
    space.kubectl("delete", "compilecacheentries", "--all")
    bare.scale("controller", 0), bare.scale("controller", 1)
    space.until(lambda: before.items() <= entries().items(), "the entries are mirrored from the new store")
    space.warmstart("verify", "--cache", "default")
    assert bare.get("compilecache", "default")["spec"]["limits"]["maxTrials"] == 2
    assert "filerldb2" not in bare.run(*IN_STORE, "ls", "/data").stdout
    space.kubectl("exec", "old", "-c", "engine", "--", "sh", "-c", "kill 1")
    assert space.history("old", 2)[1] == ("hit", "validated")

    space.until(lambda: "builtin: true" in condition(bare.get("compilecache", "mine"), "Ready").get("message", ""))
    step = re.search(r"kubectl patch compilecache NAME .*", (ROOT / "CHANGELOG.md").read_text())[0]
    bare.run("sh", "-c", step.replace("NAME", "mine"))
    bare.kubectl("wait", "compilecache/mine", "--for=condition=Ready", "--timeout=120s")
    bare.kubectl("delete", "compilecache", "mine")
    bare.run(*upgrade, "--wait")
    assert "seaweedfs" not in bare.kubectl("get", "deployment", "-n", "warmstart", "warmstart-store", "-o", "yaml")


@pytest.mark.thorough
def test_hits_outlive_an_upgrade_a_reinstall_and_a_move_to_a_bucket(bare, space):
    upgrade = ("helm", "upgrade", "warmstart", CHART, "-n", "warmstart", "--wait")
    typed(bare, "README.md", "Install")
    space.validate(toy())
    assert space.run("first", toy())["outcome"] == "hit"
    bare.warmstart("doctor", "-n", space.name, "--cache", "default")

    bare.patch("compilecache", "default", {"spec": {"limits": {"maxTrials": 2}, "retention": {"graceSeconds": 99}}})
    bare.run(*upgrade, "--reset-then-reuse-values", "--set", "store.resources.requests.cpu=60m")
    assert bare.get("compilecache", "default")["spec"]["limits"]["maxTrials"] == 2
    assert space.run("upgraded", toy())["outcome"] == "hit"
    uninstall(bare)
    typed(bare, "README.md", "Install")
    assert space.run("reinstalled", toy())["outcome"] == "hit"

    archive = bare.run(*IN_STORE, "sh", "-c", "tar c -C /data/warmstart v1 | base64").stdout
    bare.in_operator("python", "-c", COPY, stdin=archive)
    bare.install()
    assert space.run("moved", toy())["outcome"] == "hit"
    assert "warmstart-store" not in bare.kubectl("get", "deployments", "-n", "warmstart")
    refused = bare.run(*upgrade, "--reset-values", check=False)
    assert "this release uses the bucket caches" in refused.stderr


@pytest.mark.thorough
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


@pytest.mark.thorough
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
