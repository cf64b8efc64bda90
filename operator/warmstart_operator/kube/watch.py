"""Tells when objects change, for those that kopf does not watch: the gateway's, and the operator's own Secrets."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import urllib3

from warmstart_operator.kube.client import Kube, KubeError
from warmstart_operator.workqueue import backoff

log = logging.getLogger("warmstart")
_LONGEST_PAUSE_SECONDS = 8


class Watch:
    """Calls `changed(name)` in the event loop, or `changed(None)` if any object may have changed unseen.

    In a watch of all namespaces, the name is `namespace/name`.
    Only metadata is transferred, and a change of an object's status alone is not reported.
    """

    def __init__(
        self, kube: Kube, resource: str, namespace: str | None, changed: Callable[[str | None], None], name: str = ""
    ) -> None:
        self._kube = kube
        self._resource = resource
        self._namespace = namespace
        self._name = name
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._stopped = threading.Event()
        self._response: urllib3.HTTPResponse | None = None
        self._generations: dict[str, int] = {}
        threading.Thread(target=self._run, name=f"watch {resource}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):  # It has ended already.
                response.shutdown()

    def _run(self) -> None:
        version, failures = "", 0
        while not self._stopped.is_set():
            try:
                version, failures = self._follow(version), 0
            except Exception as error:  # If this thread ended, nothing would show that changes go unseen.
                version, failures = "", failures + 1
                if not self._stopped.is_set():
                    log.warning("could not watch %s, retrying: %s", self._resource, error)
            self._stopped.wait(min(backoff(failures), _LONGEST_PAUSE_SECONDS))

    def _follow(self, version: str) -> str:
        """Reads one response to its end. Returns the resourceVersion to go on from, or "" to start over."""
        if not version:
            version = self._kube.version(self._resource, self._namespace, self._name)
            self._generations.clear()
            self._notify(None)
        with self._kube.watch(self._resource, self._namespace, self._name, version) as self._response:
            for event in map(json.loads, self._response):
                if event["type"] == "ERROR":
                    if event["object"].get("code") == HTTPStatus.GONE:  # The version has expired.
                        return ""
                    raise KubeError(f"Kubernetes says: {event['object'].get('message')}")
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] == "BOOKMARK":
                    continue
                before, generation = self._generations.pop(metadata["uid"], None), metadata.get("generation")
                if generation and event["type"] != "DELETED":
                    self._generations[metadata["uid"]] = generation
                if event["type"] != "MODIFIED" or not generation or generation != before:
                    is_qualified = self._namespace is None and "namespace" in metadata
                    self._notify(f"{metadata['namespace']}/{metadata['name']}" if is_qualified else metadata["name"])
        return version

    def _notify(self, name: str | None) -> None:
        if not self._stopped.is_set():
            self._loop.call_soon_threadsafe(self._changed, name)
