import re
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.tools import ROOT, program
from tests.support.prometheus import ALERTS

CASES = Path(__file__).with_name("alerts_test.yaml")


@pytest.mark.tools
def test_alerts_fire_when_they_should_and_only_then():
    tested = subprocess.run([program("promtool"), "test", "rules", CASES], capture_output=True, text=True)
    assert tested.returncode == 0, tested.stdout + tested.stderr


def test_every_alert_has_a_case_in_which_it_fires_and_a_paragraph_on_what_to_do():
    alerts = {rule["alert"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == alerts
    assert set(re.findall(r"^### (Warmstart\w+)$", (ROOT / "docs/monitoring.md").read_text(), re.M)) == alerts
