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
from warmstart.errors import DamageError, WarmstartError
from warmstart.model import keys
from warmstart.model.client import RegistryClient
from warmstart.model.messages import AcquireRequest, Commit, Damage, InUse, LeaseRequest, Offer, PublisherInfo
from warmstart.policy import Limits
from warmstart_agent.background import in_background
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.cache import families
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")
_BYTECODE_NAME = re.compile(r"([0-9a-f]{16})-[0-9a-f]{32}")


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
        """Publishes what this pod has added. Call it after a start has worked."""
        if self._parent.exists():
            _optional("publish", self._publish)

    def _factors(self) -> dict[str, str]:
        build = hook_messages.content(self._workspace.shared, layout.BUILD_ID).decode(errors="replace")
        return (
            {"build.id": build, keys.FactorName.FORMAT.value: layout.KEY_FORMAT}
            if re.fullmatch(r"[0-9a-f]{64}", build)
            else {}
        )

    def _fetch(self) -> None:
        workspace, grant = self._workspace, self._registry.acquire(AcquireRequest(new_id(), self._factors()))
        self._limits, offer, tree = grant.limits, grant.offer, workspace.private / "build"
        if offer:
            try:
                self._restore(offer, tree)
            except DamageError as error:
                log.warning("the shared bytecode is damaged, and will be published again: %s", error)
                self._registry.damaged(Damage(offer.key, offer.generation, error.digest or offer.build.manifest))
                offer = None
        self._parent.write_text(offer.generation if offer else "")
        if offer:
            self._registry.in_use(InUse(offer.key))

    def _restore(self, offer: Offer, tree: Path) -> None:
        workspace, blobs = self._workspace, self._registry.blobs(offer.key, offer.generation)
        manifest = manifests.load(blobs, offer.build.manifest, self._limits)
        shutil.rmtree(tree, ignore_errors=True)
        workspace.require_room(manifest.size)
        restore(manifest, blobs, tree, for_anyone=True)
        workspace.add_early_files({name: tree / name for name in families.EARLY})
        workspace.hand_over(tree, workspace.shared, layout.FROM_BUILD)

    def _publish(self) -> None:
        packages = (
            hook_messages.content(self._workspace.shared, layout.SHARED_PACKAGES).decode(errors="replace").split()
        )
        restored, own = (
            self._list(self._workspace.path / layout.FROM_BUILD),
            self._list(self._workspace.path, {*packages}),
        )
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

    def _list(self, top: Path, packages: set[str] | None = None) -> dict[str, ScannedFile]:
        """The files of the shared folder, or of the restored tree, by path. Bytecode only of `packages`, if given."""

        def wanted(path: str, is_folder: bool) -> bool:
            folder, _, name = path.partition("/")
            if folder in families.EARLY:
                return not name if is_folder else name.endswith(families.EARLY[folder].early_suffix)
            found = _BYTECODE_NAME.fullmatch(name)
            is_shared = found is not None and (packages is None or found[1] in packages)
            return folder == layout.BYTECODE and (not name if is_folder else is_shared)

        return {each.path: each for each in scan(str(top), self._limits, wanted).files} if top.exists() else {}


def _optional(what: str, work: Callable[[], None]) -> None:
    try:
        work()
    except (WarmstartError, OSError, MemoryError) as error:
        log.debug("could not %s the bytecode of these builds: %s", what, error)
