"""Kubernetes events. They are deduplicated by name."""

import hashlib
import logging
import time
from typing import NamedTuple

from warmstart_operator.kube.client import Json, Kube, KubeError, timestamp

log = logging.getLogger("warmstart")


class EventTarget(NamedTuple):
    """The object that an event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, api_version: str, kind: str, body: Json) -> "EventTarget":
        metadata = body["metadata"]
        return cls(api_version, kind, metadata.get("namespace", ""), metadata["name"], metadata["uid"])


def emit(
    kube: Kube,
    subject: EventTarget,
    identity: str,
    reason: str,
    message: str,
    *,
    warning: bool,
    notes: Json | None = None,
) -> bool:
    """Returns False if the subject already has an event of this identity. A refusal is only logged."""
    now = timestamp(time.time())
    suffix = hashlib.sha256(f"{subject.uid} {identity}".encode()).hexdigest()[:16]
    event = {
        "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{suffix}", "annotations": notes or {}},
        "involvedObject": dict(zip(("apiVersion", "kind", "namespace", "name", "uid"), subject, strict=True)),
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "warmstart"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        return kube.create("events", subject.namespace, event) is not None
    except KubeError as error:
        if error.is_outage:
            raise
        log.warning("could not write an event: %s", error)
        return True
