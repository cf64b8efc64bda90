"""Carries out CompileCacheRequests. Kubernetes has decided who may create one in a namespace."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from warmstart.admin import actions
from warmstart.errors import WarmstartError
from warmstart.registry.catalog import BYTECODE
from warmstart.registry.paths import Scope
from warmstart_operator.api.crds import REQUESTS, RequestSpec, RequestStatus
from warmstart_operator.caches import Cache
from warmstart_operator.controller.mirror import Mirror
from warmstart_operator.kube.client import Json, Kube, dig, unix_time
from warmstart_operator.settings import Settings

# A request that has waited this long is not carried out, since its sender has given up. Then it is deleted.
_LIFE_SECONDS = 600


class RequestRef(NamedTuple):
    """A CompileCacheRequest."""

    namespace: str
    name: str


class Requests:
    """Reconciles one request."""

    def __init__(
        self, kube: Kube, settings: Settings, opened: Callable[[], Mapping[str, Cache]], changed: Callable[[str], None]
    ) -> None:
        self._kube = kube
        self._settings = settings
        self._opened = opened
        self._changed = changed

    async def reconcile(self, ref: RequestRef) -> float | None:
        if (body := await asyncio.to_thread(self._kube.get, REQUESTS, *ref)) is None:
            return None
        if (left := unix_time(body["metadata"]["creationTimestamp"]) + _LIFE_SECONDS - time.time()) <= 0:
            await asyncio.to_thread(self._kube.delete, REQUESTS, *ref)
            return None
        if not dig(body, "status", "errors"):
            cache = self._opened().get(body["spec"]["cache"])
            if cache is None and left > _LIFE_SECONDS - 30:  # The controller may have just started.
                return 1
            await asyncio.to_thread(self._carry_out, ref, body, cache)
            if cache:
                self._changed(cache.name)
        return left

    def _carry_out(self, ref: RequestRef, body: Json, cache: Cache | None) -> None:
        try:
            errors = self._change(ref.namespace, msgspec.convert(body["spec"], RequestSpec), cache)
        except (WarmstartError, msgspec.ValidationError) as error:
            errors = [str(error)] * len(body["spec"]["entries"])
        self._kube.patch(f"{REQUESTS}/status", *ref, {"status": msgspec.to_builtins(RequestStatus(errors))})

    def _change(self, namespace: str, spec: RequestSpec, cache: Cache | None) -> list[str]:
        """Changes the entries, and mirrors them at once. Their borrowers follow with the controller's next listing."""
        if cache is None:
            raise WarmstartError(f"there is no CompileCache {spec.cache} that can be read")
        places = [(Scope(each.namespace or namespace, each.kind == BYTECODE), each.key) for each in spec.entries]
        is_own = cache.allows(namespace) and all(scope.name == namespace for scope, _ in places)
        if not (is_own or namespace == self._settings.namespace):
            raise WarmstartError(
                f"a request in {namespace} reaches only that namespace's entries, in its CompileCaches"
            )
        errors = actions.change_all(cache.registry, places, spec)
        mirror = Mirror(self._kube, self._settings, cache.name, cache.uid)
        for entry in (cache.registry.entry(*place) for place, error in zip(places, errors, strict=True) if not error):
            if entry.is_listed:
                mirror.put(cache, entry.view(time.time()))
            else:
                mirror.remove(entry.view(time.time()))
        return errors
