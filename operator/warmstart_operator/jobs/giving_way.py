"""Keeps a Job from taking a serving pod's quota, and from writing to its volumes."""

from contextlib import suppress

from warmstart_operator.kube import quotas
from warmstart_operator.kube.client import Json, Kube, KubeError, dig

_ONE_WRITER = {"ReadWriteOnce", "ReadWriteOncePod"}
_SHARED_VOLUMES = ("persistentVolumeClaim", "nfs", "csi")
_DISKS = ("awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd", "vsphereVolume")


def quota_in_the_way(kube: Kube, namespace: str, spec: Json) -> str:
    """Even a pending pod holds quota, and no priority takes that back."""
    taken = {name for name, amount in quotas.usage(spec).items() if amount} | {"count/jobs.batch"}
    for quota in quotas.applying(kube.items("resourcequotas", namespace), spec):
        if counted := sorted(taken & quotas.left(quota).keys()):
            return f"it would take {counted[0]} from the ResourceQuota {quota['metadata']['name']}"
    return ""


def volume_in_the_way(kube: Kube, namespace: str, volumes: list[Json]) -> str:
    """Names a volume that one node or pod has to itself."""
    for volume in volumes:
        if any(kind in volume for kind in _DISKS):
            return f"the volume {volume.get('name')} is a serving pod's disk"
        if claim := _claim(volume):
            modes: list[str] = []
            with suppress(KubeError):  # Without the right to read claims, `make_read_only` still protects them.
                modes = dig(kube.get("persistentvolumeclaims", namespace, claim), "spec", "accessModes") or []
            if modes and _ONE_WRITER.issuperset(modes):
                return f"the claim {claim} is {modes[0]}, and a serving pod's"
    return ""


def make_read_only(volumes: list[Json]) -> None:
    for volume in volumes:
        for kind in _SHARED_VOLUMES:
            if volume.get(kind):
                volume[kind]["readOnly"] = True


def in_use(kube: Kube, namespace: str, volumes: list[Json], ignored_label: str) -> list[Json]:
    """Those of the volumes whose claim a pod has now."""
    if not any(map(_claim, volumes)):
        return []
    found = kube.items(
        "pods",
        namespace,
        labelSelector=f"!{ignored_label}",
        fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
    )
    claims = {_claim(volume) for pod in found for volume in pod["spec"].get("volumes") or []}
    return [volume for volume in volumes if _claim(volume) and _claim(volume) in claims]


def _claim(volume: Json) -> str:
    return dig(volume, "persistentVolumeClaim", "claimName") or ""
