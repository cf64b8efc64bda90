"""The one vocabulary of outcomes and reasons, shared by events, metrics, reports and docs."""

from enum import StrEnum
from typing import Self


class Outcome(StrEnum):
    """How one start went."""

    HIT = "hit"
    TRIAL = "trial"
    PARTIAL = "partial"
    UNUSED = "unused"
    MISS = "miss"
    FAILED = "failed"
    SKIPPED = "skipped"


class Reason(StrEnum):
    """Why it went so. Each reason knows what it means and what a person can do about it."""

    meaning: str
    remedy: str

    def __new__(cls, value: str, meaning: str = "", remedy: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.meaning = meaning
        member.remedy = remedy
        return member

    def sentence(self, detail: str = "") -> str:
        """The meaning, then the particulars of one case, then the remedy."""
        cause = f"{self.meaning}: {detail.rstrip('.')}" if detail else self.meaning
        return f"{cause}. {self.remedy}".rstrip()

    # A cache was restored.
    VALIDATED = "validated", "Started from a validated cache and compiled nothing"
    TRIAL_PASSED = "trial-passed", "Loaded a Candidate and passed its trial, which validates it"
    COMPILED_MORE = "compiled-more", "A cache was restored, and the engine compiled more"
    REDUCED = (
        "reduced-cache",
        "Kernel caches were restored without torch.compile's, which failed twice",
        "Run `warmstart show KEY` for the failures, and `warmstart release KEY` once they are fixed.",
    )
    NOT_LOADED = (
        "not-loaded",
        "A cache was restored, but the engine compiled the whole model anyway",
        "Look for a per-pod value in the engine's settings, or a plugin that moves the cache.",
    )
    UNPROVEN = "probe-inconclusive", "A Candidate was loaded, but the probe gave no verdict, so it stays a Candidate"

    # The start was cold.
    NO_ENTRY = "no-entry", "No cache exists for this key yet"
    AWAITING_TRIAL = "awaiting-trial", "The only cache is a Candidate, and this start may not try it"
    COLD_RETRY = "cold-retry", "The last warm start failed, so this one was cold"
    QUARANTINED = "quarantined", "The cache for this key is quarantined", "Run `warmstart show KEY` to see why."
    UNCACHEABLE = (
        "uncacheable",
        "Caches for this key failed three times, so sharing is paused",
        "Run `warmstart show KEY` for the failures, and `warmstart release KEY` once they are fixed.",
    )
    UNTRUSTED = (
        "untrusted-record",
        "The stored record is altered, or signed by a key that is not trusted",
        "The next publish replaces it. If another cluster or machine wrote it, trust that public key.",
    )
    DAMAGED = "damaged-object", "A stored object is missing or damaged", "The next publish replaces it."
    TOO_LARGE = "over-limit", "The cache is over a limit", "Raise it under `limits` in the CompileCache."
    STORE_UNAVAILABLE = (
        "store-unavailable",
        "The store could not be used",
        "Check the bucket's name, endpoint and credentials with `warmstart doctor`.",
    )
    STORE_UNSAFE = (
        "store-unsafe",
        "The store ignores conditional writes, so nothing is published to it",
        "Use a store that honours If-Match and If-None-Match, such as AWS S3, MinIO or SeaweedFS.",
    )
    GATEWAY_UNAVAILABLE = "gateway-unavailable", "The gateway could not be used", "Run `warmstart doctor`."
    DEADLINE = (
        "deadline",
        "No cache was ready by the deadline",
        "Check the agent's log and the store's speed, or raise `limits.waitSeconds`.",
    )
    LOCAL_DISK = "local-disk", "The cache folder could not be used", "Free some ephemeral storage."
    AGENT_ERROR = "agent-error", "The agent met an error of its own", "Report it, with the agent's log."

    # The start failed.
    WARM_CRASH = "warm-crash", "The engine crashed on a restored cache", "The next start is cold."
    WARM_HANG = "warm-hang", "The engine hung on a restored cache and was ended", "The next start is cold."
    WRONG_ANSWER = "wrong-answer", "The engine answered wrongly on a restored cache", "The next start is cold."
    COMPILE_FAILURE = "compile-failure", "This is a compile failure, not a cache fault"
    COLD_FAILURE = "cold-failure", "The engine failed with no cache restored, so no cache is to blame"
    OUT_OF_MEMORY = "out-of-memory", "The engine was killed for lack of memory, so no cache is to blame"

    # warmstart stood aside.
    INTERRUPTED = "interrupted", "The engine was stopped before its start was over"
    MODE_OFF = "mode-off", "The CompileCache's mode is Off"
    OBSERVE_ONLY = "observe-only", "The CompileCache's mode is Observe, so nothing was loaded"
    UNKNOWN_CACHE = (
        "unknown-cache",
        "The annotation names no existing CompileCache",
        "`kubectl get compilecaches` lists the names.",
    )
    NAMESPACE_NOT_ALLOWED = (
        "namespace-not-allowed",
        "The CompileCache does not allow this namespace",
        "Add it to `spec.namespaces`.",
    )
    UNKNOWN_ACCELERATOR = "unknown-accelerator", "The accelerator could not be identified"
    UNKNOWN_ENGINE = "unknown-engine", "The engine was not recognised, and ran untouched"
    CACHE_DISABLED = "cache-disabled", "The engine's compile cache is turned off", "Unset VLLM_DISABLE_COMPILE_CACHE."
    FIXED_CACHE_DIR = (
        "fixed-cache-dir",
        "The engine has a fixed compilation `cache_dir`, which is left as it is",
        "Remove `cache_dir` from the compilation config to share the cache.",
    )
    HOOK_NEVER_RAN = (
        "hook-never-ran",
        "No engine reached the hook",
        "Check that the container runs vLLM 0.10 or later, and that its command keeps PYTHONPATH.",
    )
    NO_CONTAINER = (
        "no-engine-container",
        "Could not tell which container runs vLLM",
        "Name it with the annotation `warmstart.dev/container`.",
    )
    NAME_CLASH = "name-clash", "The pod already uses a name or path that injection needs", "Rename it."
    INJECTION_PAUSED = (
        "injection-paused",
        "Injection is paused because pods cannot pull the agent's image",
        "Fix the image's name or pull rights; injection resumes by itself.",
    )
    WEBHOOK_MISSED = "webhook-missed", "The pod was created while the webhook was unavailable", "Restart it."


class Proof(StrEnum):
    """How far a start that worked was checked."""

    COMPARED = "compared"
    ANSWERED = "answered"
    WARM_UP = "warm-up"

    def sentence(self, why: str = "") -> str:
        meaning = {
            Proof.COMPARED: "its answer agrees with the publisher's",
            Proof.ANSWERED: "its answer is finite, and was not compared",
            Proof.WARM_UP: "it is proven by its warm-up alone",
        }[self]
        return f"{meaning}, since {why}" if why else meaning


class Publication(StrEnum):
    """What became of a start's own cache."""

    PUBLISHED = "published"
    EXISTS = "exists"
    LEASE_HELD = "lease-held"
    BLOCKED = "blocked"
    GENERATION_LIMIT = "generation-limit"
    KEY_NEVER_REPEATS = "key-never-repeats"
    READ_ONLY = "read-only"
    UNPROVEN = "unproven"
    EMPTY = "empty"
    ERROR = "error"
