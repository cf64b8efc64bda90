"""Applies the rules to a store, on behalf of one agent."""

from collections.abc import Sequence

from msgspec.structs import replace

from warmstart.archive import manifest as manifests
from warmstart.archive.manifest import Blobs
from warmstart.errors import DamageError, NewerFormatError, RefusedError
from warmstart.model import keys
from warmstart.model.messages import (
    AcquireRequest,
    Caller,
    Commit,
    Grant,
    InUse,
    Lease,
    LeaseRequest,
    Link,
    LinkRequest,
    Loan,
    Offer,
    PrefetchReply,
    PublishReport,
    Receipt,
    Report,
)
from warmstart.model.records import Generation, Record, Upload
from warmstart.policy import Mode, Policy
from warmstart.reasons import Publication, Reason
from warmstart.registry.paths import Scope
from warmstart.registry.read_scopes import ReadScopes
from warmstart.registry.recording import Recorder
from warmstart.registry.registry import Registry
from warmstart.registry.signed_documents import Loaded
from warmstart.rules import borrowing, lifecycle, pod_groups, workload_history

_DIFFERENCES_KEPT = 20
_BUILD_GENERATIONS = 200
_WITHOUT_ENTRY = (Reason.NO_ENTRY, Reason.COLD_RETRY)
_MODES_THAT_LOAD = (Mode.READ_WRITE, Mode.READ_ONLY)


