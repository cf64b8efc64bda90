"""Made-up starts and entries, to feed the metrics with."""

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from warmstart.model import reports
from warmstart.model.messages import Caller, Timings
from warmstart.reasons import Reason
from warmstart.registry.catalog import EntryView, GenerationView

KEY = "a" * 64
START = "0" * 16


def start(outcome="hit", reason="validated", namespace="team", workload="Deployment/llama", model="llama", **more):
    """The arguments of `GatewayMetrics.start`."""
    factors = {"config.model_config.model": model, "hardware.accelerator": "H100", "role.name": more.pop("role", "")}
    caller = Caller(namespace, "pod", workload, is_job=more.pop("is_job", False))
    caller = replace(caller, one_off_image="vllm" if workload.startswith("Job/") else "")
    timings = Timings(**{name: more.pop(name) for name in Timings.__struct_fields__ if name in more})
    return caller, getattr(reports, outcome.title())(
        START, Reason(reason), key=KEY, factors=factors, timings=timings, **more
    )


def entry(state="Validated", namespace="team", model="llama", published_at=None, stored=1000, **more):
    generation = GenerationView(START, state == "Validated", "pod", published_at, KEY, 1, 5000, stored, False, 0, 60.0)
    fields = {"hits": 0, "quarantines": 0, "evidence": [], "starts": [], "factors": {}, "gpu": "H100", "role": ""}
    fields |= {"size": 5000, "last_used": 0.0, "uncacheable_until": 0.0}
    generations = [] if published_at is None else [generation]
    return EntryView(key=KEY, namespace=namespace, state=state, model=model, generations=generations, **fields | more)


def samples(metrics, name):
    families = text_string_to_metric_families(metrics.render().decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


def total(metrics, name, **labels):
    return sum(sample.value for sample in samples(metrics, name) if labels.items() <= sample.labels.items())
