"""The checks of `kubectl warmstart doctor` that run inside the controller's pod."""

import base64
import http.client
import ssl
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from cryptography import x509
from msgspec.structs import replace

from warmstart.admin import actions
from warmstart.admin.actions import Finding, attempt
from warmstart.errors import WarmstartError
from warmstart.model.reports import StartSummary
from warmstart.policy import Mode
from warmstart.reasons import Reason
from warmstart.registry.paths import SHARED_SCOPE, Scope
from warmstart_operator import signing_keys
from warmstart_operator.api import names
from warmstart_operator.api.crds import CacheSpec
from warmstart_operator.caches import Cache
from warmstart_operator.injection import pauses
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings

FIX_IT = "Correct that. The operator picks up the change by itself."


def installation_checks(kube: Kube, settings: Settings, ca_bundle: str) -> list[Finding]:
    def certificate() -> str:
        try:
            context = ssl.create_default_context(cadata=base64.b64decode(ca_bundle).decode())
            connection = http.client.HTTPSConnection(settings.host + settings.port_suffix, timeout=5, context=context)
            connection.connect()
            leaf = x509.load_der_x509_certificate(connection.sock.getpeercert(True) or b"")
            connection.close()
        except (OSError, ValueError) as error:
            raise WarmstartError(
                f"could not connect to {settings.host} with the webhook's caBundle: {error}"
            ) from error
        days = (leaf.not_valid_after_utc - datetime.now(UTC)).days
        return f"the gateway's certificate is trusted, and valid for {days} days"

    def injection() -> str:
        if paused := pauses.load(kube, settings).active(settings.agent_source, time.time()):
            raise WarmstartError(f"pods in {', '.join(sorted(paused))} cannot pull or run {settings.agent_image}")
        return "no pod has failed to pull or run it"

    def agents() -> str:
        cut_off = {
            f"{pods.workload(pod)} in {pod['metadata']['namespace']}"
            for pod in kube.items("pods", None, metadata_only=True, labelSelector=f"{names.INJECTED}=true")
            if (start := start_status.read(pod, names.START, StartSummary))
            and start.reason is Reason.GATEWAY_UNREACHABLE
        }
        if cut_off:
            raise WarmstartError(f"pods of {', '.join(sorted(cut_off)[:10])} have not reached the gateway")
        return "no pod is known to be cut off from the gateway; --namespace tries it from there"

    renew = "Correct" if settings.supplied_tls_secret else "To have new certificates issued, delete"
    replace_key = (
        "" if settings.supplied_signing_secret else " Or delete it to get a new key, and all caches are rebuilt."
    )
    return [
        attempt(
            "certificate",
            f"Read the gateway's log. {renew} the Secret {settings.tls_secret}.",
            certificate,
        ),
        attempt(
            "signing key",
            f"Restore the Secret {settings.signing_secret}.{replace_key}",
            lambda: signing_keys.load(kube, settings).public[0],
        ),
        attempt("agent image", Reason.INJECTION_PAUSED.remedy, injection),
        attempt("agents", Reason.GATEWAY_UNREACHABLE.remedy, agents),
    ]


def store_checks(cache: Cache, others: Sequence[CacheSpec | None]) -> list[Finding]:
    if cache.spec.mode is Mode.OFF:
        return []
    if cache.opened is None:
        found = [Finding("bucket access", False, cache.problem, FIX_IT)]
    else:
        found = actions.examine(cache.registry, Scope(SHARED_SCOPE), links=True)
        found += [actions.examine_trust(cache.registry, cache.scopes(others))] if found[0].ok else []
    return [replace(finding, check=f"{finding.check} ({cache.name})") for finding in found]
