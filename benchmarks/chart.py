"""Draws docs/performance.svg from the results that are kept in benchmarks/results."""

from html import escape

from benchmarks.results import Comparison, Results, figure, load
from harness.tools import ROOT

_WIDTH, _LABELS, _BARS, _ROW = 760, 170, 500, 22
_OURS = ("warmstart", "hit", "miss")
_STYLE = "text{font:13px sans-serif;fill:#1f2328}.title{font-weight:bold}.ours{fill:#d9480f}.other{fill:#9aa4af}"


def draw(suites: list[Results]) -> str:
    found = {results.suite: results.comparisons for results in suites}
    panels = [each for suite in ("gpu", "startup") for each in found.get(suite, []) if each.name.startswith("Time to ")]
    panels += [each for each in found.get("transfers", []) if each.name.startswith("Restore on loopback")][-1:]
    shapes, top = [], 8
    for panel in panels:
        shapes += _panel(panel, top)
        top += (len(panel.samples) + 2) * _ROW
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" viewBox="0 0 {_WIDTH} {top}">'
    background = f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([frame, background, *shapes, "</svg>\n"])


def _panel(comparison: Comparison, top: int) -> list[str]:
    """One bar for each median, longest first, on the panel's own linear scale."""
    names = sorted(comparison.samples, key=comparison.median, reverse=True)
    shapes = [f'<text class="title" x="12" y="{top + 18}">{escape(comparison.name)}</text>']
    for row, name in enumerate(names, 1):
        median, y = comparison.median(name), top + 6 + row * _ROW
        length = round(_BARS * median / comparison.median(names[0]), 1)
        kind = "ours" if name.startswith(_OURS) else "other"
        shapes += [
            f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect class="{kind}" x="{_LABELS}" y="{y}" width="{length}" height="{_ROW - 5}"/>',
            f'<text x="{_LABELS + length + 6:.1f}" y="{y + 13}">{figure(median)} {escape(comparison.unit)}</text>',
        ]
    return shapes


if __name__ == "__main__":
    (ROOT / "docs/performance.svg").write_text(draw(load(ROOT / "benchmarks/results")))
