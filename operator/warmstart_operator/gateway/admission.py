"""Answers the API server's admission reviews. Every pod is allowed, whatever goes wrong."""

import base64
import logging
import time

import msgspec

from warmstart.errors import RefusedError
from warmstart.policy import Mode
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.caches import Caches
from warmstart_operator.injection import pod_patch
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.injection.pauses import Pauses
from warmstart_operator.injection.pod_patch import GatewayAddress
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig

log = logging.getLogger("warmstart")


def cache_named(review: Json) -> str | None:
    return pods.annotations(dig(review, "request", "object") or {}).get(names.CACHE)


def admit(
    review: Json, caches: Caches, gateway: GatewayAddress, pauses: Pauses, limits: NamespaceLimits
) -> tuple[Json, str]:
    """The AdmissionReview to answer with, and the `result` label for the metrics."""
    response: Json = {"uid": dig(review, "request", "uid"), "allowed": True}
    try:
        patch, result = _patch(review, caches, gateway, pauses, limits)
    except Exception:
        log.exception("injection failed, so the pod is admitted unchanged")
        patch, result = [], "error"
    if patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}, result


def _patch(
    review: Json, caches: Caches, gateway: GatewayAddress, pauses: Pauses, limits: NamespaceLimits
) -> tuple[list[Json], str]:
    name = cache_named(review)
    if name is None:
        return [], "ignored"
    pod, namespace, image = (
        review["request"]["object"],
        review["request"]["namespace"],
        gateway.settings.agent_source,
    )
    try:
        cache = caches.find(name, namespace)
        if cache.spec.mode is Mode.OFF:
            raise RefusedError("", Reason.MODE_OFF)
        if pauses.cover(namespace, image, time.time()):
            raise RefusedError(image, Reason.INJECTION_PAUSED)
        own = cache.spec.limits
        return pod_patch.inject(pod, gateway, own.wait_seconds, own.max_bytes, limits), "injected"
    except RefusedError as refusal:
        return pod_patch.skip(pod, refusal), "skipped"
