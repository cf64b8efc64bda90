"""Uploads a proven start's cache, under a lease."""

import time

from msgspec.structs import replace

from warmstart.archive.packing import pack
from warmstart.archive.scanning import ScannedFile
from warmstart.errors import FileChangedError
from warmstart.model.messages import Commit, LeaseRequest, PublishReport, RegistryClient
from warmstart.reasons import Publication
from warmstart_agent import cache_use, loans
from warmstart_agent.publish import file_selection
from warmstart_agent.state import Plan, PublishTask
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.shared_dir import SharedDir


class Publisher:
    """Uploads one start's cache as a new generation."""

    def __init__(self, workspace: Workspace, registry: RegistryClient, plan: Plan, task: PublishTask) -> None:
        self._workspace = workspace
        self._registry = registry
        self._task = task
        self._plan = plan
        self._start = workspace.start_folder(plan.start)

    def has_new_files(self) -> bool:
        task = self._task
        if task.parent is None:
            return True
        files = file_selection.with_access(self._start, lambda: self._list(reduced=task.reduced))
        inventory = self._workspace.inventory
        return bool((inventory.changed if task.has_new_graphs else inventory.compiled_since)(task.parent, files))

    def publish(self) -> tuple[PublishReport, bool]:
        """Returns the result, and whether the generation that the files now descend from is reduced."""
        began, plan, generation = time.monotonic(), self._plan, self._task.generation
        if not file_selection.with_access(self._start, lambda: self._list(reduced=False)):
            return PublishReport(plan.start, plan.grant.key, Publication.EMPTY), self._task.reduced
        lease = self._registry.lease(LeaseRequest(generation, plan.factors, self._task.parent))
        if lease.refusal:
            return PublishReport(plan.start, lease.key, lease.refusal, lease.detail), self._task.reduced
        blobs = self._registry.blobs(lease.key, generation)
        digest, manifest = file_selection.with_access(
            self._start, lambda: pack(file_selection.settled(lambda: self._list(reduced=lease.reduced)), blobs)
        )
        self._workspace.inventory.save(generation, manifest)
        is_blind = plan.lender is not None and not cache_use.keeps_access_times(self._workspace.path)
        blind = plan.source.build.blind_borrowings + is_blind if plan.source and (is_blind or not plan.lender) else 0
        self._registry.commit(
            Commit(lease.key, generation, replace(self._task.publisher, manifest=digest, blind_borrowings=blind))
        )
        detail, seconds = f"{len(manifest.files)} files as generation {generation}", round(time.monotonic() - began, 3)
        return PublishReport(
            plan.start, lease.key, Publication.PUBLISHED, detail, seconds, manifest.stored
        ), lease.reduced

    def _list(self, *, reduced: bool) -> list[ScannedFile]:
        plan = self._plan
        tree = self._workspace.tree_of(plan.start)
        files = file_selection.shareable(
            tree,
            plan.grant.limits,
            single_rank=plan.engine["single_rank"],
            ranks_agree=plan.engine["ranks_agree"],
            reduced=reduced,
        )
        if SharedDir(tree.name, self._workspace.shared).read(layout.OWNER) != plan.start.encode():
            raise FileChangedError("the engine restarted before its cache was published")
        if plan.lender and cache_use.keeps_access_times(self._workspace.path):
            files = loans.without_unused(files, self._workspace.inventory.changed(plan.lender.generation, files))
        if not self._start.is_held(layout.ALIVE):
            # The engine has exited, perhaps halfway through a file. So leave out what it wrote after the probe.
            later = [found for found in files if found.mtime_ns / 1e9 > self._task.proven_at]
            # Restored files have another machine's times, so they are told by name.
            parent = self._task.parent or (plan.lender.generation if plan.lender else None)
            doubtful = set(self._workspace.inventory.changed(parent, later) if parent else later)
            files = [found for found in files if found not in doubtful]
        return files
