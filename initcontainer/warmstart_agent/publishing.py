"""Publishes a proven start's cache: at once, and again when it has grown."""

import time

from msgspec.structs import replace

from warmstart.errors import UnsettledError
from warmstart.messages import Broker, Commit, LeaseRequest, PublishReport
from warmstart.packing import pack
from warmstart.reasons import Publication
from warmstart.trees import Found
from warmstart_agent import snapshots
from warmstart_agent.journal import Duty
from warmstart_agent.workspace import Workspace
from warmstart_hook import places
from warmstart_hook.mailbox import Mailbox


class Publisher:
    def __init__(self, workspace: Workspace, broker: Broker, duty: Duty) -> None:
        self._workspace = workspace
        self._broker = broker
        self._duty = duty
        self._plan = duty.plan
        self._start = Mailbox(duty.plan.start, workspace.shared.folder(places.STARTS))

    def has_news(self) -> bool:
        duty = self._duty
        if duty.parent is None:
            return True
        offer = self._plan.grant.offer
        files = snapshots.with_access(self._start, lambda: self._list(reduced=bool(offer and offer.reduced)))
        inventory = self._workspace.inventory
        return bool((inventory.changed if duty.has_new_graphs else inventory.compiled_since)(duty.parent, files))

    def publish(self) -> PublishReport:
        began, plan, generation = time.monotonic(), self._plan, self._duty.generation
        if not snapshots.with_access(self._start, lambda: self._list(reduced=False)):
            return PublishReport(plan.start, plan.grant.key, Publication.EMPTY)
        lease = self._broker.lease(LeaseRequest(generation, plan.factors, self._duty.parent))
        if lease.refusal:
            return PublishReport(plan.start, lease.key, lease.refusal, lease.detail)
        blobs = self._broker.blobs(lease.key, generation)
        digest, manifest = snapshots.with_access(
            self._start, lambda: pack(snapshots.settled(lambda: self._list(reduced=lease.reduced)), blobs)
        )
        self._workspace.inventory.save(generation, ((file.path, file.size, file.mtime_ns) for file in manifest.files))
        self._broker.commit(Commit(lease.key, generation, replace(self._duty.build, manifest=digest)))
        detail, seconds = f"{len(manifest.files)} files as generation {generation}", round(time.monotonic() - began, 3)
        return PublishReport(plan.start, lease.key, Publication.PUBLISHED, detail, seconds, manifest.stored)

    def _list(self, *, reduced: bool) -> list[Found]:
        plan = self._plan
        files = snapshots.shareable(
            self._workspace,
            plan.grant.limits,
            single_rank=plan.single_rank,
            ranks_agree=plan.ranks_agree,
            reduced=reduced,
        )
        if self._workspace.shared.folder(places.CACHE).read(places.OWNER) != plan.start.encode():
            raise UnsettledError("the engine restarted before its cache was published")
        if not self._start.is_held(places.ALIVE):
            # The engine may have died in the middle of a later file, which would look settled for ever.
            later = [found for found in files if found.mtime_ns / 1e9 > self._duty.proven_at]
            parent = self._duty.parent  # Its files may have any time, from another machine's clock.
            doubtful = set(self._workspace.inventory.changed(parent, later) if parent else later)
            files = [found for found in files if found not in doubtful]
        return files
