"""The built-in store, which the chart runs without a bucket."""

import pytest

from tests.support.helm import BUCKET, check_fields, pod_specs, render

pytestmark = pytest.mark.tools
NAME = "warmstart-store"


@pytest.mark.parametrize(("size", "count"), [("10Gi", 10 << 30), ("20G", 20 * 10**9), ("1.5Ti", 3 << 39)])
def test_the_store_is_our_own_image_with_one_port_on_a_claim_that_stays(size, count):
    objects = render(f"--set=store.size={size},store.storageClass=fast")
    assert objects["CompileCache", "default"]["spec"] == {"store": {"builtin": True}}
    claim, [spec] = objects["PersistentVolumeClaim", NAME], pod_specs(objects["Deployment", NAME])
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]) == ("fast", {"storage": size})
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    [container] = spec["containers"]
    assert (f"--size={count}" in container["command"], len(container["ports"])) == (True, 1)
    assert (container["image"], spec.get("initContainers")) == ("warmstart:0.2.0", None)
    assert "Secret" not in {kind for kind, _ in objects}
    for each in objects.values():
        check_fields(each)


def test_seaweedfs_image_adds_the_migration():
    deployment = render("--set=store.image=mirror/seaweedfs:4.18")["Deployment", NAME]
    check_fields(deployment)
    images = [each["image"] for each in next(pod_specs(deployment))["initContainers"]]
    assert images == ["mirror/seaweedfs:4.18", "warmstart:0.2.0"]


def test_only_the_stores_own_service_selects_its_pod():
    objects = render("--set=networkPolicy.enabled=true")
    labels = objects["Deployment", NAME]["spec"]["template"]["metadata"]["labels"].items()
    selectors = {
        (kind, name): each["spec"]["selector"] if kind == "Service" else each["spec"]["podSelector"]["matchLabels"]
        for (kind, name), each in objects.items()
        if kind in ("Service", "NetworkPolicy")
    }
    assert {name for name, each in selectors.items() if each.items() <= labels} == {("Service", NAME)}


def test_an_existing_claim_is_used_and_a_bucket_needs_no_server():
    objects = render("--set=store.existingClaim=mine")
    assert ("PersistentVolumeClaim", NAME) not in objects
    assert next(pod_specs(objects["Deployment", NAME]))["volumes"][0]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert NAME not in str(render(BUCKET))
