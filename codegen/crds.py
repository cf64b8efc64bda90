"""The CustomResourceDefinitions."""

from codegen.schemas import Dialect, Schema, schema_of
from warmstart_operator.api import crds

_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
_READY = '.status.conditions[?(@.type=="Ready")]'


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
            }
        ]
    return spec


def compile_cache() -> Schema:
    return _definition(
        "CompileCache",
        crds.CACHES,
        "Cluster",
        "A bucket of compile caches, and the rules by which pods share them.",
        spec=cache_spec(Dialect.SPEC),
        status=schema_of(crds.CacheStatus, Dialect.STATUS),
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
        "One key in a bucket. It mirrors the bucket, so changing or deleting it has no effect there.",
        spec=schema_of(crds.EntrySpec, Dialect.SPEC),
        status=schema_of(crds.EntryStatus, Dialect.STATUS),
        additionalPrinterColumns=[
            _column("Model", ".status.model"),
            _column("GPU", ".status.gpu"),
            _column("Role", ".status.role"),
            _column("State", ".status.state"),
            _column("Size", ".status.displaySize"),
            _column("Hits", ".status.hits", "integer"),
            _AGE,
        ],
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
