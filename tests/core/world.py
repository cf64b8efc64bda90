"""A store with a clock that tests can turn, and pods that speak to its registry as an agent does."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from tests.agent import samples
from warmstart.archive import manifest, packing, restoring, scanning
from warmstart.model import keys, reports
from warmstart.model.messages import AcquireRequest, Caller, Commit, Grant, LeaseRequest, PublisherInfo, Stage
from warmstart.model.reports import Excuse
from warmstart.policy import Limits, Policy
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.registry.session import Session
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.rules import blame
from warmstart.stores.directory import DirectoryStore
from warmstart_agent.check import marks, post_start_watch, start_outcome
from warmstart_agent.check.start_outcome import StartContext
from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import AgentState, Plan, StartState
from warmstart_agent.restore import planning

# As a release without FactorName.FORMAT measured them.
OLD_FACTORS = {"config.model_config.model": "tiny", "hardware.accelerator": "H200", "config.batch": "8"}
FACTORS = {**OLD_FACTORS, "build.warmstart": "2"}
KEY = keys.key_of(FACTORS)
TEAM = Scope("team")
FILES = {"torch/graph.py": b"compiled graph", "triton/kernel.cubin": b"kernel"}


class MemoryBlobs(dict):
    def put(self, digest, data):
        self[digest] = bytes(data)

    def add(self, data):
        self.put(manifest.digest_of(data), data)
        return manifest.digest_of(data)


def new_id():
    return secrets.token_hex(8)


def write_tree(root, files):
    root.mkdir(exist_ok=True)
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def pack_tree(root, blobs):
    listing = scanning.scan(str(root), Limits())
    return packing.pack(listing.files, blobs, listing.empty_folders)[0]


def pack_files(files, blobs):
    with tempfile.TemporaryDirectory() as folder:
        return pack_tree(write_tree(Path(folder), files), blobs)


def unpack_files(digest, blobs):
    with tempfile.TemporaryDirectory() as folder:
        restoring.restore(manifest.load(blobs, digest, Limits()), blobs, Path(folder, "tree"))
        return read_tree(Path(folder, "tree"))


def publish_bytecode(client, factors):
    generation = new_id()
    key = client.lease(LeaseRequest(generation, factors)).key
    client.commit(Commit(key, generation, PublisherInfo(pack_files(FILES, client.blobs(key, generation)))))
    return client.acquire(AcquireRequest(new_id(), factors)).offer


class WatchedStore(DirectoryStore):
    """Stamps objects by the world's clock, lists its writes, and calls `before` and `after` around them."""

    def __init__(self, root, clock):
        super().__init__(root)
        self.root, self.clock, self.written = root, clock, []
        self.before = self.after = lambda name: None

    @contextmanager
    def writing(self, name, *version):
        with super().writing(name, *version) as file:
            yield file
        os.utime(self.root / name, (self.clock(), self.clock()))
        self.written.append(name)

    def compare_and_swap(self, name, data, version):
        self.before(name)
        super().compare_and_swap(name, data, version)
        self.after(name)


class World:
    def __init__(self, root, store=None):
        self.root, self.now = root, 1_800_000_000.0
        self.store = store or WatchedStore(root, lambda: self.now)
        self.keyring = Keyring(new_private_key())
        self.configure()

    def configure(self, **policy):
        self.registry = self.replica(**policy)

    def replica(self, keyring=None, **policy):
        return Registry(self.store, keyring or self.keyring, Policy(**policy), lambda: self.now)

    def pod(self, **options):
        return Pod(self, **options)

    def record(self, key=KEY, scope=TEAM):
        return self.registry.records.read(scope.record(key))

    def state(self, key=KEY):
        return self.record(key).state(self.now)

    def strikes(self, key=KEY):
        """How many count against the validated generation."""
        return self.registry.entry(TEAM, key).view(self.now).generations[0].strikes

    def entries(self):
        return self.registry.catalog.entries(self.registry.catalog.scopes())

    def objects(self):
        return read_tree(self.root)

    def candidate(self, files=FILES, **options):
        """A new pod starts cold and publishes."""
        pod = self.pod(**options)
        assert pod.run().outcome is Outcome.MISS
        assert pod.publish(files) is Publication.PUBLISHED
        return pod.generation

    def validated(self, files=FILES, **options):
        generation = self.candidate(files, **options)
        assert self.pod(**options).run().outcome is Outcome.TRIAL
        return generation

    def bytecode(self, factors):
        """Publishes the builds' entry, and returns what a pod is then offered."""
        return publish_bytecode(self.pod().session.for_builds(), factors)

    def strike(self, **options):
        """A new pod crashes on a cache, and then works cold."""
        pod = self.pod(**options)
        assert pod.ask().offer
        pod.crash()
        assert pod.run().reason is Reason.COLD_RETRY
        return pod


