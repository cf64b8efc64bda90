"""The Grafana dashboard."""

import json
from typing import Any

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as models

from codegen.panels import DATA_SOURCE, bars, history, number
from codegen.promql import gain, hit_rate, level, mean, outcomes, quantile
from warmstart.model.records import State
from warmstart.reasons import Outcome
from warmstart_operator.metrics import definitions as metrics
from warmstart_operator.metrics.definitions import Definition

RANGE, STEP = "$__range", "$__interval"
NAMESPACE = 'namespace=~"$namespace"'
CHOSEN = f'{NAMESPACE}, engine=~"$engine", model=~"$model"'
# Only the metrics of starts have a workload.
WORKLOADS = f'{CHOSEN}, workload=~"$workload"'
PODS = f'source="pod", {WORKLOADS}'
_BY_WORKLOAD, _WORKLOAD_NAME = "namespace, workload", "{{namespace}}/{{workload}}"


def dashboard() -> dict[str, Any]:
    board = (
        builders.Dashboard("warmstart")
        .uid("warmstart")
        .description("What shared compile caches save, and why starts miss them")
        .tags(["warmstart", "vllm", "sglang"])
        .time("now-24h", "now")
        .refresh("1m")
        .with_variable(builders.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_filter("namespace", ""))
        .with_variable(_filter("engine", f", {NAMESPACE}"))
        .with_variable(_filter("model", f", {NAMESPACE}"))
        .with_variable(_filter("workload", f", {NAMESPACE}"))
    )
    rows = {"Starts": _starts(), "Time": _time(), "Entries": _entries(), "Store": _store(), "Webhook": _webhook()}
    for panel in _headline():
        board.with_panel(panel)
    for title, panels in rows.items():
        board.with_row(builders.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built: dict[str, Any] = json.loads(JSONEncoder().encode(board.build()))
    for position, panel in enumerate(built["panels"], 1):
        panel["id"] = position
    # The SDK gives every variable the fields of an interval variable, which Grafana's schema refuses.
    for variable in built["templating"]["list"]:
        del variable["auto"], variable["auto_min"], variable["auto_count"]
    return built


def _filter(label: str, matchers: str) -> Any:
    names = "|".join(metric.name for metric in (metrics.STARTS, metrics.ENTRIES, metrics.UNINJECTED, metrics.SILENT))
    return (
        builders.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATA_SOURCE)
        .query(f'label_values({{__name__=~"{names}"{matchers}}}, {label})')
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(models.VariableOption(selected=True, text="All", value="$__all"))
    )


def _headline() -> list[Any]:
    barred = f'state=~"{State.QUARANTINED}|{State.UNCACHEABLE}"'
    return [
        number(
            "Hit rate",
            "The share of starts that were hits or trials. Skipped starts and warmstart's own Jobs are not counted.",
            "percentunit",
            hit_rate(RANGE, WORKLOADS),
            {None: "orange", 0.5: "green"},
        ),
        number(
            "GPU-hours saved",
            "Start time saved, times each pod's GPUs, less what warmstart's own Jobs took.",
            "none",
            f"{_net(metrics.GPU_SAVED, metrics.GPU_JOB_SECONDS)} / 3600",
        ).decimals(2),
        number("Start time saved", metrics.SAVED.meaning, "s", gain(metrics.SAVED, RANGE, WORKLOADS)),
        number("Starts", "Engine starts in serving pods.", "short", gain(metrics.STARTS, RANGE, PODS)),
        number(
            "In quarantine",
            "Entries that are Quarantined or Uncacheable now.",
            "short",
            f"{level(metrics.ENTRIES, barred, CHOSEN)} or 0 * {level(metrics.INJECTION_PAUSED)}",
            {None: "green", 1: "orange"},
        ),
        number(
            "Stores up",
            "The share of CompileCaches whose bucket the controller can use.",
            "percentunit",
            level(metrics.STORE_UP, merge="avg"),
            {None: "red", 1: "green"},
        ),
    ]


def _cold_and_warm(metric: Definition, by: str) -> dict[str, str]:
    return {
        f"{{{{{by}}}}}, cold": mean(metric, RANGE, outcomes(Outcome.MISS), WORKLOADS, by=by),
        f"{{{{{by}}}}}, warm": mean(metric, RANGE, outcomes(Outcome.HIT, Outcome.TRIAL), WORKLOADS, by=by),
    }


