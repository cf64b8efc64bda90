"""Uploads a proven start's cache, under a lease."""

import os
import time

from msgspec.structs import replace

from warmstart.archive.packing import pack
from warmstart.archive.scanning import ScannedFile
from warmstart.errors import FileChangedError
from warmstart.model.client import RegistryClient
from warmstart.model.messages import Commit, LeaseRequest, PublishReport
from warmstart.reasons import Publication
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.state import Plan, PublishTask
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.publish import file_selection
from warmstart_agent.restore import loans
from warmstart_hook import layout
from warmstart_hook.cache.families import family_of, is_tuning
from warmstart_hook.messages import Inspect
from warmstart_hook.shared_dir import SharedDir

_INSPECTION_SECONDS = 10.0


class Publisher:
    """Uploads one start's cache as a new generation."""

    def __init__(self, workspace: Workspace, registry: RegistryClient, plan: Plan, task: PublishTask) -> None:
        self._workspace = workspace
        self._registry = registry
        self._task = task
        self._plan = plan
        self._start = workspace.start_folder(plan.start)

    def publish(self) -> tuple[PublishReport | None, bool]:
        """Returns the result, or None if there is nothing new, and whether the files' newest generation is reduced."""
        began, plan, task, generation = time.monotonic(), self._plan, self._task, self._task.generation
        if not self._adds_to_parent(file_selection.with_access(self._start, self._list)):
            return None, task.reduced
        files = file_selection.with_access(self._start, lambda: self._finished(file_selection.settled(self._list)))
        if not self._adds_to_parent(files):
            return None, task.reduced
        if not files:
            return PublishReport(plan.start, plan.grant.key, Publication.EMPTY), task.reduced
        lease = self._registry.lease(LeaseRequest(generation, task.factors, task.parent, task.inputs))
        if lease.refusal:
            return PublishReport(plan.start, lease.key, lease.refusal, lease.detail), task.reduced
        blobs, files = self._registry.blobs(lease.key, generation), self._reduced(files) if lease.reduced else files
        digest, manifest = file_selection.with_access(self._start, lambda: pack(files, blobs))
        self._workspace.inventory.save(generation, manifest)
        self._registry.commit(Commit(lease.key, generation, replace(task.publisher, manifest=digest)))
        detail, seconds = f"{len(manifest.files)} files as generation {generation}", round(time.monotonic() - began, 3)
        return PublishReport(
            plan.start, lease.key, Publication.PUBLISHED, detail, seconds, manifest.stored
        ), lease.reduced

    def _adds_to_parent(self, files: list[ScannedFile]) -> bool:
        task, inventory = self._task, self._workspace.inventory
        new = inventory.changed if task.has_new_graphs else inventory.compiled_since
        return task.parent is None or bool(new(task.parent, self._reduced(files) if task.reduced else files))

    def _list(self) -> list[ScannedFile]:
        plan, engine = self._plan, self._plan.engine
        tree = self._workspace.tree_of(plan.start)
        files = file_selection.shareable(
            tree, plan.grant.limits, single_rank=engine["single_rank"], ranks_agree=engine["ranks_agree"]
        )
        if SharedDir(tree.name, self._workspace.shared).read(layout.OWNER) != plan.start.encode():
            raise FileChangedError("the engine restarted before its cache was published")
        if plan.lender and not os.statvfs(tree).f_flag & os.ST_NOATIME:
            files = loans.without_unused(files, self._workspace.inventory.changed(plan.lender.generation, files))
        return files

    def _finished(self, files: list[ScannedFile]) -> list[ScannedFile]:
        """Leaves out what may be half written, or compiled from code that is not in the key.

        The hook looks after the listing, and packing fails for a file that has changed since. So no write is missed.
        """
        task = self._task
        try:
            now = hook_messages.inspect(self._start, Inspect(task="check", inputs=task.inputs), _INSPECTION_SECONDS)
        except hook_messages.InvalidMessageError as error:
            raise FileChangedError(str(error)) from error
        seen, doubtful = now or task.inspection, set[ScannedFile]()
        if now is None:  # The engine has exited, perhaps halfway through a file.
            doubtful.update(self._written_since(task.proven_at, files))
        if seen is None or seen["has_more_code"]:
            later = self._written_since(0.0 if task.parent else task.proven_at, files)
            doubtful.update(found for found in later if not self._is_named_by_its_inputs(found))
        names = set(seen["open_files"] if seen else ())
        unfinished = {loans.kernel_of(found) for found in files if found.path in names}
        return [found for found in files if found not in doubtful and loans.kernel_of(found) not in unfinished]

    def _written_since(self, moment: float, files: list[ScannedFile]) -> list[ScannedFile]:
        """Returns the files written since then. Restored ones have another machine's times, and are told by name."""
        later = [found for found in files if found.mtime_ns / 1e9 > moment]
        parent = self._task.parent or (self._plan.lender.generation if self._plan.lender else None)
        return self._workspace.inventory.changed(parent, later) if parent else later

    def _is_named_by_its_inputs(self, found: ScannedFile) -> bool:
        """Whether the file's name says all that shaped it. That is not so for the model's own graphs."""
        family = family_of(found.path)
        return family is not None and (family.can_be_lent or (family.torch_compile and not self._task.has_new_graphs))

    def _reduced(self, files: list[ScannedFile]) -> list[ScannedFile]:
        """Leaves out torch.compile's graphs. If the engine has none, it leaves out the autotuners' choices too."""
        kernels = [found for found in files if (family := family_of(found.path)) and not family.torch_compile]
        return [found for found in kernels if self._task.publisher.graphs or not is_tuning(found.path)]
