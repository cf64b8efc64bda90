"""Queries that stay right over replicas and restarts."""

from warmstart.reasons import Outcome
from warmstart_operator.metrics.definitions import STARTS, Definition

# The longest gap in scraping after which a series is still known to have existed before.
LOOKBACK = "1h"


def gain(metric: Definition, window: str, *matchers: str, by: str = "", part: str = "") -> str:
    """How much a counter, or a `part` of a histogram, grew. `increase()` would miss each series' first event."""
    series = _select(metric.name + part, matchers)
    last = f"last_over_time({series}[{window}])"
    return f"{_sum(by)}({last} - last_over_time({series}[{LOOKBACK}] offset {window}) or {last})"


def level(metric: Definition, *matchers: str, by: str = "", merge: str = "sum") -> str:
    """A gauge of the controller, counted once even while two controllers overlap."""
    return f"{_sum(by, merge)}(max by ({', '.join(metric.labels)}) ({_select(metric.name, matchers)}))"


def mean(metric: Definition, window: str, *matchers: str, by: str = "") -> str:
    total, count = (gain(metric, window, *matchers, by=by, part=part) for part in ("_sum", "_count"))
    return f"{total} / ({count} > 0)"


def quantile(share: float, metric: Definition, window: str, *matchers: str) -> str:
    return f"histogram_quantile({share}, {gain(metric, window, *matchers, by='le', part='_bucket')}) >= 0"


def outcomes(*among: Outcome) -> str:
    return f'outcome=~"{"|".join(among)}"'


def attempts(window: str, *matchers: str, by: str = "") -> str:
    """Starts of serving pods in which warmstart took part."""
    return gain(STARTS, window, 'source="pod"', f'outcome!="{Outcome.SKIPPED}"', *matchers, by=by)


def hit_rate(window: str, *matchers: str, by: str = "") -> str:
    """Trials count as warm, since a whole burst of pods starts on a Candidate."""
    hits = gain(STARTS, window, 'source="pod"', outcomes(Outcome.HIT, Outcome.TRIAL), *matchers, by=by)
    everything = attempts(window, *matchers, by=by)
    return f"({hits} or 0 * {everything}) / ({everything} > 0)"


def _select(name: str, matchers: tuple[str, ...]) -> str:
    return f"{name}{{{', '.join(matchers)}}}" if matchers else name


def _sum(by: str, merge: str = "sum") -> str:
    return f"{merge} by ({by}) " if by else merge
