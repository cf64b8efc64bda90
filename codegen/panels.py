"""The three shapes of panel that the dashboard uses. Each takes its queries by legend."""

import re
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

DATA_SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")

_COLORS = {
    "green": ("hit", "Validated", "ok"),
    "blue": ("trial", "Candidate"),
    "yellow": ("partial",),
    "purple": ("unused", "Untrusted"),
    "orange": ("miss", "Quarantined"),
    "red": ("failed", "Uncacheable", "error"),
    "text": ("skipped", "Empty"),
}


def number(title: str, about: str, unit: str, query: str, steps: Mapping[float | None, str] | None = None) -> Any:
    """One figure, whose color changes at each of the `steps`."""
    thresholds = [models.Threshold(value, color) for value, color in (steps or {None: "blue"}).items()]
    return (
        _panel(stat.Panel(), title, about, unit, {title: query}, instant=True)
        .span(4)
        .height(4)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(_last_value())
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(thresholds))
    )


def bars(title: str, about: str, unit: str, queries: Mapping[str, str]) -> Any:
    """One bar for each series, over the whole time range."""
    panel = (
        _panel(bargauge.Panel(), title, about, unit, queries, instant=True)
        .orientation(styles.VizOrientation.HORIZONTAL)
        .display_mode(styles.BarGaugeDisplayMode.BASIC)
        .reduce_options(_last_value())
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
    )
    # Grafana hides the name of a lone bar, unless the panel has a display name.
    first, *others = (re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend) for legend in queries)
    panel.display_name(first)
    for letter, name in zip(ascii_uppercase[1:], others, strict=False):
        panel.override_by_query(letter, [models.DynamicConfigValue("displayName", name)])
    return panel.max(1) if unit == "percentunit" else panel


def history(title: str, about: str, unit: str, queries: Mapping[str, str], *, events: bool = False) -> Any:
    """Stacked gauges over time, or with `events` a stacked column for each interval."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    panel = (
        _panel(timeseries.Panel(), title, about, unit, queries, instant=False)
        .interval("1m")
        .max_data_points(100)
        .draw_style(styles.GraphDrawStyle.BARS if events else styles.GraphDrawStyle.LINE)
        .line_interpolation(styles.LineInterpolation.STEP_AFTER)
        .fill_opacity(80 if events else 30)
        .stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
    )
    if queries.keys() & {"{{outcome}}", "{{state}}", "{{result}}"}:
        for color, names in _COLORS.items():
            fixed = models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": color})
            panel.override_by_regexp(f"/^({'|'.join(names)})$/", [fixed])
    return panel


def _panel(panel: Any, title: str, about: str, unit: str, queries: Mapping[str, str], *, instant: bool) -> Any:
    panel.title(title).description(about).unit(unit).min(0).datasource(DATA_SOURCE).span(8).height(8)
    for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend).datasource(DATA_SOURCE)
        panel.with_target(target.instant() if instant else target.range())
    return panel


def _last_value() -> Any:
    return common.ReduceDataOptions().calcs(["lastNotNull"])
