"""The controller as a kopf operator: its indices, handlers and settings.

It uses only `kopf.index` and `kopf.on.event`, with which kopf writes nothing to what it watches. Change handlers would
annotate users' objects. Timers and daemons add a finalizer, and one on a CompileCache would hang `helm uninstall`,
which deletes the controller at the same time.
"""

import asyncio
from typing import Any

import kopf

from warmstart_operator.api.crds import CACHES, GROUP, VERSION
from warmstart_operator.controller.dispatch import SELECTORS, Dispatcher
from warmstart_operator.controller.index import CompileCache, Index, Job, Pod, Workload, WorkloadRef
from warmstart_operator.kube.client import Kube
from warmstart_operator.metrics import endpoint
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings

registry = kopf.OperatorRegistry()


async def serve(kube: Kube, settings: Settings) -> None:
    # Each object's handlers get a shallow copy of this memo, in which they may keep more.
    memo = kopf.Memo(kube=kube, settings=settings, metrics=ControllerMetrics(), dispatcher=None)

    def problems() -> list[str]:
        return memo.dispatcher.stuck() if memo.dispatcher else ["starting"]

    monitor = await endpoint.serve(settings, problems, memo.metrics.render)
    await kopf.operator(clusterwide=True, standalone=True, registry=registry, settings=_kopf_settings(), memo=memo)
    await monitor.cleanup()


@kopf.on.login(registry=registry)
def login(memo: kopf.Memo, **arguments: Any) -> kopf.ConnectionInfo | None:
    return (kopf.login_with_kubeconfig if memo.settings.kubeconfig else kopf.login_with_service_account)(**arguments)


@kopf.on.startup(registry=registry, backoff=2)
async def start(memo: kopf.Memo, **indices: Any) -> None:
    # kopf looks resources up only once, so it must not begin before the CRD is served. It retries this until then.
    await asyncio.to_thread(list, memo.kube.items(CACHES, None, metadata_only=True))
    index = Index(
        indices["pods_by_workload"],
        indices["deployments_by_workload"],
        indices["statefulsets_by_workload"],
        indices["jobs_by_workload"],
        indices["caches_by_name"],
    )
    memo.dispatcher = Dispatcher(memo.kube, memo.settings, index, memo.metrics)
    await memo.dispatcher.take_commands()


@kopf.on.cleanup(registry=registry)
async def stop(memo: kopf.Memo, **_: Any) -> None:
    memo.dispatcher.close()


@kopf.index("v1", "pods", registry=registry)
async def pods_by_workload(body: kopf.Body, **_: Any) -> dict[WorkloadRef, Pod]:
    pod = Pod.of(dict(body))
    return {pod.ref: pod}


@kopf.index("apps", "v1", "deployments", registry=registry)
async def deployments_by_workload(body: kopf.Body, **_: Any) -> dict[WorkloadRef, Workload]:
    return _if_relevant(Workload.of(dict(body)))


@kopf.index("apps", "v1", "statefulsets", registry=registry)
async def statefulsets_by_workload(body: kopf.Body, **_: Any) -> dict[WorkloadRef, Workload]:
    return _if_relevant(Workload.of(dict(body)))


def _if_relevant(workload: Workload) -> dict[WorkloadRef, Workload]:
    return {workload.ref: workload} if workload.is_relevant else {}


@kopf.index("batch", "v1", "jobs", registry=registry)
async def jobs_by_workload(body: kopf.Body, **_: Any) -> dict[WorkloadRef, Job]:
    job = Job.of(dict(body))
    return {job.ref: job}


@kopf.index(GROUP, VERSION, CACHES, registry=registry)
async def caches_by_name(body: kopf.Body, **_: Any) -> dict[str, CompileCache]:
    cache = CompileCache.of(dict(body))
    return {cache.subject.name: cache}


@kopf.on.event("v1", "pods", registry=registry)
async def pod_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    pod, before = Pod.of(dict(event["object"])), memo.get("pod")
    memo.pod = pod
    memo.dispatcher.changed(pod)
    if before and before.ref != pod.ref:
        memo.dispatcher.changed(before)
    # Events from the initial list of pods have no type. The first listing of the store covers what those reported.
    if pod.key and (pod.reports != before.reports if before else event["type"]):
        memo.dispatcher.reported(pod)


@kopf.on.event("apps", "v1", "deployments", registry=registry)
@kopf.on.event("apps", "v1", "statefulsets", registry=registry)
async def workload_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    memo.dispatcher.changed(Workload.of(dict(event["object"])))


@kopf.on.event("batch", "v1", "jobs", registry=registry)
async def job_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    memo.dispatcher.changed(Job.of(dict(event["object"])))


@kopf.on.event(GROUP, VERSION, CACHES, registry=registry)
async def cache_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    memo.dispatcher.changed(CompileCache.of(dict(event["object"])))


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # Neither is ever written. Under the default names kopf would take another kopf operator's finalizer and
    # annotations for its own, and remove the finalizer.
    settings.persistence.finalizer = f"{GROUP}/unused"
    settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix=GROUP)
    for resource, selector in SELECTORS.items():
        if selector:
            settings.watching.label_selectors[resource] = selector
    settings.watching.chunk_size = 200
    settings.watching.server_timeout = 600
    settings.watching.client_timeout = 660
    settings.watching.connect_timeout = 10
    settings.watching.reconnect_backoff = 1
    settings.queueing.idle_timeout = 0.5
    return settings
