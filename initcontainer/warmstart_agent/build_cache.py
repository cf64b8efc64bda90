"""Fetches and publishes what depends on the installed builds alone: Python's bytecode, and the early families.

The engine needs these before its key is known, and never waits for them.
"""

import logging
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from warmstart.archive import manifest as manifests
from warmstart.archive.packing import pack
from warmstart.archive.restoring import restore
from warmstart.archive.scanning import ScannedFile, scan
from warmstart.errors import WarmstartError
from warmstart.model.messages import AcquireRequest, Commit, InUse, LeaseRequest, PublisherInfo, RegistryClient
from warmstart.policy import Limits
from warmstart_agent import hook_messages
from warmstart_agent.background import in_background
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.cache import families
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")
_BYTECODE_NAME = re.compile(r"[0-9a-f]{32}")


class BuildCache:
    """One pod's use of its builds' entry."""

    def __init__(self, workspace: Workspace, registry: RegistryClient) -> None:
        self._workspace = workspace
        self._registry = registry.for_builds()
        # Holds the restored generation's id, or nothing if there was none. It is written once the fetch is over.
        self._parent = workspace.private / "build-generation"
        self._has_begun = self._parent.exists()
        self._limits = Limits()

    def fetch_once_known(self) -> None:
        if not self._has_begun and self._factors():
            self._has_begun = True
            in_background(lambda: _optional("fetch", self._fetch))

    def publish(self) -> None:
        """Call it after a start has worked."""
        if self._parent.exists():
            _optional("publish", self._publish)

    def _factors(self) -> dict[str, str]:
        build = hook_messages.content(self._workspace.shared, layout.BUILD_ID).decode(errors="replace")
        return {"build.id": build} if re.fullmatch(r"[0-9a-f]{64}", build) else {}

    def _fetch(self) -> None:
        workspace, grant = self._workspace, self._registry.acquire(AcquireRequest(new_id(), self._factors()))
        self._limits, offer, tree = grant.limits, grant.offer, workspace.private / "build"
        if offer:
            blobs = self._registry.blobs(offer.key, offer.generation)
            manifest = manifests.load(blobs, offer.build.manifest, grant.limits)
            shutil.rmtree(tree, ignore_errors=True)
            workspace.require_room(manifest.size)
            restore(manifest, blobs, tree, for_anyone=True)
            workspace.add_early_files({name: tree / name for name in families.EARLY})
            workspace.hand_over(tree, workspace.shared, layout.FROM_BUILD)
        self._parent.write_text(offer.generation if offer else "")
        if offer:
            self._registry.in_use(InUse(offer.key))

    def _publish(self) -> None:
        restored, own = self._list(self._workspace.path / layout.FROM_BUILD), self._list(self._workspace.path)
        if own.keys() <= restored.keys():
            return
        if self._parent.read_text() and not restored:
            return  # A failure has removed the restored files, and the next generation must hold them too.
        generation = new_id()
        lease = self._registry.lease(LeaseRequest(generation, self._factors(), self._parent.read_text() or None))
        if not lease.refusal:
            digest, _ = pack(list((restored | own).values()), self._registry.blobs(lease.key, generation))
            self._registry.commit(Commit(lease.key, generation, PublisherInfo(digest)))
        self._parent.unlink()  # What a later start adds is left to a later pod.

    def _list(self, top: Path) -> dict[str, ScannedFile]:
        """The files of the shared folder, or of the restored tree, by their names in a manifest."""

        def wanted(path: str, is_folder: bool) -> bool:
            folder, _, name = path.partition("/")
            if folder in families.EARLY:
                return not name if is_folder else name.endswith(families.EARLY[folder].early_suffix)
            return folder == layout.BYTECODE and (not name if is_folder else bool(_BYTECODE_NAME.fullmatch(name)))

        return {each.name: each for each in scan(str(top), self._limits, wanted).files} if top.exists() else {}


def _optional(what: str, work: Callable[[], None]) -> None:
    try:
        work()
    except (WarmstartError, OSError) as error:
        log.debug("could not %s the bytecode of these builds: %s", what, error)
