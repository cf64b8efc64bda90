"""What an agent can ask of the registry."""

from typing import Protocol

from warmstart.archive.manifest import Blobs
from warmstart.model.messages import (
    AcquireRequest,
    Activity,
    Commit,
    Damage,
    Grant,
    InputsReply,
    InputsRequest,
    InUse,
    LaunchReply,
    LaunchRequest,
    LaunchResult,
    Lease,
    LeaseRequest,
    Loans,
    PrefetchReply,
    PublishReport,
)
from warmstart.model.reports import Receipt, Report


class RegistryClient(Protocol):
    """The registry, as one caller sees it."""

    def prefetch(self) -> PrefetchReply: ...

    def launch(self, request: LaunchRequest) -> LaunchReply: ...

    def launched(self, result: LaunchResult) -> None: ...

    def inputs(self, request: InputsRequest) -> InputsReply: ...

    def acquire(self, request: AcquireRequest) -> Grant: ...

    def borrow(self, request: AcquireRequest) -> Loans: ...

    def activity(self, activity: Activity) -> None: ...

    def report(self, report: Report) -> Receipt: ...

    def damaged(self, damage: Damage) -> None: ...

    def in_use(self, message: InUse) -> None: ...

    def lease(self, request: LeaseRequest) -> Lease: ...

    def commit(self, commit: Commit) -> None: ...

    def published(self, report: PublishReport) -> None: ...

    def blobs(self, key: str, generation: str) -> Blobs: ...

    def for_builds(self) -> "RegistryClient":
        """The registry of what depends on the installed builds alone. Its generations need no trial."""
