"""Validated entries whose records are as large as a real vLLM's."""

import os
from pathlib import Path

from warmstart.archive.packing import pack
from warmstart.archive.scanning import scan
from warmstart.model.keys import FactorName
from warmstart.model.messages import AcquireRequest, Caller, Commit, LeaseRequest, PublisherInfo
from warmstart.model.reports import Trial
from warmstart.policy import Limits
from warmstart.reasons import Reason
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.registry.session import Session
from warmstart_hook.shared_dir import new_id

# About as many as vLLM 0.32 has.
_FACTORS = 700


def factors(number: int) -> dict[str, str]:
    common = {f"config.some_config.a_setting_of_usual_length_{each}": str(each % 7) for each in range(_FACTORS)}
    return {**common, FactorName.FORMAT.value: "2", "config.model_config.model": "model", "config.flag": str(number)}


def validate(registry: Registry, namespace: str, factors: dict[str, str], folder: Path) -> str:
    """Leaves a Validated entry of one small file, and returns its key."""
    (folder / "tree").mkdir(exist_ok=True)
    (folder / "tree/kernel.cubin").write_bytes(os.urandom(4096))
    session, generation = Session(registry, Scope(namespace), Caller(namespace, "pod", new_id())), new_id()
    key = session.lease(LeaseRequest(generation, factors)).key
    digest, _ = pack(scan(str(folder / "tree"), Limits()).files, session.blobs(key, generation))
    session.commit(Commit(key, generation, PublisherInfo(digest)))
    ask = AcquireRequest(new_id(), factors)
    session.acquire(ask)
    passed = {"key": key, "factors": factors, "generation": generation, "was_trial": True, "proven": True}
    session.report(Trial(ask.start, Reason.TRIAL_PASSED, **passed))
    return key
