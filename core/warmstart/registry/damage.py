"""Removes a generation that a pod could not download whole."""

from warmstart.archive import manifest as manifests
from warmstart.errors import DamageError, LimitError
from warmstart.model.messages import Damage
from warmstart.model.records import EvidenceKind
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import lifecycle


def discard_if_confirmed(registry: Registry, scope: Scope, damage: Damage, by: str) -> None:
    """Reads the object again first, since it may have been corrupted only on its way to that pod."""
    if fault := _fault(registry, scope, damage):
        now = registry.clock()
        registry.records.change(
            scope.record(damage.key),
            lambda record: lifecycle.discard(record, damage.generation, EvidenceKind.DAMAGED, by, fault, now),
        )


def _fault(registry: Registry, scope: Scope, damage: Damage) -> str:
    found = registry.records.read(scope.record(damage.key)).find(damage.generation)
    blobs = registry.blobs(scope, damage.key, damage.generation)
    try:
        packs = manifests.load(blobs, found.build.manifest, registry.policy.limits).packs if found else []
        if pack := next((each for each in packs if each.digest == damage.digest), None):
            manifests.check_pack(blobs, pack)
    except LimitError:
        return ""
    except DamageError as error:
        return str(error)
    return ""
