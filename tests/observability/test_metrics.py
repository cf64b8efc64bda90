from concurrent.futures import ThreadPoolExecutor

from tests.support.measures import KEY, START, entry, samples, start, total
from warmstart.model.messages import Caller, PublishReport
from warmstart.model.records import Evidence
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome, Publication, Reason
from warmstart_operator.metrics import labels
from warmstart_operator.metrics.collectors import ControllerMetrics, GatewayMetrics

STARTS = "warmstart_starts_total"
DAY = 86400


def values(metrics, label, name=STARTS, **among):
    return {sample.labels[label] for sample in samples(metrics, name) if among.items() <= sample.labels.items()}


def test_a_start_shows_in_the_very_next_scrape():
    metrics = GatewayMetrics()
    metrics.start(*start(role="decode"))
    [sample] = samples(metrics, STARTS)
    assert sample.value == 1
    assert sample.labels.pop("process")
    assert sample.labels == {
        "namespace": "team",
        "workload": "Deployment/llama",
        "engine": "unknown",
        "model": "llama",
        "role": "decode",
        "gpu": "H100",
        "source": "pod",
        "outcome": "hit",
        "reason": "validated",
    }
    assert b"_created" not in metrics.render()


def test_a_restarted_gateway_continues_no_series():
    before, after = GatewayMetrics(), GatewayMetrics()
    for metrics in (before, after):
        metrics.start(*start())
    assert values(before, "process") != values(after, "process")


def test_savings_count_each_gpu_and_no_job():
    metrics = GatewayMetrics()
    metrics.start(*start(saved_seconds=30, gpus=8))
    metrics.start(*start(saved_seconds=5, gpus=0))
    metrics.start(*start("trial", "trial-passed", saved_seconds=100, gpus=8, is_job=True))
    assert total(metrics, "warmstart_gpu_seconds_saved_total") == 240
    assert total(metrics, "warmstart_saved_seconds_total") == 35


def test_only_what_happened_is_timed():
    metrics = GatewayMetrics()
    metrics.start(*start("skipped", "mode-off"))
    metrics.start(*start("failed", "wrong-answer", ready_seconds=9, restored_bytes=7, restore_seconds=1))
    metrics.start(*start("miss", "no-entry", ready_seconds=100, compile_seconds=60))
    metrics.publish(Caller("team", "pod", "Pod/pod"), PublishReport(START, KEY, Publication.EXISTS))
    assert values(metrics, "outcome", "warmstart_ready_seconds_count") == {"miss"}
    assert total(metrics, "warmstart_restore_seconds_count") == 1
    assert total(metrics, "warmstart_publishes_total", result="exists") == 1
    assert not samples(metrics, "warmstart_publish_seconds_count")


def test_a_models_name_stays_text():
    metrics, name = GatewayMetrics(), 'a"} 1\nforged{b="\\ü'
    metrics.start(*start(model=name))
    assert values(metrics, "model") == {name}


def test_labels_are_bounded_and_no_start_is_lost(monkeypatch):
    for name in ("MOST_NAMESPACES", "MOST_MODELS", "MOST_WORKLOADS"):
        monkeypatch.setattr(labels, name, 10)
    metrics = GatewayMetrics()
    for number in range(300):
        metrics.start(*start(namespace=f"n{number // 10}", workload=f"Deployment/{number}", model=f"m{number}"))
        metrics.store_request(f"cache{number}", True)
    assert total(metrics, STARTS) == total(metrics, "warmstart_store_requests_total") == 300
    assert [len(values(metrics, label)) for label in ("namespace", "workload", "model")] == [11, 11, 11]
    assert len(values(metrics, "cache", "warmstart_store_requests_total")) == 101


def test_one_namespaces_churn_hides_neither_its_models_nor_anothers_workloads():
    metrics = GatewayMetrics()
    for number in range(labels.MOST_WORKLOADS):
        metrics.start(*start(workload=f"Deployment/{number}"))
    metrics.start(*start(model="new"))
    metrics.start(*start(namespace="quiet"))
    assert values(metrics, "workload", model="new") == {"_other"}
    assert values(metrics, "workload", namespace="quiet") == {"Deployment/llama"}


