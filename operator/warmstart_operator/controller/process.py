"""The controller's process. kopf brings the events; with `on.event` alone it writes nothing to what it watches."""

import asyncio
from typing import Any

import kopf

from warmstart_operator.api import names
from warmstart_operator.controller.breaker import Breaker
from warmstart_operator.controller.deployment_status import DeploymentStatus
from warmstart_operator.controller.fleet import Fleet
from warmstart_operator.controller.prewarm import RevisionPrewarmer
from warmstart_operator.controller.stores import Stores
from warmstart_operator.controller.validation import ValidationJobs
from warmstart_operator.kube.client import Kube
from warmstart_operator.loops import repeat
from warmstart_operator.metrics import endpoint
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings

_TICK_SECONDS = 2
_SWEEP_SECONDS = 300


async def serve(kube: Kube, settings: Settings) -> None:
    fleet, metrics = Fleet(), ControllerMetrics()
    stores = Stores(kube, settings, fleet, metrics)
    repeat("look after the stores", _TICK_SECONDS, stores.tick)
    repeat("report on workloads", _TICK_SECONDS, DeploymentStatus(kube, fleet, metrics).tick)
    repeat("watch image pulls", _TICK_SECONDS, Breaker(kube, settings, fleet, metrics).tick)
    repeat("run validation Jobs", _TICK_SECONDS, ValidationJobs(kube, settings, fleet, stores).tick)
    repeat("pre-warm Deployments", _TICK_SECONDS, RevisionPrewarmer(kube, fleet).tick)
    repeat("forget what is gone", _SWEEP_SECONDS, lambda: _sweep(kube, fleet))
    ready = asyncio.Event()
    monitor = await endpoint.serve(settings, ready.is_set, metrics.render)
    await kopf.operator(
        clusterwide=True, standalone=True, registry=_handlers(fleet), settings=_tuning(), ready_flag=ready
    )
    await monitor.cleanup()


def _handlers(fleet: Fleet) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)

    @kopf.on.event("v1", "pods", registry=registry)
    async def pod(event: kopf.RawEvent, **_: Any) -> None:
        fleet.see_pod(dict(event["object"]), gone=event["type"] == "DELETED")

    @kopf.on.event("apps", "v1", "deployments", registry=registry)
    async def deployment(event: kopf.RawEvent, **_: Any) -> None:
        fleet.see_deployment(dict(event["object"]), gone=event["type"] == "DELETED")

    return registry


def _tuning() -> kopf.OperatorSettings:
    tuning = kopf.OperatorSettings()
    tuning.posting.enabled = False
    tuning.scanning.disabled = True
    tuning.watching.label_selectors["pods"] = names.INJECTED
    tuning.watching.server_timeout = 600
    tuning.watching.client_timeout = 660
    tuning.watching.connect_timeout = 10
    tuning.queueing.idle_timeout = 0.5
    return tuning


def _sweep(kube: Kube, fleet: Fleet) -> None:
    known = fleet.uids()
    pods = kube.items("pods", None, metadata_only=True, labelSelector=names.INJECTED)
    deployments = kube.items("deployments", None, metadata_only=True)
    fleet.forget_all_but({each["metadata"]["uid"] for listed in (pods, deployments) for each in listed}, known)
