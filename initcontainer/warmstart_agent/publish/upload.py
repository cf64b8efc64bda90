"""Publishes a proven start's cache: at once, and again when it has grown."""

import time

from msgspec.structs import replace

from warmstart.archive.packing import pack
from warmstart.archive.scanning import ScannedFile
from warmstart.errors import FileChangedError
from warmstart.model.messages import Commit, LeaseRequest, PublishReport, RegistryClient
from warmstart.reasons import Publication
from warmstart_agent.journal import PublishTask
from warmstart_agent.publish import file_selection
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.shared_dir import SharedDir


class Publisher:
    """Uploads one start's cache as a new generation."""

    def __init__(self, workspace: Workspace, broker: RegistryClient, task: PublishTask) -> None:
        self._workspace = workspace
        self._broker = broker
        self._task = task
        self._plan = task.plan
        self._start = SharedDir(task.plan.start, workspace.shared.folder(layout.STARTS))

    def has_news(self) -> bool:
        task = self._task
        if task.parent is None:
            return True
        files = file_selection.with_access(self._start, lambda: self._list(reduced=task.reduced))
        inventory = self._workspace.inventory
        return bool((inventory.changed if task.has_new_graphs else inventory.compiled_since)(task.parent, files))

    def publish(self) -> PublishReport:
        began, plan, generation = time.monotonic(), self._plan, self._task.generation
        if not file_selection.with_access(self._start, lambda: self._list(reduced=False)):
            return PublishReport(plan.start, plan.grant.key, Publication.EMPTY)
        lease = self._broker.lease(LeaseRequest(generation, plan.factors, self._task.parent))
        if lease.refusal:
            return PublishReport(plan.start, lease.key, lease.refusal, lease.detail)
        blobs = self._broker.blobs(lease.key, generation)
        digest, manifest = file_selection.with_access(
            self._start, lambda: pack(file_selection.settled(lambda: self._list(reduced=lease.reduced)), blobs)
        )
        self._workspace.inventory.save(generation, manifest)
        self._broker.commit(Commit(lease.key, generation, replace(self._task.build, manifest=digest)))
        self._task.reduced = lease.reduced
        detail, seconds = f"{len(manifest.files)} files as generation {generation}", round(time.monotonic() - began, 3)
        return PublishReport(plan.start, lease.key, Publication.PUBLISHED, detail, seconds, manifest.stored)

    def _list(self, *, reduced: bool) -> list[ScannedFile]:
        plan = self._plan
        files = file_selection.shareable(
            self._workspace,
            plan.grant.limits,
            single_rank=plan.single_rank,
            ranks_agree=plan.ranks_agree,
            reduced=reduced,
        )
        if self._workspace.shared.folder(layout.CACHE).read(layout.OWNER) != plan.start.encode():
            raise FileChangedError("the engine restarted before its cache was published")
        if not self._start.is_held(layout.ALIVE):
            # The engine may have died in the middle of a later file, which would look settled for ever.
            later = [found for found in files if found.mtime_ns / 1e9 > self._task.proven_at]
            parent = self._task.parent  # Its files may have any time, from another machine's clock.
            doubtful = set(self._workspace.inventory.changed(parent, later) if parent else later)
            files = [found for found in files if found not in doubtful]
        return files