class Pod:
    """Its requests, its marks and what it remembers of a start come from the agent's own functions."""

    def __init__(self, world, factors=FACTORS, registry=None, namespace="team", workload="llm", reads=(), **caller):
        self.world, self.factors, self.registry, self.reads = world, factors, registry, reads
        self.caller = Caller(namespace, f"pod-{new_id()}", workload, **caller)
        self.start = self.grant = self.plan = self.last = self.receipt = self.lease = None
        self.state, self.generation = AgentState(), new_id()

    @property
    def session(self):
        scope, others = Scope(self.caller.namespace), [Scope(name) for name in self.reads]
        return Session(self.registry or self.world.registry, scope, self.caller, others)

    def ask(self):
        restarted, self.start, self.grant = self.start is not None, new_id(), None
        plan = Plan(self.start, self.factors, Grant("", Reason.STORE_UNAVAILABLE), samples.engine())
        self.plan = plan = replace(plan, tested=self.state.marks.get(plan.configuration))
        self.grant = self.session.acquire(planning.request_for(plan, self.state, self.world.now, restarted=restarted))
        self.plan = replace(
            plan, grant=self.grant, staged=bool(self.grant.offer), tested=self.grant.mark or plan.tested
        )
        self.state = marks.advanced(self.state, self.plan, Stage.RESTORED)
        return self.grant

    def borrow(self):
        return self.session.borrow(AcquireRequest(self.start or new_id(), self.factors)).loans

    def load(self):
        offer = self.grant.offer
        return unpack_files(offer.build.manifest, self.session.blobs(offer.key, offer.generation))

    def tell(self, outcome, reason, evidence=None, **more):
        """Reports the start as given. `evidence` holds further fields of a warm failure's mark."""
        plan, offer = self.plan, self.plan.grant.offer
        if reason in blame.WARM_FAILURES:
            error = more.get("error", "")
            more["mark"] = marks.of(plan, Stage.WEIGHTS_LOADED, reason=reason, error=error, **evidence or {})
        granted = {"generation": offer.generation, "was_trial": not offer.validated} if offer else {}
        tested = None if outcome is Outcome.SKIPPED else plan.tested
        kind = getattr(reports, outcome.title())
        return self._send(
            kind(self.start, reason, key=plan.grant.key, factors=self.factors, tested=tested, **granted, **more)
        )

    def seen(self, **changes):
        """What the hook has told of a start whose warm-up has begun."""
        return replace(
            Observed(False, [samples.joined()], samples.applied(restored=self.plan.staged), warming=[9.0]), **changes
        )

    def end(self, seen=None, **context):
        """The engine ends before its verdict, and the agent judges that."""
        return self._send(start_outcome.judge(self.plan, seen or self.seen(), StartContext(11, **context), []))

    def leave(self, how=Excuse.FORCED):
        """Its pod is evicted or deleted, and the gateway excuses what the agent reports."""
        if self.last and self.last.start == self.start:
            start = StartState(self.plan, gone_at=20)
            report = post_start_watch.follow_up(start, self._seen, StartContext(30, stopping=True))
        else:
            report = start_outcome.judge(self.plan, self.seen(), StartContext(11, stopping=True), [])
        self._send(blame.excuse(report, how))

    def answer(self, logprob=-1.0, *, is_headless=False):
        """The engine warms up and gives that answer, and the agent judges it. Returns the report."""
        probe = None if is_headless else samples.probe(waves=[samples.wave(logprob)])
        self._seen = seen = self.seen(alive=True, warm=[samples.warmed_up()], probe=probe)
        context = StartContext(11, has_server=not is_headless, inspection=samples.inspection())
        report = self._send(start_outcome.judge(self.plan, seen, context, []))
        self.is_watched = post_start_watch.is_needed(self.plan, report, seen)
        if self.is_watched:
            self.state = marks.advanced(self.state, self.plan, Stage.ANSWERED)
        return report

    def go_on(self, **changes):
        """Follows `answer`: the engine serves until the watch ends, unless the changes say that it has died."""
        if self.is_watched:
            start, context = StartState(self.plan, proof=self.last.proof, gone_at=20), StartContext(1000)
            report = post_start_watch.follow_up(start, replace(self._seen, **changes), context)
            self.state = marks.settled(self.state, self.plan, None, self.world.now)
            return report and self._send(report)
        return None

    def _send(self, report):
        self.last, self.state = report, marks.settled(self.state, self.plan, report, self.world.now)
        self.resend()
        return report

    def resend(self):
        self.receipt = self.session.report(self.last)

    def serve(self, reference=None):
        """The engine works. `reference` is what it answers if it is cold."""
        if not self.grant or not self.grant.offer:
            reason = self.grant.reason if self.grant else Reason.STORE_UNAVAILABLE
            convicts = self.plan.tested is not None and blame.convicts(self.plan.tested, reference)
            return self.tell(Outcome.MISS, reason, proven=True, convicts=convicts, reference=reference)
        return self.tell(Outcome.HIT if self.grant.offer.validated else Outcome.TRIAL, self.grant.reason, proven=True)

    def crash(self, error="KeyError\n  vllm.compilation:load:12"):
        warm = self.grant and self.grant.offer
        return self.tell(Outcome.FAILED, Reason.WARM_CRASH if warm else Reason.COLD_FAILURE, error=error)

    def run(self, reference=None):
        self.ask()
        return self.serve(reference)

    def take_lease(self, parent=None, inputs=()):
        self.lease = self.session.lease(LeaseRequest(self.generation, self.factors, parent, list(inputs)))
        return self.lease

    def upload(self, files=FILES):
        return pack_files(files, self.session.blobs(self.lease.key, self.generation))

    def commit(self, digest, **build):
        self.session.commit(Commit(self.lease.key, self.generation, PublisherInfo(digest, **build)))

    def publish(self, files=FILES, parent=None, inputs=(), **build):
        if refusal := self.take_lease(parent, inputs).refusal:
            return refusal
        self.commit(self.upload(files), **build)
        return Publication.PUBLISHED
