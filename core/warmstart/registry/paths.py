"""The names of objects in a store. `docs/format.md` describes them."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from warmstart.errors import WarmstartError
from warmstart.model.keys import Factors, Subject, configuration, key_of
from warmstart.model.messages import Caller

ROOT = "v1/"
# No namespace can have either name.
LOCAL_SCOPE = "_local"
SHARED_SCOPE = "_shared"
SCOPE_PATTERN = re.compile(r"[a-z0-9_][a-z0-9-]{0,62}")
KEY_PATTERN = re.compile(r"[0-9a-f]{64}")
# How many names are tried for a document, where the first ones hold what cannot be trusted or read.
SLOTS = 10
# Within their folders: any document but a record, a pack or a manifest or the folder store's draft of one, and a check.
DOCUMENT_PATTERN = re.compile(r"[0-9a-f]{64}(\.[1-9])?")
DATA_PATTERN = re.compile(r"(?P<key>[0-9a-f]{64})/(?P<generation>[0-9a-f]{16})/([0-9a-f]{64}|\.[0-9a-f]{16}\.tmp)")
CHECK_PATTERN = re.compile(r"[0-9a-f]{16}")
# Takes the place of a configuration in the name of the list of all that a scope's engines have loaded lately.
HINTS = "0" * 64


@dataclass(frozen=True)
class Scope:
    """One tenant's part of a store: a namespace, as a rule."""

    name: str
    # Whether it is the tenant's part for what depends on the builds alone. Its folders are named `build-KIND`.
    of_builds: bool = False

    def __post_init__(self) -> None:
        if not SCOPE_PATTERN.fullmatch(self.name):
            raise WarmstartError(f"{self.name!r} is not a namespace; use lower-case letters, digits and dashes")

    def folder(self, kind: str) -> str:
        return f"{ROOT}{self.name}/{'build-' * self.of_builds}{kind}/"

    def for_builds(self) -> "Scope":
        return Scope(self.name, of_builds=True)

    def record(self, key: str) -> str:
        return self.folder("records") + key

    def usage(self, key: str) -> str:
        return self.folder("usage") + key

    def workload(self, caller: Caller) -> str:
        return self.folder("workloads") + _digest(caller.namespace, caller.workload, caller.member)

    def command(self, digest: str) -> str:
        return self.folder("workloads") + _digest("", "command", digest)

    def series(self, caller: Caller, factors: Factors) -> str:
        """Where new keys are counted. Workloads that run once count together if they have one image and model."""
        if not caller.one_off_image:
            return self.workload(caller)
        subject = Subject.of(factors)
        return self.folder("workloads") + _digest(
            caller.namespace, "", caller.one_off_image, subject.model, subject.role
        )

    def group(self, caller: Caller) -> str:
        return self.folder("groups") + _digest(caller.namespace, caller.workload, caller.group)

    def replacement(self, caller: Caller, factors: Factors) -> str:
        """Where a pod leaves its mark for the one that replaces it."""
        return self.folder("groups") + _digest(caller.namespace, caller.workload, "", configuration(factors))

    def references(self, factors: Factors) -> str:
        """Where a server's answers are kept for a leader that has no entry. Its hardware and code may be new."""
        settings = {name: value for name, value in factors.items() if name.startswith("config.")}
        return self.folder("groups") + _digest("", "references", Subject.of(factors).role, key_of(settings))

    def trial_slots(self, factors: Factors) -> str:
        """Names the slots that all pods of a server share. Each has its own key, but all have one model and role."""
        subject = Subject.of(factors)
        return self.folder("trials") + _digest(subject.model, subject.role)

    def inputs(self, digest: str) -> str:
        return self.folder("inputs") + digest

    def data(self, key: str) -> str:
        return f"{self.folder('data')}{key}/"

    def generation(self, key: str, generation: str) -> str:
        return f"{self.data(key)}{generation}/"


def with_builds(scopes: Iterable[Scope]) -> list[Scope]:
    """Each scope, and its part for the builds."""
    return [part for scope in scopes for part in (scope, scope.for_builds())]


def slot_names(name: str) -> list[str]:
    return [name, *(f"{name}.{slot}" for slot in range(1, SLOTS))]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
