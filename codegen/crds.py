"""The CustomResourceDefinitions."""

from codegen.schemas import Dialect, Schema, schema_of
from warmstart_operator.api import crds

_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
_READY = '.status.conditions[?(@.type=="Ready")]'
_STATUS_FIELDS = {
    "observedGeneration": "The `metadata.generation` that this status describes.",
    "conditions": "`Ready` says whether the bucket can be used, and if not, why.",
    "publicKeys": "This cluster's current signing key, and the one that the next rotation switches to.",
    "entries": "The number of cache keys in the bucket, without the entries of shared bytecode.",
    "storedBytes": "The compressed size of all entries, in bytes.",
    "key": "The cache key: the SHA-256 of `factors`.",
    "namespace": "The namespace that owns the entry, or `_shared` with `shareAcrossNamespaces`.",
    "state": "`Candidate`, `Validated`, `Quarantined`, `Uncacheable`, `Untrusted` or `Empty`.",
    "engine": "`vllm` or `sglang`. Empty for bytecode, and for a program that calls the hook itself.",
    "model": "The model's name or path, as given to the engine.",
    "gpu": "The accelerator that the cache was built on.",
    "role": "The publishing pod's role, such as `prefill` or `decode`.",
    "size": "The cache's uncompressed size, in bytes.",
    "displaySize": "`size`, with a unit.",
    "hits": "The number of starts with the outcome `hit`.",
    "lastUsed": "When it was last used or changed, in Unix time.",
    "quarantines": "The number of automatic quarantines since it was last released.",
    "uncacheableUntil": "When an Uncacheable key may be published again, in Unix time.",
    "generations": "The published versions in use: the validated one and the Candidate.",
    "evidence": "The entry's history: who published, validated, failed on or quarantined it, when and why.",
    "starts": "The latest starts with this key, and why each hit or missed.",
    "factors": "The builds, hardware and settings that the key was computed from.",
    "pinned": "Whether retention leaves it alone.",
    "kind": "`cache` for an engine's compile cache, or `bytecode` for what all engines with the same builds share.",
    "freeBytes": "How many more fit before retention removes entries or publishes are refused.",
    "trials": "The number of starts with the outcome `trial`.",
    "stored": "The compressed size of its generations, in bytes.",
    "rank": "The pod's first rank, and after a slash its first data-parallel index, if its server spans pods.",
    "image": "The image of the engine that published its newest generation.",
    "workload": "That pod's workload.",
    "publishedAt": "When that was, in Unix time.",
    "lenders": "For each generation, the keys whose kernels it has borrowed.",
    "borrowsFrom": "The keys whose withdrawal would discard its cache.",
    "errors": "Once the request is done: for each entry, why it was not changed, or an empty string.",
    "problem": "Why the entry is Untrusted, if it is.",
}


def status(kind: type) -> Schema:
    schema = schema_of(kind, Dialect.STATUS)
    for name, field in schema["properties"].items():
        field["description"] = _STATUS_FIELDS[name]
    if factors := schema["properties"].get("factors"):  # Or `managedFields` names each, and doubles the object.
        factors["x-kubernetes-map-type"] = "atomic"
    return schema


def cache_spec(dialect: Dialect) -> Schema:
    spec = schema_of(crds.CacheSpec, dialect)
    fields = spec["properties"]
    fields["mode"]["description"] += ' Write "Off" in quotes, or YAML reads it as false.'
    store = fields["store"]["properties"]
    store["caBundle"].setdefault("pattern", "^$|-----BEGIN CERTIFICATE-----")
    if dialect is Dialect.SPEC:
        fields["store"]["x-kubernetes-validations"] = [
            {
                "rule": "self.kmsKeyId == '' || self.encryption == 'aws:kms'",
                "message": "kmsKeyId needs encryption: aws:kms",
                "fieldPath": ".kmsKeyId",
            },
            {
                "rule": "self.builtin ? self.bucket == '' && self.endpoint == '' && self.credentialsSecret == '' "
                ": self.bucket != ''",
                "message": "give either a bucket, or builtin: true and at most a prefix",
            },
            # Argo CD cannot look the old value up, so only the API server sees that a bucket's value was lost.
            {
                "rule": "!self.builtin || oldSelf.builtin || oldSelf.endpoint.endsWith('.svc:8333')",
                "message": "this would leave the bucket's caches behind; set the bucket again, or delete the "
                "CompileCache first",
            },
        ]
    return spec


def compile_cache() -> Schema:
    return _definition(
        "CompileCache",
        crds.CACHES,
        "Cluster",
        "A store in which pods share their compile caches, and its settings.",
        spec=cache_spec(Dialect.SPEC),
        status=status(crds.CacheStatus),
        subresources={"status": {}},
        additionalPrinterColumns=[
            _column("Bucket", ".spec.store.bucket"),
            _column("Mode", ".spec.mode"),
            _column("Validation", ".spec.validation"),
            _column("Entries", ".status.entries", "integer"),
            _column("Ready", f"{_READY}.status"),
            _column("Message", f"{_READY}.message") | {"priority": 1},
            _AGE,
        ],
    )


def compile_cache_entry() -> Schema:
    return _definition(
        "CompileCacheEntry",
        crds.ENTRIES,
        "Namespaced",
        "One cache in a CompileCache's bucket. It is a copy, so changing or deleting it has no effect on the bucket.",
        spec=schema_of(crds.EntrySpec, Dialect.SPEC),
        status=status(crds.EntryStatus),
        additionalPrinterColumns=[
            _column("Kind", ".status.kind"),
            _column("Engine", ".status.engine"),
            _column("Model", ".status.model"),
            _column("GPU", ".status.gpu"),
            _column("Role", ".status.role"),
            _column("State", ".status.state"),
            _column("Size", ".status.displaySize"),
            _column("Hits", ".status.hits", "integer"),
            _AGE,
        ],
    )


def compile_cache_request() -> Schema:
    return _definition(
        "CompileCacheRequest",
        crds.REQUESTS,
        "Namespaced",
        "A change to this namespace's entries. The controller carries it out once, and deletes it after ten minutes.",
        spec=schema_of(crds.RequestSpec, Dialect.SPEC),
        status=status(crds.RequestStatus),
        subresources={"status": {}},
        additionalPrinterColumns=[_column("Action", ".spec.action"), _column("By", ".spec.by"), _AGE],
    )


def _column(name: str, path: str, kind: str = "string") -> Schema:
    return {"name": name, "type": kind, "jsonPath": path}


def _definition(
    kind: str, plural: str, scope: str, description: str, spec: Schema, status: Schema, **version: object
) -> Schema:
    schema = {
        "description": description,
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": status,
        },
    }
    names = {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}
    served = {"name": crds.VERSION, "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{crds.GROUP}", "labels": {"app.kubernetes.io/name": "warmstart"}},
        "spec": {
            "group": crds.GROUP,
            "scope": scope,
            "names": names | {"categories": ["warmstart"]},
            "versions": [served | version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }
