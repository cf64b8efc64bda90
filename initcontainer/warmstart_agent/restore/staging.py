"""Downloads and verifies generations in the agent's private folder, if possible before the engine asks."""

import logging
import shutil
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from warmstart.archive import manifest as manifests
from warmstart.archive.manifest import Blobs
from warmstart.archive.restoring import restore
from warmstart.errors import GatewayError, RefusedError, StoreError
from warmstart.model.client import RegistryClient
from warmstart.model.messages import Offer, PrefetchReply
from warmstart.policy import Limits
from warmstart_agent.background import in_background
from warmstart_agent.pod.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 8.0


@dataclass(frozen=True)
class Staged:
    """A downloaded and verified tree."""

    path: Path
    seconds: float
    stored_bytes: int


@dataclass
class _Download:
    """One generation's blobs, read through a download that can be cancelled."""

    blobs: Blobs
    path: Path
    cancelled: bool = False
    result: Future[Staged] = field(init=False)

    def get(self, digest: str) -> bytes | None:
        if self.cancelled:
            raise StoreError("the download was cancelled")
        return self.blobs.get(digest)

    def put(self, digest: str, data: bytes) -> None:
        raise StoreError("a download writes nothing")

    def discard(self) -> None:
        self.cancelled = True
        self.result.add_done_callback(lambda _: in_background(lambda: shutil.rmtree(self.path, ignore_errors=True)))


class Stager:
    """Runs the downloads, and hands over the one that a start was granted."""

    def __init__(self, workspace: Workspace, registry: RegistryClient) -> None:
        self._workspace = workspace
        self._registry = registry
        self._folder = workspace.private / "staging"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._downloads: dict[tuple[str, str], _Download] = {}
        # Rises whenever the prefetches so far are no longer wanted.
        self._round = 0

    def prefetch(self) -> None:
        """Begins to stage what the registry expects this pod to get. A wrong guess costs only the download."""
        began = self._round

        def work() -> None:
            expected = self._ask_until_answered(began)
            self._workspace.expect_caches(expected.loads)
            self._workspace.shared.write(layout.EXPECTED_INPUTS, msgspec.json.encode(expected.inputs))
            for offer in expected.offers:
                with self._lock:
                    if began != self._round:
                        return
                    download = self._begin(offer, expected.limits)
                download.result.result()

        def log_failure(done: Future[None]) -> None:
            if done.exception() and began == self._round:
                log.info(
                    "could not prefetch a cache, so any download begins when the engine asks: %s", done.exception()
                )

        in_background(work).add_done_callback(log_failure)

    def peek(self, offers: list[Offer], limits: Limits, path: str) -> bytes:
        """Begins to stage the offers, and returns a file of the first that has it, once that one is verified."""
        with self._lock:
            downloads = [self._begin(offer, limits) for offer in offers]
        for download in downloads:
            with suppress(FileNotFoundError):
                return (download.result.result().path / path).read_bytes()
        return b""

    def take(self, offer: Offer, limits: Limits, seconds: float) -> Staged:
        """The verified tree, which the caller must move away. Raises TimeoutError if it is not ready in time."""
        with self._lock:
            self._round += 1
            name = (offer.generation, offer.build.manifest)
            ahead = self._downloads.get(name)
            if ahead and ahead.result.done() and ahead.result.exception():
                self._downloads.pop(name).discard()
            download = self._begin(offer, limits)
        staged = download.result.result(seconds)
        with self._lock:
            del self._downloads[name]
        return staged

    def discard(self) -> None:
        with self._lock:
            self._round += 1
            while self._downloads:
                self._downloads.popitem()[1].discard()

    def _ask_until_answered(self, began: int) -> PrefetchReply:
        """Asks what to prefetch, again and again, since a mesh's proxy may come up after the agent."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return self._registry.prefetch()
            except RefusedError:
                self._workspace.expect_caches(False)
                raise
            except GatewayError as error:
                if pause == _FIRST_PAUSE_SECONDS:
                    log.info("will keep trying the gateway until the engine asks for a cache: %s", error)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                if began != self._round:
                    raise

    def _begin(self, offer: Offer, limits: Limits) -> _Download:
        name = (offer.generation, offer.build.manifest)
        if name not in self._downloads:
            download = _Download(self._registry.blobs(offer.key, offer.generation), self._folder / new_id())
            download.result = in_background(lambda: _stage(download, offer, limits, self._workspace))
            self._downloads[name] = download
        return self._downloads[name]


def _stage(download: _Download, offer: Offer, limits: Limits, workspace: Workspace) -> Staged:
    began = time.monotonic()
    manifest = manifests.load(download, offer.build.manifest, limits)
    workspace.require_room(manifest.size)
    restore(manifest, download, download.path, for_anyone=True)
    workspace.inventory.save(offer.generation, manifest)
    return Staged(download.path, round(time.monotonic() - began, 3), manifest.stored)
