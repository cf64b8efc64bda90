"""Keeps a Job from taking a serving pod's quota or devices, and from writing to its volumes."""

import re
from contextlib import suppress

from warmstart_operator.api import names
from warmstart_operator.jobs import servers
from warmstart_operator.kube import pods, quotas
from warmstart_operator.kube.client import Json, Kube, KubeError, dig

_ONE_WRITER = {"ReadWriteOnce", "ReadWriteOncePod"}
_SHARED_VOLUMES = ("persistentVolumeClaim", "nfs", "csi")
_DISKS = ("awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd", "vsphereVolume")
_QUEUE_MARKS = (*servers.QUEUE_LABELS, "kueue.x-k8s.io/", "scheduling.volcano.sh/queue-name")
_STORAGE_QUOTAS = {"persistentvolumeclaims", "count/persistentvolumeclaims", "requests.storage"}
_OF_A_CLASS = ".storageclass.storage.k8s.io/"
_DOWNLOAD_DIR = re.compile(r"""download[-_]dir["']?(?:[=:\s\\]+["']?(/[\w./@+-]*+)(?![$`*{]))?""")


def scheduler_in_the_way(pod: Json) -> str:
    """Says why a low priority would not make a copy of this pod give way to a serving one."""
    if pod["spec"].get("resourceClaims"):
        return "its devices come from a ResourceClaim, which the scheduler takes back from no pod"
    marks = [name for name in (*pods.labels(pod), *pods.annotations(pod)) if name.startswith(_QUEUE_MARKS)]
    if (scheduler := pod["spec"].get("schedulerName")) not in (None, "", "default-scheduler"):
        marks.append(f"the scheduler {scheduler}")
    if marks and pods.annotations(pod).get(names.JOBS) != "true":
        return f'it would take a replica\'s quota in the queue of {marks[0]}; to allow that, set {names.JOBS}: "true"'
    return ""


def quota_in_the_way(kube: Kube, namespace: str, spec: Json) -> str:
    """Names a quota that the Job would take from. Even a pending pod holds quota, whatever its priority."""
    taken = {name for name, amount in quotas.usage(spec).items() if amount} | {"count/jobs.batch"}
    if any("ephemeral" in volume for volume in spec.get("volumes") or []):
        taken |= _STORAGE_QUOTAS
    for quota in quotas.applying(kube.items("resourcequotas", namespace), spec):
        if counted := sorted(name for name in quotas.left(quota) if name.rpartition(_OF_A_CLASS)[2] in taken):
            return f"it would take {counted[0]} from the ResourceQuota {quota['metadata']['name']}"
    return ""


def volume_in_the_way(kube: Kube, namespace: str, template: Json, volumes: list[Json]) -> str:
    """Names one of the template's volumes that a node or pod has to itself, or that the engine must write to."""
    for volume in volumes:
        if any(kind in volume for kind in _DISKS):
            return f"the volume {volume.get('name')} is a serving pod's disk"
        if claim := _claim(volume):
            modes: list[str] = []
            with suppress(KubeError):  # Without the right to read claims, `make_read_only` still protects them.
                modes = dig(kube.get("persistentvolumeclaims", namespace, claim), "spec", "accessModes") or []
            if modes and _ONE_WRITER.issuperset(modes):
                return f"the claim {claim} is {modes[0]}, and a serving pod's"
        if _is_writable_and_shared(volume) and _holds_download_dir(volume, pods.any_engine(template)):
            return (
                f"the engine takes a lock in its --download-dir, and the volume {volume.get('name')} would be read-only"
            )
    return ""


def make_read_only(volumes: list[Json]) -> None:
    for volume in volumes:
        for kind in _SHARED_VOLUMES:
            if volume.get(kind):
                volume[kind]["readOnly"] = True


def claim_in_the_way(spec: Json, running: list[Json]) -> str:
    """Names a ResourceClaim whose devices a running pod has."""
    taken = {each.get("resourceClaimName") for pod in running for each in pod["spec"].get("resourceClaims") or []}
    for each in spec.get("resourceClaims") or []:
        if (name := each.get("resourceClaimName")) and name in taken:
            return f"it would share the devices of the ResourceClaim {name} with a running pod"
    return ""


def running_pods(kube: Kube, namespace: str, specs: list[Json]) -> list[Json]:
    """The namespace's pods but for warmstart's own Jobs, if a spec has anything that it could share with them."""
    if not any(spec.get("resourceClaims") or any(map(_claim, spec.get("volumes") or [])) for spec in specs):
        return []
    active = "status.phase!=Succeeded,status.phase!=Failed"
    return list(kube.items("pods", namespace, labelSelector=f"!{names.JOB}", fieldSelector=active))


def in_use(volumes: list[Json], running: list[Json]) -> list[Json]:
    """Those of the volumes whose claim a running pod has."""
    claims = {_claim(volume) for pod in running for volume in pod["spec"].get("volumes") or []}
    return [volume for volume in volumes if _claim(volume) and _claim(volume) in claims]


def _is_writable_and_shared(volume: Json) -> bool:
    return any(volume.get(kind) and not volume[kind].get("readOnly") for kind in _SHARED_VOLUMES)


def _holds_download_dir(volume: Json, engine: Json) -> bool:
    """A folder that the command does not spell out may be on any volume."""
    words = [*(engine.get("command") or []), *(engine.get("args") or [])]
    words += [each.get("value") or "" for each in engine.get("env") or []]
    mounts = {f"{each['mountPath'].rstrip('/')}/": each["name"] for each in engine.get("volumeMounts") or []}
    for folder in _DOWNLOAD_DIR.findall(" ".join(map(str, words))):
        deepest = max(
            (path for path in mounts if re.sub("/+", "/", f"{folder}/").startswith(path)), key=len, default=""
        )
        if volume.get("name") in ([mounts.get(deepest)] if folder else mounts.values()):
            return True
    return False


def _claim(volume: Json) -> str:
    return dig(volume, "persistentVolumeClaim", "claimName") or ""