def test_jobs_crowd_out_no_other_workload_and_give_their_labels_back():
    now = [0]
    metrics = GatewayMetrics(lambda: now[0])
    for number in range(2000):
        metrics.start(*start(namespace=f"n{number % 5}", workload=f"Job/{number}", model=f"m{number % 60}"))
    metrics.start(*start(namespace="n0", workload="StatefulSet/big"))
    assert values(metrics, "model", workload="StatefulSet/big") == {"llama"}
    before = values(metrics, "process", workload="Job/0")
    now[0] += 700
    assert values(metrics, "workload") == {"StatefulSet/big"}
    for name in ("Job/0", "Job/new"):
        metrics.start(*start(namespace="n0", workload=name, model="m0"))
    metrics.start(*start(namespace="n0", workload="StatefulSet/big"))
    assert values(metrics, "workload") == {"StatefulSet/big", "Job/0", "Job/new"}
    assert before.isdisjoint(values(metrics, "process", workload="Job/0"))
    assert values(metrics, "process", workload="StatefulSet/big") == before
    now[0] += DAY
    assert not samples(metrics, STARTS)


def test_threads_lose_no_count():
    metrics = GatewayMetrics()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: metrics.start(*start(model=f"m{n % 7}")) or n % 100 or metrics.render(), range(1000)))
    assert total(metrics, STARTS) == 1000


def test_what_is_gone_is_no_longer_reported_and_the_rest_stays():
    metrics = ControllerMetrics()
    metrics.set_entries({"default": [entry(), entry(), entry("Candidate")]})
    metrics.set_uninjected({("team", "Deployment/a", Reason.WEBHOOK_MISSED): 2})
    metrics.set_store_up({"default": True, "old": False})
    assert total(metrics, "warmstart_entries", state="Validated") == 2
    metrics.set_entries({})
    metrics.set_store_up({"default": True})
    assert not samples(metrics, "warmstart_entries")
    assert values(metrics, "cache", "warmstart_store_up") == {"default"}
    assert total(metrics, "warmstart_uninjected_pods", reason="webhook-missed") == 2


def test_an_entry_is_unreused_only_after_a_day_without_a_warm_start():
    metrics = ControllerMetrics(clock=lambda: 10 * DAY)
    partial = StartSummary(Outcome.PARTIAL, Reason.COMPILED_MORE, "", DAY, "pod")
    entries = [
        entry(model="unreused", published_at=DAY),
        entry(model="young", published_at=9.5 * DAY),
        entry(model="hit", published_at=DAY, hits=1),
        entry(model="partial", published_at=DAY, starts=[partial]),
        entry("Quarantined", model="gone"),
    ]
    metrics.set_entries({"default": entries})
    assert [each.labels["model"] for each in samples(metrics, "warmstart_unreused_entries") if each.value] == [
        "unreused"
    ]


def test_the_oldest_candidate_is_reported():
    metrics = ControllerMetrics()
    entries = [entry(published_at=1), entry("Candidate", published_at=50), entry("Candidate", published_at=20)]
    metrics.set_entries({"default": entries})
    assert total(metrics, "warmstart_oldest_candidate_timestamp_seconds") == 20


def test_a_quarantine_is_remembered_after_a_new_publish_until_it_is_released():
    metrics, name = ControllerMetrics(), "warmstart_last_quarantine_timestamp_seconds"
    evidence = [Evidence(10, "quarantined", "pod"), Evidence(12, "published", "pod")]
    metrics.set_entries({"default": [entry("Candidate", published_at=12, evidence=evidence)]})
    assert total(metrics, name) == 10
    metrics.set_entries({"default": [entry(evidence=[*evidence, Evidence(20, "released", "admin")])]})
    assert not samples(metrics, name)
