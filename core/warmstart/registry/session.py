"""Applies the rules to a store, on behalf of one agent."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from warmstart.archive import manifest as manifests
from warmstart.archive.manifest import Blobs
from warmstart.errors import UNUSABLE_DOCUMENT, DamageError, RefusedError, WarmstartError
from warmstart.model import keys
from warmstart.model.messages import (
    AcquireRequest,
    Activity,
    Caller,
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
    Link,
    LinkRequest,
    Loan,
    Loans,
    Offer,
    PrefetchReply,
    PublishReport,
)
from warmstart.model.records import Generation, Record, Upload
from warmstart.model.reports import Receipt, Report
from warmstart.policy import Mode, Policy
from warmstart.reasons import Publication, Reason
from warmstart.registry import explaining, input_lists, recalls, slots
from warmstart.registry.damage import discard_if_confirmed
from warmstart.registry.paths import HINTS, Scope
from warmstart.registry.read_scopes import ReadScopes
from warmstart.registry.recording import Recorder
from warmstart.registry.registry import Registry
from warmstart.registry.stored_marks import StoredMarks
from warmstart.rules import borrowing, erasure, launches, lifecycle, workload_history

_BUILD_GENERATIONS = 200
_ENDED_FOR_PEERS = (
    "The engine is ended, since another pod of its server has a restored cache and its answers do not prove that. "
    "The server's next start is cold."
)
_MODES_THAT_LOAD = (Mode.READ_WRITE, Mode.READ_ONLY)


class Session:
    """The registry as one caller may use it. It writes only in the caller's scope, and reads that and `read_scopes`."""

    def __init__(self, registry: Registry, scope: Scope, caller: Caller, read_scopes: Sequence[Scope] = ()) -> None:
        self._registry = registry
        self._policy = _for_builds(registry.policy) if scope.of_builds else registry.policy
        self._records = registry.records
        self._scope = scope
        self._others = ReadScopes(registry, read_scopes)
        self._readable = [scope, *read_scopes]
        self._caller = caller
        self._workload = scope.workload(caller)

    def prefetch(self) -> PrefetchReply:
        """What this workload will probably be granted, so that the download can begin before the engine asks."""
        policy = self._policy
        loads = policy.mode in _MODES_THAT_LOAD
        return PrefetchReply(
            self._likely_offers(self._last_key()) if loads else [], policy.limits, self._inputs(HINTS), loads
        )

    def launch(self, request: LaunchRequest) -> LaunchReply:
        """The generations of the key that this command had last, here or in a scope that this one reads."""
        histories = [self._registry.workloads.read(scope.command(request.command)) for scope in self._readable]
        if self._policy.mode not in _MODES_THAT_LOAD:
            return LaunchReply()
        failed = () if self._registry.writes else self._registry.recent_failures or ()
        if launches.is_withheld(histories[0], self._registry.clock()) or self._scope.command(request.command) in failed:
            return LaunchReply(is_withheld=True)
        key = next((each.last_key for each in histories if each.last_key), "")
        return LaunchReply(self._likely_offers(key), self._policy.limits)

    def launched(self, result: LaunchResult) -> None:
        registry, now = self._registry, self._registry.clock()
        if registry.writes:
            key = keys.key_of(slots.own_factors(registry, self._scope, result.factors)) if result.factors else ""
            registry.workloads.change(
                self._scope.command(result.command),
                lambda known: launches.after_launch(known, key, had_plan=result.had_plan, now=now),
            )
        elif result.had_plan and not result.factors and registry.recent_failures is not None:
            registry.recent_failures.add(self._scope.command(result.command))

    def inputs(self, request: InputsRequest) -> InputsReply:
        """What else a start must measure to find its key."""
        ignored = self._policy.ignore_factors
        return InputsReply(self._inputs(keys.configuration(keys.relevant(request.factors, ignored))), ignored)

    def acquire(self, request: AcquireRequest) -> Grant:
        registry, policy, caller, now = self._registry, self._policy, self._caller, self._registry.clock()
        factors = keys.relevant(request.factors, policy.ignore_factors)
        grant = Grant(keys.key_of(factors), Reason.MODE_OFF, limits=policy.limits, ignored=policy.ignore_factors)
        if policy.mode is Mode.OFF:
            return grant
        if policy.mode is Mode.OBSERVE:
            key = keys.key_of(slots.own_factors(registry, self._scope, factors))
            detail = f"this key's entry is {self._records.read(self._scope.record(key)).state(now)}"
            return replace(grant, key=key, reason=Reason.OBSERVE_ONLY, detail=detail)
        marks = StoredMarks(registry, self._scope, caller, factors)
        cold, mark = marks.find(request.start)
        request = replace(request, factors=factors, cold=request.cold or cold, restarted=self._is_restart(request))
        grant = self._grant_in_first_usable_slot(replace(grant, mark=mark), request, marks)
        marks.granted(request.start, grant.offer)
        if grant.offer or self._scope.of_builds:
            return grant
        usage = registry.usage.read(self._scope.usage(grant.key))
        has_failed = workload_history.probe_has_failed(usage, now)
        return replace(grant, probe_has_failed=has_failed, may_publish=policy.mode is Mode.READ_WRITE)

    def borrow(self, request: AcquireRequest) -> Loans:
        """The nearest lenders, for the first start of a new key. A Job builds a cache, and so borrows nothing."""
        registry, scope, policy = self._registry, self._scope, self._policy
        if not policy.borrow_kernels or policy.mode not in _MODES_THAT_LOAD:
            return Loans()
        if request.cold or self._is_restart(request) or self._caller.is_job:
            return Loans()
        factors = slots.own_factors(registry, scope, request.factors)
        key = keys.key_of(factors)
        if not borrowing.may_borrow(registry.usage.read(scope.usage(key))):
            return Loans()
        loans = registry.searches.run(scope, ("loans", key), lambda records, at: self._loans(factors, records, at))
        if loans:
            # If the server then fails, this pod's kernels may be the cause.
            marks = StoredMarks(registry, scope, self._caller, factors)
            marks.granted(request.start, replace(loans[0].offer, key=key, validated=False), is_loan=True)
        return Loans(loans)

    def for_builds(self) -> "Session":
        return Session(self._registry, self._scope.for_builds(), replace(self._caller, group="", is_replaced=False))

    def report(self, report: Report) -> Receipt:
        """Records how a start went. A repeated report changes nothing."""
        if not report.factors or self._policy.mode is Mode.OFF:
            return Receipt(report.message())
        registry, scope, granted_key = self._registry, self._scope, report.key
        if not report.generation or not report.key:
            # The agent may have had no grant, and a cold start may have loaded more code since its grant.
            report = replace(report, key=keys.key_of(slots.own_factors(registry, scope, report.factors)))
        receipt = explaining.receipt_for(registry, self._readable, report)
        if report.generation and (source := self._others.holder(report.key, report.generation)):
            receipt = replace(receipt, message=f"{receipt.message} That cache is {source.name}'s.", source=source.name)
        recorder = Recorder(registry, scope, self._others, self._caller, report, granted_key)
        if recorder.record(receipt):
            receipt = replace(receipt, message=f"{receipt.message} {_ENDED_FOR_PEERS}", end_engine=True)
        return replace(receipt, key=report.key)

    def damaged(self, damage: Damage) -> None:
        if self._policy.mode is Mode.READ_WRITE:
            discard_if_confirmed(self._registry, self._scope, damage, self._caller.pod)

    def in_use(self, message: InUse) -> None:
        if self._registry.writes:
            now, name = self._registry.clock(), self._scope.usage(message.key)
            self._registry.usage.change(name, lambda known: workload_history.still_used(known, now))

    def lease(self, request: LeaseRequest) -> Lease:
        registry, scope, now = self._registry, self._scope, self._registry.clock()
        factors = slots.own_factors(registry, scope, request.factors)
        key = keys.key_of(factors)
        if self._policy.mode is not Mode.READ_WRITE or (request.parent and self._others.holder(key, request.parent)):
            return Lease(key, Publication.READ_ONLY)
        if scope.of_builds and keys.FactorName.FORMAT not in factors:
            return Lease(key, Publication.BLOCKED, "this agent's bytecode may include private packages")
        registry.require_conditional_writes(scope)
        if why := registry.why_full() or registry.why_over_limit(scope):
            return Lease(key, Publication.BLOCKED, why)
        if not request.parent and (varying := explaining.varying_factors(registry, scope, self._caller, factors)):
            return Lease(key, Publication.KEY_NEVER_REPEATS, varying)
        request = replace(request, factors=erasure.storable(factors))
        given = self._records.decide(
            scope.record(key), lambda record: lifecycle.lease(record, request, self._policy.limits, now)
        )
        if isinstance(given, Upload) or given is Publication.EXISTS:
            input_lists.add(registry, scope, factors, request.inputs)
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
            record = replace(record, image=caller.image, workload=caller.workload) if is_done else record
            needs_no_trial = self._scope.of_builds
            return lifecycle.validate(record, generation.id, caller.pod, now) if needs_no_trial else record, is_done

        if not self._records.decide(self._scope.record(commit.key), rule):
            raise RefusedError("the upload took longer than its lease; raise `limits.leaseSeconds` if this recurs")
        if loans := commit.build.lenders:  # One may have been withdrawn or deleted while this pod compiled.
            recalls.recall(self._registry, self._scope, expected=borrowing.recent_lender(loans, now))

    def activity(self, activity: Activity) -> None:
        """Stores nothing. The gateway turns it into an annotation."""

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

    def _inputs(self, configuration: str) -> list[str]:
        return [] if self._policy.mode is Mode.OFF else input_lists.read(self._registry, self._readable, configuration)

    def _is_restart(self, request: AcquireRequest) -> bool:
        """Whether the container has restarted. Where none does, an earlier start was another engine of the command."""
        return request.restarted and not self._caller.is_replaced

    def _grant_in_first_usable_slot(self, grant: Grant, request: AcquireRequest, marks: StoredMarks) -> Grant:
        problems: list[WarmstartError] = []
        for factors in slots.in_each(request.factors):
            grant = replace(grant, key=keys.key_of(factors), reason=Reason.NO_ENTRY)
            try:
                grant = self._grant(grant, request, marks.take_trial_slot(grant.key, request))
                break
            except UNUSABLE_DOCUMENT as error:
                problems.append(error)
        if problems and grant.reason is Reason.NO_ENTRY:
            return replace(grant, reason=problems[0].reason, detail=str(problems[0]))
        return grant

    def _grant(self, grant: Grant, request: AcquireRequest, has_slot: bool | None) -> Grant:
        now = self._registry.clock()
        request = replace(request, restarted=True) if has_slot is False else request  # Neither gets a Candidate.

        def rule(record: Record) -> tuple[Record, tuple[Record, Generation | Reason]]:
            decided = lifecycle.grant(record, request, self._caller, self._policy, now, has_slot=bool(has_slot))
            return decided[0], decided

        record, given = self._records.decide(self._scope.record(grant.key), rule)
        # Once this scope has an entry of its own, as after a failure with the other's, that one counts.
        if given is Reason.NO_ENTRY and (theirs := self._others.validated(grant.key, record, request.avoid)):
            return replace(grant, reason=Reason.VALIDATED, offer=_offer(grant.key, theirs, validated=True))
        if isinstance(given, Reason):
            return replace(grant, reason=given)
        offer = _offer(grant.key, given, given is record.validated)
        reason = Reason.VALIDATED if offer.validated else Reason.TRIAL_PASSED
        return replace(grant, reason=reason, offer=offer, wants_full=offer.validated and lifecycle.wants_full(record))

    def _loans(self, factors: keys.Factors, records: Mapping[str, Record], at: float) -> list[Loan]:
        """A loan dates from the listing, so that a lender which was withdrawn since then recalls it."""
        return [
            Loan(
                offer=_offer(key, generation, validated=True),
                workload=f"{generation.namespace}/{generation.workload}"[:300],
                code=keys.code(records[key].factors),
                inputs=self._inputs(keys.configuration(records[key].factors)),
                lenders=borrowing.lineage(key, generation, at),
            )
            for key, generation in borrowing.lenders(factors, records, at)
        ]

    def _likely_offers(self, key: str) -> list[Offer]:
        if not key:
            return []
        record = self._records.read(self._scope.record(key))
        if not lifecycle.is_in_use(record, self._registry.clock()):
            return []
        may_try = lifecycle.may_try(self._caller, self._policy)
        offers = [_offer(key, each, each is record.validated) for each in record.live()]
        offers = [offer for offer in offers if may_try or offer.validated]
        if not offers and (theirs := self._others.validated(key, record)):
            return [_offer(key, theirs, validated=True)]
        return offers

    def _last_key(self) -> str:
        """Returns the key that this pod's workload had last. A new replica of a StatefulSet takes the first one's."""
        workloads, first = self._registry.workloads, self._scope.workload(replace(self._caller, member="0"))
        key = workloads.read(self._workload).last_key
        return key or (workloads.read(first).last_key if self._caller.member and not self._caller.group else "")


def _for_builds(policy: Policy) -> Policy:
    """Each new model adds a little to a build's generation, and none of that needs a trial."""
    limits = replace(policy.limits, max_generations=_BUILD_GENERATIONS)
    return replace(policy, mode=policy.mode if policy.share_bytecode else Mode.OFF, limits=limits)


def _offer(key: str, generation: Generation, validated: bool) -> Offer:
    return Offer(key, generation.id, generation.build, validated, generation.reduced)
