"""Outcomes and reasons, spelt the same in events, metrics, reports and docs."""

import re
from enum import StrEnum
from typing import Self

_VALUE = re.compile(r"[a-z][a-z0-9-]{0,62}")


class OpenEnum(StrEnum):
    """An enum that a later release may add to. It decodes a value that it does not list, and encodes it unchanged."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str) or not _VALUE.fullmatch(value):
            return None
        member = str.__new__(cls, value)
        member._name_, member._value_ = "UNKNOWN", value
        return member

    @property
    def is_known(self) -> bool:
        return self._name_ in type(self).__members__


class Outcome(OpenEnum):
    """How one start went."""

    HIT = "hit"
    TRIAL = "trial"
    PARTIAL = "partial"
    UNUSED = "unused"
    MISS = "miss"
    FAILED = "failed"
    SKIPPED = "skipped"


class Reason(OpenEnum):
    """Why a start had its outcome, with what that means and what a person can do about it."""

    meaning: str
    remedy: str

    def __new__(cls, value: str, meaning: str = "", remedy: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.meaning = meaning
        member.remedy = remedy
        return member

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if member := super()._missing_(value):
            member.meaning, member.remedy = f"A newer release of warmstart gave the reason `{value}`", ""
        return member

    def sentence(self, detail: str = "") -> str:
        """The meaning, then the details of this case, then the remedy."""
        cause = f"{self.meaning}: {detail.rstrip('.')}" if detail else self.meaning
        return f"{cause}. {self.remedy}".rstrip()

    # A cache was restored.
    VALIDATED = "validated", "Started from a validated cache and compiled nothing"
    TRIAL_PASSED = "trial-passed", "Started from a new cache (a Candidate) and worked, which validates that cache"
    COMPILED_MORE = "compiled-more", "A cache was restored, but it lacked something that the engine needed"
    REDUCED = (
        "reduced-cache",
        "Only kernel caches were restored, because two full caches for this key were quarantined",
        "Run `warmstart show KEY` to see the failures. Once they are fixed, run `warmstart release KEY`.",
    )
    NOT_LOADED = (
        "not-loaded",
        "A cache was restored, but the engine compiled the whole model anyway",
        "Look for an engine setting that differs in each pod, or a plugin that moves the cache folder.",
    )
    UNPROVEN = (
        "probe-inconclusive",
        "Started from a new cache (a Candidate), which is not validated because the engine's answer was not checked",
    )

    # The start was cold.
    NO_ENTRY = "no-entry", "No cache exists yet for this combination of model, settings, builds and hardware"
    AWAITING_TRIAL = (
        "awaiting-trial",
        "Compiled because the only cache is new, and another new pod or a Job has to test it first",
        "Later starts use it once it passes. Run `warmstart show KEY` for its state.",
    )
    NO_REFERENCE = (
        "no-reference",
        "Compiled because a new cache is tested against a cold start with the same weights, and there was none",
        "The next start with these weights tests it.",
    )
    COLD_RETRY = "cold-retry", "Compiled without a cache, because an earlier start with one did not finish"
    QUARANTINED = (
        "quarantined",
        "Compiled because the cache for this key is quarantined",
        "Run `warmstart show KEY` to see why.",
    )
    UNCACHEABLE = (
        "uncacheable",
        "Compiled because sharing is paused for this key, after three of its caches were quarantined",
        "Run `warmstart show KEY` to see the failures. Once they are fixed, run `warmstart release KEY`.",
    )
    UNTRUSTED = (
        "untrusted-record",
        "The cache's record was altered, or is signed by a key that is not trusted",
        "It is left alone, and a new one is published beside it. To share another cluster's or machine's, trust its "
        "public key. `warmstart delete KEY` removes one.",
    )
    NEWER_FORMAT = (
        "newer-format",
        "The store holds data that needs a newer release of warmstart",
        "Upgrade every cluster and machine that shares this store.",
    )
    DAMAGED = (
        "damaged-object",
        "Part of the cache is missing from the store, or is corrupt",
        "The next publish replaces it.",
    )
    TOO_LARGE = "over-limit", "The cache exceeds a limit", "Raise that limit under `limits` in the CompileCache."
    STORE_UNAVAILABLE = (
        "store-unavailable",
        "A request to the store failed",
        "Run `warmstart doctor -n NAMESPACE`, which also tries the store from the pods there.",
    )
    STORE_FULL = (
        "store-full",
        "The store has no room",
        "Raise `store.size`, or remove entries with `warmstart delete KEY`.",
    )
    STORE_UNSAFE = (
        "store-unsafe",
        "The store ignores conditional writes, so nothing is published to it",
        "Use a store that honours If-Match and If-None-Match, such as AWS S3, MinIO or SeaweedFS.",
    )
    GATEWAY_UNAVAILABLE = "gateway-unavailable", "A request to warmstart's gateway failed", "Run `warmstart doctor`."
    DEADLINE = (
        "deadline",
        "Compiled because no cache arrived in time",
        "Check the log of the `warmstart` container and the store's speed, or raise `limits.waitSeconds`.",
    )
    LOCAL_DISK = "local-disk", "Could not read or write the local cache folder", "Free some ephemeral storage."
    AGENT_MEMORY = (
        "agent-memory",
        "The cache needs more memory than the agent may use",
        "Raise its memory limit, with `agent.resources` or the annotation `warmstart.dev/agent-resources`.",
    )
    AGENT_ERROR = (
        "agent-error",
        "warmstart had an internal error",
        "Report it as a bug, with the log of the `warmstart` container.",
    )

    # The start failed.
    WARM_CRASH = "warm-crash", "The engine crashed after a cache was restored", "The next start uses no cache."
    WARM_HANG = (
        "warm-hang",
        "The engine hung after a cache was restored, so warmstart stopped it",
        "The next start uses no cache.",
    )
    WRONG_ANSWER = (
        "wrong-answer",
        "The engine answered a test request wrongly after a cache was restored, so warmstart stopped it",
        "The next start uses no cache.",
    )
    UNCHECKED = (
        "unchecked",
        "warmstart stopped the engine, because it had loaded a new cache (a Candidate) that could not be checked",
        "The next start uses no cache.",
    )
    PROBE_FAILURE = (
        "probe-failure",
        "The engine failed on warmstart's test requests, with no cache restored",
        "The next starts get one short request, and publish nothing. Report it as a bug, with the engine's log.",
    )
    EARLY_FAILURE = (
        "early-failure",
        "The engine failed before it had loaded its weights, so its cache gets no strike",
        "The next start uses no cache.",
    )
    COMPILE_FAILURE = "compile-failure", "This is a compile failure, not a cache fault"
    COLD_FAILURE = "cold-failure", "The engine failed with no cache restored", "No cache is to blame."
    OUT_OF_MEMORY = "out-of-memory", "The engine was OOM-killed, so no cache is to blame"

    # warmstart left the start alone.
    INTERRUPTED = "interrupted", "The engine was stopped before it finished starting"
    MODE_OFF = "mode-off", "No cache was used, because the CompileCache's mode is Off"
    OBSERVE_ONLY = "observe-only", "No cache was used, because the CompileCache's mode is Observe"
    UNKNOWN_CACHE = (
        "unknown-cache",
        "The annotation `warmstart.dev/cache` names a CompileCache that does not exist",
        "`kubectl get compilecaches` lists the names.",
    )
    NAMESPACE_NOT_ALLOWED = (
        "namespace-not-allowed",
        "The CompileCache does not allow this namespace",
        "Add the namespace to its `spec.namespaces`.",
    )
    UNKNOWN_ACCELERATOR = "unknown-accelerator", "No cache was used, because the accelerator could not be identified"
    UNKNOWN_ENGINE = "unknown-engine", "No cache was used, because the engine was not recognised"
    SLOW_DISK = (
        "slow-disk",
        "No cache was used, because the installed packages could not be hashed in time",
        "Raise `limits.waitSeconds`.",
    )
    CACHE_DISABLED = "cache-disabled", "The engine's compile cache is turned off", "Turn it on to share it."
    FIXED_CACHE_DIR = (
        "fixed-cache-dir",
        "No cache was used, because the engine's compilation config sets its own `cache_dir`",
        "Remove `cache_dir` to share the cache.",
    )
    FORCED_LOAD = (
        "forced-load",
        "No shared cache was used, because the engine may only load its own and never compile",
        "Let it compile to share the cache.",
    )
    OWN_CACHE = (
        "own-cache",
        "No shared cache was used, because the image, a read-only volume or an earlier command provides one",
        "To use the shared one instead, remove that or set WARMSTART_OWN_CACHE=off.",
    )
    SMALL_DISK = (
        "small-disk",
        "No shared cache was used, because the disk for it has under 1 GiB free",
        "Free some ephemeral storage, or give `warmstart run` another --workdir.",
    )
    SECOND_ENGINE = (
        "second-engine",
        "This engine runs as it would without warmstart, because another one that still runs has the shared cache",
        "Give each engine a pod, or a `warmstart run`, of its own.",
    )
    HOOK_NEVER_RAN = (
        "hook-never-ran",
        "No engine reached the hook that warmstart adds through PYTHONPATH",
        "Check that the container runs a supported engine, and that its command keeps PYTHONPATH.",
    )
    EARLY_EXIT = (
        "early-exit",
        "The engine's command failed before any worker asked for a cache, so no cache is to blame",
        "Its own log has the cause, such as a mistyped flag or a model that was not found.",
    )
    GATEWAY_UNREACHABLE = (
        "gateway-unreachable",
        "The pod's agent has not reached warmstart's gateway, so the engine starts cold",
        "Allow egress to the gateway and the store, and check with `warmstart doctor -n NAMESPACE`.",
    )
    NO_EXEC = (
        "no-exec",
        "No cache was used, because this node mounts emptyDir volumes noexec, where kernels cannot be loaded",
        "Mount the kubelet's folder without noexec.",
    )
    DOES_NOT_FIT = (
        "does-not-fit",
        "The pod has no agent, because the namespace's limits leave no room for one",
        "Raise that limit, or ask for less with the annotation `warmstart.dev/agent-resources`.",
    )
    BAD_ANNOTATION = (
        "bad-annotation",
        "The pod has no agent, because one of its warmstart annotations cannot be read",
        "Correct it in the pod template.",
    )
    SIDECAR_STRIPPED = (
        "sidecar-stripped",
        "The pod has no agent, because another webhook removed its `restartPolicy`, and the pod would stay in Init",
        "Upgrade that webhook to a release that knows native sidecars.",
    )
    NO_CONTAINER = (
        "no-engine-container",
        "Could not tell which container runs the engine",
        "Name it with the annotation `warmstart.dev/container`.",
    )
    NAME_CLASH = (
        "name-clash",
        "The pod already uses a name or mount path that warmstart needs",
        "Change it in the pod template.",
    )
    INJECTION_PAUSED = (
        "injection-paused",
        "Injection is paused because pods cannot pull or run the agent's image",
        "Fix the image's name, its platforms or `agent.pullSecrets`, then run `warmstart resume` or wait 15 minutes.",
    )
    WEBHOOK_MISSED = (
        "webhook-missed",
        "The pod was created while warmstart's webhook was unavailable, so it uses no cache",
        "Delete the pod so that it is created again.",
    )


class Proof(StrEnum):
    """How thoroughly a successful start was checked."""

    COMPARED = "compared"
    ANSWERED = "answered"
    WARM_UP = "warm-up"

    def sentence(self, why: str = "") -> str:
        meaning = {
            Proof.COMPARED: "its answers agree with a cold start's",
            Proof.ANSWERED: "its answer holds no NaN or infinity, but was not compared with a cold start's",
            Proof.WARM_UP: "it is proven by its warm-up alone",
        }[self]
        return f"{meaning}, since {why}" if why else meaning


class Publication(OpenEnum):
    """The result of a start's attempt to publish its cache."""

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
