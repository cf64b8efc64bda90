"""Applies the rules to a store, on behalf of one agent."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from warmstart.archive import manifest as manifests
from warmstart.archive.manifest import Blobs
from warmstart.errors import DamageError, LimitError, NewerFormatError, RefusedError
from warmstart.model import compatibility, keys
from warmstart.model.messages import (
    AcquireRequest,
    Caller,
    Commit,
    Grant,
    Lease,
    LeaseRequest,
    Link,
    LinkRequest,
    Offer,
    PrefetchReply,
    PublishReport,
    Receipt,
    Report,
    Suspect,
)
from warmstart.model.records import EvidenceKind, Generation, Group, PastStart, Record, Upload
from warmstart.policy import Mode
from warmstart.reasons import Outcome, Proof, Publication, Reason
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.registry.signed_documents import D, Documents, Loaded
from warmstart.rules import lifecycle, pod_groups, workload_history

_DIFFERENCES_KEPT = 20
_WITHOUT_ENTRY = (Reason.NO_ENTRY, Reason.COLD_RETRY)
_MODES_THAT_LOAD = (Mode.READ_WRITE, Mode.READ_ONLY)


class Session:
    """The registry as one caller may use it. Every name that it touches lies in the caller's scope."""

    def __init__(self, registry: Registry, scope: Scope, caller: Caller) -> None:
        self._registry = registry
        self._policy = registry.policy
        self._records = registry.records
        self._scope = scope
        self._caller = caller
        self._workload = scope.workload(caller)
        self._group = scope.group(caller)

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
        if caller.group:
            cold, suspect = self._group_history(request.start)
            request, grant = replace(request, cold=request.cold or cold), replace(grant, suspect=suspect)

        def rule(record: Record, request: AcquireRequest = request) -> tuple[Record, Offer | Reason]:
            record, given = lifecycle.grant(record, request, caller, policy, now)
            return record, given if isinstance(given, Reason) else _offer(key, given, given is record.validated)

        try:
            given = self._records.decide(name, rule)
        except NewerFormatError as error:
            # A trial cannot be recorded, so offer only what a restart would get: the validated generation.
            given = rule(self._records.read(name), replace(request, restarted=True))[1]
            if given in (Reason.NO_ENTRY, Reason.AWAITING_TRIAL):
                return replace(grant, reason=Reason.NEWER_FORMAT, detail=str(error))
        found = self._records.read_with_problems(name) if given in _WITHOUT_ENTRY else Loaded(Record())
        if found.is_foreign and keys.FactorName.SIGNER not in factors:
            own = self._acquire(request, self._with_signer(factors))
            return (
                replace(own, reason=Reason.UNTRUSTED, detail=found.distrust) if own.reason is Reason.NO_ENTRY else own
            )
        if caller.group and self._registry.writes:
            offer = given if isinstance(given, Offer) else None
            _change_if_allowed(
                self._registry.groups, self._group, lambda g: pod_groups.after_grant(g, caller, request.start, offer)
            )
        if isinstance(given, Reason):
            distrust = found.distrust if given is Reason.NO_ENTRY else ""
            return replace(grant, reason=Reason.UNTRUSTED if distrust else given, detail=distrust)
        return replace(grant, reason=Reason.VALIDATED if given.validated else Reason.TRIAL_PASSED, offer=given)

    def report(self, report: Report) -> Receipt:
        """Records how a start went. A repeated report changes nothing."""
        if not report.factors or self._policy.mode is Mode.OFF:
            return Receipt(report.message())
        if not report.generation or not report.key:
            # The agent may have had no grant, and so not known which factors are ignored.
            report = replace(report, key=keys.key_of(self._own_factors(report.factors)))
        registry, caller, receipt = self._registry, self._caller, self._explain(report)
        now, usage = registry.clock(), self._scope.usage(report.key)
        if caller.group and report.outcome is Outcome.FAILED and self._stored_group() is None:
            registry.note_group_failure(self._group, caller.revision)
        if not registry.writes:
            return receipt
        # Usage is written last, so a report that it has counted was recorded in full.
        with suppress(NewerFormatError):
            if registry.usage.decide(usage, lambda known: (known, report.start in known.counted)):
                return receipt
        if report.suspect:
            self._record_cold_retry(report, report.suspect, now)
        self._record_outcome(report, report.generation or "", now)
        if caller.group:
            _change_if_allowed(
                registry.groups, self._group, lambda group: pod_groups.after_start(group, caller, report)
            )
        placeless = keys.placeless(keys.relevant(report.factors, self._policy.ignore_factors))
        _change_if_allowed(
            registry.workloads,
            self._workload,
            lambda known: workload_history.after_start(known, caller, report, placeless),
        )
        start = PastStart(now, caller.pod, report.outcome, report.reason, receipt.message, receipt.differences)
        start = compatibility.downgrade(start)  # The first release must still read this document.
        _change_if_allowed(registry.usage, usage, lambda known: workload_history.count(known, report.start, start))
        return receipt

    def lease(self, request: LeaseRequest) -> Lease:
        request = replace(request, factors=self._own_factors(request.factors))
        key, now = keys.key_of(request.factors), self._registry.clock()
        if not self._registry.writes:
            return Lease(key, Publication.READ_ONLY)
        self._registry.require_conditional_writes(self._scope)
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
        if not self._records.decide(self._scope.record(commit.key), lambda r: lifecycle.commit(r, generation, now)):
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
        name = self._scope.generation(request.key, request.generation) + request.digest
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

    def _stored_group(self) -> Group | None:
        """None if this registry may not write the group's document, and so keeps its failures in memory."""
        if not self._registry.writes:
            return None
        found = self._registry.groups.read_with_problems(self._group)
        return None if found.needs_upgrade else found.document

    def _group_history(self, start: str) -> tuple[bool, Suspect | None]:
        """Whether an earlier start of the group makes this one cold, and the failure that this one then tests."""
        group = self._stored_group()
        if group is None:
            return self._registry.group_failed_lately(self._group, self._caller.revision), None
        earlier = pod_groups.unconfirmed(group, self._caller, start)
        # A new revision may work because it fixes the pod, so its success says nothing about the cache.
        return earlier is not None, earlier.failure if earlier and earlier.revision == self._caller.revision else None

    def _record_cold_retry(self, report: Report, suspect: Suspect, now: float) -> None:
        def rule(record: Record) -> Record:
            if report.convicts and report.key == suspect.key:
                return lifecycle.strike(record, suspect, self._caller.pod, now)
            if report.proven and report.key == suspect.key and suspect.contradicted:
                record = lifecycle.drop_answer(record, suspect.generation, self._caller.pod, now)
            return lifecycle.end_trial(record, suspect.start)

        _change_if_allowed(self._records, self._scope.record(suspect.key), rule)

    def _record_outcome(self, report: Report, generation: str, now: float) -> None:
        pod = self._caller.pod
        damage = self._confirm_damage(report.key, generation, report.damaged) if generation and report.damaged else ""
        proof = Proof(report.proof).sentence(report.proof_detail) if report.proof in list(Proof) else ""

        def rule(record: Record) -> Record:
            if damage:
                return lifecycle.discard(record, generation, EvidenceKind.DAMAGED, pod, damage, now)
            if report.proven and report.outcome in (Outcome.HIT, Outcome.TRIAL, Outcome.PARTIAL):
                return lifecycle.record_success(record, generation, report.was_trial, pod, now, proof)
            # A failed trial keeps its slot until the cold retry reports, so that no second pod fails meanwhile.
            return record if workload_history.suspect_of(report) else lifecycle.end_trial(record, report.start)

        _change_if_allowed(self._records, self._scope.record(report.key), rule)

    def _confirm_damage(self, key: str, generation: str, digest: str) -> str:
        """Reads the object again, since it may have been corrupted only on its way to that pod."""
        found, blobs = self._records.read(self._scope.record(key)).find(generation), self.blobs(key, generation)
        try:
            packs = manifests.load(blobs, found.build.manifest, self._policy.limits).packs if found else []
            if pack := next((each for each in packs if each.digest == digest), None):
                manifests.check_pack(blobs, pack)
        except LimitError:
            return ""
        except DamageError as error:
            return str(error)
        return ""

    def _explain(self, report: Report) -> Receipt:
        if report.reason is not Reason.NO_ENTRY:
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


def _change_if_allowed(documents: Documents[D], name: str, rule: Callable[[D], D]) -> None:
    """Changes a document unless it needs a newer writer, which must fail neither a start nor its report."""
    with suppress(NewerFormatError):
        documents.change(name, rule)


def _offer(key: str, generation: Generation, validated: bool) -> Offer:
    return Offer(key, generation.id, generation.build, validated, generation.reduced)