class Session:
    """The registry as one caller may use it. It writes only in the caller's scope, and reads that and `read_scopes`."""

    def __init__(self, registry: Registry, scope: Scope, caller: Caller, read_scopes: Sequence[Scope] = ()) -> None:
        self._registry = registry
        self._policy = _for_builds(registry.policy) if scope.of_builds else registry.policy
        self._records = registry.records
        self._scope = scope
        self._others = ReadScopes(registry.records, read_scopes)
        self._caller = caller
        self._workload = scope.workload(caller)

    def prefetch(self) -> PrefetchReply:
        """What this workload will probably be granted, so that the download can begin before the engine asks."""
        offers = []
        if self._policy.mode in _MODES_THAT_LOAD:
            key = self._last_key()
            found = self._records.read_with_problems(self._scope.record(key)) if key else Loaded(Record())
            record = found.document
            may_try = lifecycle.may_try(record, self._caller, self._policy) and not found.needs_upgrade
            usable = [each for each in record.live() if not record.held and (may_try or each is record.validated)]
            offers = [_offer(key, each, each is record.validated) for each in usable]
            if key and not offers and (theirs := self._others.validated(key)):
                offers = [_offer(key, theirs, validated=True)]
        return PrefetchReply(offers, self._policy.limits)

    def acquire(self, request: AcquireRequest) -> Grant:
        return self._acquire(request, keys.relevant(request.factors, self._policy.ignore_factors))

    def _acquire(self, request: AcquireRequest, factors: keys.Factors) -> Grant:
        policy, caller, now = self._policy, self._caller, self._registry.clock()
        key = keys.key_of(factors)
        grant = Grant(key, Reason.MODE_OFF, limits=policy.limits, ignored=policy.ignore_factors)
        if policy.mode is Mode.OFF:
            return grant
        name = self._scope.record(key)
        if policy.mode is Mode.OBSERVE:
            return replace(
                grant, reason=Reason.OBSERVE_ONLY, detail=f"this key's entry is {self._records.read(name).state(now)}"
            )
        group = self._registry.group_memory(self._scope, pod_groups.placed(caller, key, factors))
        cold, suspect = group.history(request.start)
        # Where nothing restarts a container, an earlier start was another engine of the same command.
        restarted = request.restarted and caller.group not in pod_groups.INDEPENDENT
        request = replace(request, cold=request.cold or cold, restarted=restarted)
        grant = replace(grant, suspect=suspect, may_use_own=not (caller.is_job or request.cold))

        def rule(record: Record, request: AcquireRequest = request) -> tuple[Record, Grant]:
            record, given = lifecycle.grant(record, request, caller, policy, now)
            if isinstance(given, Reason):
                return record, replace(grant, reason=given)
            offer = _offer(key, given, given is record.validated)
            reason = Reason.VALIDATED if offer.validated else Reason.TRIAL_PASSED
            return record, replace(
                grant, reason=reason, offer=offer, wants_full=offer.validated and lifecycle.wants_full(record)
            )

        try:
            given = self._records.decide(name, rule)
        except NewerFormatError as error:
            # A trial cannot be recorded, so offer only what a restart would get: the validated generation.
            given = rule(self._records.read(name), replace(request, restarted=True))[1]
            if given.reason in (Reason.NO_ENTRY, Reason.AWAITING_TRIAL):
                return replace(grant, reason=Reason.NEWER_FORMAT, detail=str(error))
        # Once this scope has an entry of its own, as after a failure with the other's, that one counts.
        if given.reason is Reason.NO_ENTRY and (theirs := self._others.validated(key, request.avoid)):
            given = replace(given, reason=Reason.VALIDATED, offer=_offer(key, theirs, validated=True))
        found = self._records.read_with_problems(name) if given.reason in _WITHOUT_ENTRY else Loaded(Record())
        if found.is_foreign and keys.FactorName.SIGNER not in factors:
            given = self._acquire(request, self._with_signer(factors))
        else:
            group.granted(request.start, factors, given.offer)
        is_distrusted = found.distrust and given.reason is Reason.NO_ENTRY
        return replace(given, reason=Reason.UNTRUSTED, detail=found.distrust) if is_distrusted else given

    def borrow(self, request: AcquireRequest) -> Loan:
        """For a first start that was granted nothing because its key is new."""
        registry, scope, policy = self._registry, self._scope, self._policy
        if not policy.borrow_kernels or policy.mode not in _MODES_THAT_LOAD or request.cold:
            return Loan()
        if request.restarted and self._caller.group not in pod_groups.INDEPENDENT:
            return Loan()
        factors = self._own_factors(request.factors)
        key = keys.key_of(factors)
        records = registry.catalog.records(scope) if borrowing.may_borrow(registry.usage.read(scope.usage(key))) else {}
        lender = borrowing.lender(factors, records)
        if lender is None or (generation := records[lender].validated) is None:
            return Loan()
        # If the server then fails, this pod's kernels are among the suspects.
        group = registry.group_memory(scope, pod_groups.placed(self._caller, key, factors))
        group.granted(request.start, factors, _offer(key, generation, validated=False))
        return Loan(_offer(lender, generation, validated=True), f"{generation.namespace}/{generation.workload}"[:300])

    def for_builds(self) -> "Session":
        return Session(self._registry, self._scope.for_builds(), replace(self._caller, group=""))

    def report(self, report: Report) -> Receipt:
        """Records how a start went. A repeated report changes nothing."""
        if not report.factors or self._policy.mode is Mode.OFF:
            return Receipt(report.message())
        if not report.generation or not report.key:
            # The agent may have had no grant, and so not known which factors are ignored.
            report = replace(report, key=keys.key_of(self._own_factors(report.factors)))
        receipt = self._explain(report)
        return replace(receipt, end_engine=Recorder(self._registry, self._scope, self._caller, report).record(receipt))

    def in_use(self, message: InUse) -> None:
        if self._registry.writes:
            now, name = self._registry.clock(), self._scope.usage(message.key)
            self._registry.usage.change_if_allowed(name, lambda known: workload_history.still_used(known, now))

    def lease(self, request: LeaseRequest) -> Lease:
        request = replace(request, factors=self._own_factors(request.factors))
        key, now = keys.key_of(request.factors), self._registry.clock()
        if self._policy.mode is not Mode.READ_WRITE or (request.parent and self._others.holder(key, request.parent)):
            return Lease(key, Publication.READ_ONLY)
        self._registry.require_conditional_writes(self._scope)
        if why := self._registry.why_full():
            return Lease(key, Publication.BLOCKED, why)
        if not request.parent and (varying := self._varying_factors(request.factors)):
            return Lease(key, Publication.KEY_NEVER_REPEATS, varying)
        given = self._records.decide(
            self._scope.record(key), lambda record: lifecycle.lease(record, request, self._policy.limits, now)
        )
        return Lease(key, reduced=given.reduced) if isinstance(given, Upload) else Lease(key, given)

    def commit(self, commit: Commit) -> None:
        """Makes an upload the Candidate, once its manifest is valid and all its packs are in the store."""
        self._registry.require_writes()
        caller, folder = self._caller, self._scope.generation(commit.key, commit.generation)
        manifest = manifests.load(self.blobs(commit.key, commit.generation), commit.build.manifest, self._policy.limits)
        sizes = {item.name.removeprefix(folder): item.size for item in self._registry.store.items(folder)}
        for pack in manifest.packs:
            if sizes.get(pack.digest) != pack.stored:
                raise DamageError(f"pack {pack.digest} was not uploaded", pack.digest)
        now = self._registry.clock()
        generation = Generation(
            id=commit.generation,
            build=commit.build,
            publisher=caller.pod,
            namespace=caller.namespace,
            workload=caller.workload,
            published_at=now,
            files=len(manifest.files),
            size=manifest.size,
            stored=sum(sizes.values()),
        )

        def rule(record: Record) -> tuple[Record, bool]:
            record, is_done = lifecycle.commit(record, generation, now)
            return lifecycle.record_success(record, generation.id, self._scope.of_builds, caller.pod, now), is_done

        if not self._records.decide(self._scope.record(commit.key), rule):
            raise RefusedError("the upload took longer than its lease; raise `limits.leaseSeconds` if this recurs")

    def published(self, report: PublishReport) -> None:
        """Stores nothing, since a successful publish is already in the record. The gateway turns it into an event."""

    def blobs(self, key: str, generation: str) -> Blobs:
        return self._registry.blobs(self._scope, key, generation)

    def link(self, request: LinkRequest) -> Link:
        if self._policy.mode not in _MODES_THAT_LOAD:
            raise RefusedError(f"the mode is {self._policy.mode}, so no cache is loaded")
        if request.method == "PUT":
            self._registry.require_writes()
            record = self._records.read(self._scope.record(request.key))
            if not lifecycle.holds_lease(record, request.generation, self._registry.clock()):
                raise RefusedError("this generation holds no lease; raise `limits.leaseSeconds` if this recurs")
        holder = self._others.holder(request.key, request.generation) if request.method == "GET" else None
        name = (holder or self._scope).generation(request.key, request.generation) + request.digest
        return self._registry.store.link(request.method, name, request.size)

    def _own_factors(self, factors: keys.Factors) -> keys.Factors:
        """The factors of the key under which this registry keeps the engine's cache."""
        factors = keys.relevant(factors, self._policy.ignore_factors)
        found = self._records.read_with_problems(self._scope.record(keys.key_of(factors)))
        return self._with_signer(factors) if found.is_foreign else factors

    def _with_signer(self, factors: keys.Factors) -> keys.Factors:
        """Another signer's entry is neither loaded nor replaced. This registry keeps its own beside it."""
        return {**factors, keys.FactorName.SIGNER.value: self._registry.keyring.public}

    def _last_key(self) -> str:
        """A new replica of a StatefulSet has no history, so it takes the first replica's."""
        workloads, first = self._registry.workloads, self._scope.workload(replace(self._caller, member="0"))
        key = workloads.read(self._workload).last_key
        return key or (workloads.read(first).last_key if self._caller.member and not self._caller.group else "")

    def _explain(self, report: Report) -> Receipt:
        if report.reason is not Reason.NO_ENTRY or report.follow_up:
            return Receipt(report.message())
        others = self._registry.catalog.factors(self._scope)
        others.pop(report.key, None)
        found = keys.nearest(keys.relevant(report.factors, self._policy.ignore_factors), others)
        if found is None:
            return Receipt(report.message())
        detail = f"it differs from {found[0][: keys.SHORT]} in {keys.summarize(found[1])}"
        detail = "; ".join(filter(None, (detail, report.detail)))
        return Receipt(replace(report, detail=detail).message(), found[1][:_DIFFERENCES_KEPT])

    def _varying_factors(self, factors: keys.Factors) -> str:
        """Names the factors that vary, if this workload's key has been new at too many starts in a row."""
        workload = self._registry.workloads.read(self._workload)
        if workload.novel <= workload_history.NOVEL_KEYS_PUBLISHED:
            return ""
        if workload_history.has_repeated(self._registry.usage.read(self._scope.usage(keys.key_of(factors)))):
            return ""
        stored = self._registry.catalog.factors(self._scope, leased=True)
        # The published keys may all have dropped out of the recent ones. Then every stored key is compared.
        found = keys.nearest(factors, {key: stored[key] for key in workload.recent_keys if key in stored} or stored)
        if not found or not found[1]:
            return ""
        names = ", ".join(difference.factor for difference in found[1][:8])
        return f"every start has a new key, varying in {names}. Make that constant, or list it in `ignoreFactors`"


def _for_builds(policy: Policy) -> Policy:
    """Each new model adds a little to a build's generation, and none of that needs a trial."""
    limits = replace(policy.limits, max_generations=_BUILD_GENERATIONS)
    return replace(policy, mode=policy.mode if policy.share_bytecode else Mode.OFF, limits=limits)


def _offer(key: str, generation: Generation, validated: bool) -> Offer:
    return Offer(key, generation.id, generation.build, validated, generation.reduced)