def _starts() -> list[Any]:
    def reasons(*among: Outcome) -> dict[str, str]:
        counts = gain(metrics.STARTS, RANGE, outcomes(*among), PODS, by="outcome, reason")
        return {"{{reason}} ({{outcome}})": f"sort_desc({counts} > 0)"}

    averages = "Means. Cold is a miss; warm is a hit or a trial."
    return [
        history(
            "Starts by outcome",
            "Engine starts in serving pods.",
            "short",
            {"{{outcome}}": gain(metrics.STARTS, STEP, PODS, by="outcome")},
            events=True,
        ),
        bars(
            "Misses by reason",
            "Starts that compiled or failed. `warmstart explain POD` gives the cause of one.",
            "short",
            reasons(Outcome.MISS, Outcome.PARTIAL, Outcome.UNUSED, Outcome.FAILED),
        ),
        bars("Skipped by reason", "Starts in which warmstart took no part.", "short", reasons(Outcome.SKIPPED)),
        bars("Time to Ready, cold against warm", averages, "s", _cold_and_warm(metrics.READY_SECONDS, "model")),
        bars("Compile time, cold against warm", averages, "s", _cold_and_warm(metrics.COMPILE_SECONDS, "model")),
        bars(
            "Lowest hit rates",
            "The ten workloads that hit least often.",
            "percentunit",
            {_WORKLOAD_NAME: f"sort(bottomk(10, {hit_rate(RANGE, WORKLOADS, by=_BY_WORKLOAD)}))"},
        ),
        bars(
            "Hit rate by engine",
            "`unknown` is a program that calls the hook itself.",
            "percentunit",
            {"{{engine}}": hit_rate(RANGE, WORKLOADS, by="engine")},
        ),
        bars(
            "Prefill against decode: hit rate",
            "Each role has its own entries.",
            "percentunit",
            {"{{role}}": hit_rate(RANGE, WORKLOADS, by="role")},
        ),
        bars("Prefill against decode: time to Ready", averages, "s", _cold_and_warm(metrics.READY_SECONDS, "role")),
    ]


def _net(saved: Definition, cost: Definition, by: str = "") -> str:
    plus, minus = (gain(metric, RANGE, WORKLOADS, by=by) for metric in (saved, cost))
    return f"({plus} - {minus} or {plus} or -{minus})"


def _time() -> list[Any]:
    phases = {"{{phase}}, {{start}}": mean(metrics.PHASE_SECONDS, RANGE, WORKLOADS, by="phase, start")}
    return [
        bars(
            "Time saved by workload",
            "Start time saved, less what warmstart's own Jobs took for that workload.",
            "s",
            {_WORKLOAD_NAME: f"sort_desc({_net(metrics.SAVED, metrics.JOB_SECONDS, _BY_WORKLOAD)})"},
        ),
        bars(
            "Time lost to misses by workload",
            metrics.LOST.meaning,
            "s",
            {_WORKLOAD_NAME: f"sort_desc({gain(metrics.LOST, RANGE, WORKLOADS, by=_BY_WORKLOAD)} > 0)"},
        ),
        bars("Phases of a start, cold against warm", "Means over serving pods.", "s", phases),
    ]


def _entries() -> list[Any]:
    def by(label: str, title: str, unit: str, metric: Definition) -> Any:
        return history(title, metric.meaning, unit, {f"{{{{{label}}}}}": level(metric, CHOSEN, by=label)})

    return [
        by("state", "Entries by state", "short", metrics.ENTRIES),
        by("model", "Quarantines", "short", metrics.QUARANTINES),
        by("namespace", "Bytes stored", "bytes", metrics.STORED_BYTES),
    ]


def _store() -> list[Any]:
    no_model = "The engine and model filters do not apply to publishes."
    panels = [
        history(
            "Store requests",
            "Agents' requests that used a bucket. No filter applies.",
            "short",
            {"{{result}}": gain(metrics.STORE_REQUESTS, STEP, by="result")},
            events=True,
        ),
        history(
            "Bytes moved",
            no_model,
            "bytes",
            {
                "restored": gain(metrics.RESTORED_BYTES, STEP, CHOSEN),
                "published": gain(metrics.PUBLISHED_BYTES, STEP, NAMESPACE),
            },
            events=True,
        ),
        bars(
            "Transfer time, 95th percentile",
            no_model,
            "s",
            {
                "restore": quantile(0.95, metrics.RESTORE_SECONDS, RANGE, CHOSEN),
                "publish": quantile(0.95, metrics.PUBLISH_SECONDS, RANGE, NAMESPACE),
            },
        ),
        bars(
            "Publishes by result",
            no_model,
            "short",
            {"{{result}}": f"sort_desc({gain(metrics.PUBLISHES, RANGE, NAMESPACE, by='result')} > 0)"},
        ),
    ]
    return [panel.span(6) for panel in panels]


def _webhook() -> list[Any]:
    return [
        number(
            "Admission, 99th percentile",
            "The webhook's latency. No filter applies.",
            "s",
            quantile(0.99, metrics.ADMISSION_SECONDS, RANGE),
            {None: "green", 0.05: "orange"},
        ).span(6),
        number(
            "Pods not injected",
            "Annotated pods that have no agent. Only the namespace filter applies.",
            "short",
            f"{level(metrics.UNINJECTED, NAMESPACE)} or 0 * {level(metrics.INJECTION_PAUSED)}",
            {None: "green", 1: "orange"},
        ).span(6),
        number(
            "Silent pods",
            "Injected pods that cannot reach the gateway, fail early, or never run the hook, by namespace alone.",
            "short",
            f"{level(metrics.SILENT, NAMESPACE)} or 0 * {level(metrics.INJECTION_PAUSED)}",
            {None: "green", 1: "orange"},
        ).span(6),
        number(
            "Injection paused",
            metrics.INJECTION_PAUSED.meaning,
            "bool_yes_no",
            level(metrics.INJECTION_PAUSED),
            {None: "green", 1: "red"},
        ).span(6),
    ]
