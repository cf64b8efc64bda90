"""The ConfigMap in which the controller keeps what must outlive its pod. It goes with the controller's Deployment."""

from collections.abc import Mapping

from warmstart_operator.kube.client import Json, Kube, dig
from warmstart_operator.settings import Settings


def read(kube: Kube, settings: Settings) -> dict[str, str]:
    return dig(kube.get("configmaps", settings.namespace, settings.state_config_map), "data") or {}


def write(kube: Kube, settings: Settings, changes: Mapping[str, str | None]) -> None:
    """Changes some keys of the ConfigMap. None removes a key."""
    kube.create("configmaps", settings.namespace, {"metadata": {"name": settings.state_config_map}})
    change: Json = {"data": dict(changes)}
    if owner := kube.get("deployments", settings.namespace, f"{settings.name}-controller"):
        identity = {field: owner["metadata"][field] for field in ("name", "uid")}
        change["metadata"] = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", **identity}]}
    kube.patch("configmaps", settings.namespace, settings.state_config_map, change)
