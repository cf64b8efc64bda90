"""The S3 server that the chart runs without a bucket."""

import os
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import msgspec
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tests.chart.test_deploy import use
from tests.support import s3
from tests.support.helm import BUCKET, check_fields, pod_specs, render, template
from tests.support.tools import eventually, free_port, program
from warmstart_operator.api.crds import CacheSpec

pytestmark = pytest.mark.tools
NAME = "warmstart-store"


def test_the_cache_names_the_server_and_fits_its_volume():
    objects = render("--set=store.size=10Gi,store.storageClass=fast", namespace="ops")
    spec = msgspec.convert(objects["CompileCache", "default"]["spec"], CacheSpec)
    assert (spec.store.endpoint, spec.store.credentials_secret) == (f"http://{NAME}.ops.svc:8333", NAME)
    assert (spec.retention.max_bytes, spec.retention.full_bytes) == (5 << 30, 7 << 30)
    claim = objects["PersistentVolumeClaim", NAME]
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]) == ("fast", {"storage": "10Gi"})
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert "Secret" not in {kind for kind, _ in objects}
    for each in objects.values():
        check_fields(each)


def test_only_the_stores_own_service_and_policy_select_its_pod():
    objects = render("--set=networkPolicy.enabled=true")
    labels = objects["Deployment", NAME]["spec"]["template"]["metadata"]["labels"].items()
    selectors = {
        (kind, name): each["spec"]["selector"] if kind == "Service" else each["spec"]["podSelector"]["matchLabels"]
        for (kind, name), each in objects.items()
        if kind in ("Service", "NetworkPolicy")
    }
    assert {name for name, each in selectors.items() if each.items() <= labels} == {
        ("Service", NAME),
        ("NetworkPolicy", NAME),
    }


def test_an_existing_claim_is_used_and_a_bucket_needs_no_server():
    objects = render("--set=store.existingClaim=mine")
    assert ("PersistentVolumeClaim", NAME) not in objects
    assert next(pod_specs(objects["Deployment", NAME]))["volumes"][0]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert NAME not in str(render(BUCKET))


def test_retention_that_the_volume_cannot_hold_is_refused():
    assert "raise store.size" in template("--set=store.size=1Gi,cache.retention.maxBytes=1073741824").stderr


@pytest.mark.s3
def test_seaweedfs_makes_its_bucket_and_lets_no_stranger_in(tmp_path):
    """Runs the chart's own command and probe, on free ports of the loopback."""
    [container] = next(pod_specs(render()["Deployment", NAME]))["containers"]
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
