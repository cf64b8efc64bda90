"""TypeScript checks the dashboard against the types that Grafana generates from its schema."""

import json
import shutil
import subprocess

import pytest

from harness.tools import DEV, missing, program
from tests.support.prometheus import DASHBOARD

pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("grafana")]

PACKAGES = ["@grafana/schema@11.6.0", "tslib@2.8.1", "typescript@5.8.3"]
PANEL_TYPES = {"stat": "Stat", "bargauge": "BarGauge", "timeseries": "TimeSeries"}
PRELUDE = """
import type { Dashboard, DataQuery, GraphFieldConfig, Panel, RowPanel, VariableModel } from '@grafana/schema';

// JSON holds an enum's values, where TypeScript wants its members.
type Json<T> =
  0 extends 1 & T ? any : T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
// Grafana publishes no types for a Prometheus query in this package.
type Query = DataQuery & { expr: string; legendFormat: string; instant: boolean; range: boolean };
"""


@pytest.fixture(scope="module")
def modules():
    folder = DEV / "grafana-schema"
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != str(PACKAGES):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        install = [program("npm"), "install", f"--prefix={folder}", "--save-exact", *quiet, *PACKAGES]
        if subprocess.run(install, check=False).returncode:
            missing("Grafana's types, which npm could not install")
        stamp.write_text(str(PACKAGES))
    return folder / "node_modules"


def typed_parts(board):
    """Grafana types a panel's options and queries as `any`, so each is checked on its own."""
    yield "Dashboard", {name: value for name, value in board.items() if name != "panels"}
    for panel in board["panels"]:
        yield "RowPanel" if panel["type"] == "row" else "Panel", panel
        if panel["type"] != "row":
            yield f"{PANEL_TYPES[panel['type']]}.Options", panel["options"]
            yield "Query[]", panel["targets"]
        if panel["type"] == "timeseries":
            yield "GraphFieldConfig", panel["fieldConfig"]["defaults"]["custom"]


def complaints(board, modules, folder):
    (folder / "node_modules").symlink_to(modules)
    raw = "./node_modules/@grafana/schema/dist/esm/raw/composable"
    lines = [
        f"import type * as {name} from '{raw}/{kind}/panelcfg/x/{name}PanelCfg_types.gen';"
        for kind, name in PANEL_TYPES.items()
    ]
    lines += [PRELUDE, *(f"({json.dumps(part)}) satisfies Json<{kind}>;" for kind, part in typed_parts(board))]
    (folder / "check.ts").write_text("\n".join(lines))
    options = ["--noEmit", "--strict", "--skipLibCheck", "--lib", "es2020", "--module", "preserve"]
    command = [program("node"), modules / "typescript/bin/tsc", *options, "check.ts"]
    checked = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert bool(checked.returncode) == bool(checked.stdout), checked.stderr
    return checked.stdout


def test_the_dashboard_fits_grafanas_schema(modules, tmp_path):
    assert complaints(json.loads(DASHBOARD.read_text()), modules, tmp_path) == ""


def test_a_wrong_field_or_value_is_caught_at_every_level(modules, tmp_path):
    board = json.loads(DASHBOARD.read_text())
    stat, bars, graph = (next(panel for panel in board["panels"] if panel["type"] == kind) for kind in PANEL_TYPES)
    board["templating"]["list"][1]["wrongInVariable"] = 1
    stat["gridPos"]["wrongInPanel"] = 1
    stat["options"]["graphMode"] = "wrongInStat"
    stat["targets"][0]["wrongInQuery"] = 1
    bars["options"]["wrongInBars"] = 1
    graph["options"]["legend"]["placement"] = "wrongInGraph"
    graph["fieldConfig"]["defaults"]["custom"]["drawStyle"] = "wrongInCustom"
    found = complaints(board, modules, tmp_path)
    places = ("Variable", "Panel", "Stat", "Query", "Bars", "Graph", "Custom")
    assert [place for place in places if f"wrongIn{place}" not in found] == []
