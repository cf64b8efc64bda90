"""When a pod's report is overdue."""

import json

from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.controller import report_deadline


def test_a_ready_pod_whose_probe_still_runs_is_not_taken_for_one_without_the_hook():
    notes = {names.CONNECTED: "1"}
    pod = {
        "metadata": {"annotations": notes},
        "spec": {"containers": [{"name": "engine", "readinessProbe": {"httpGet": {"port": 8000}}}]},
        "status": {
            "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"}]
        },
    }
    assert report_deadline.deadline(pod, None).reason is Reason.HOOK_NEVER_RAN
    notes[names.ACTIVITY] = json.dumps({"start": "0" * 16, "doing": "answering the probe"})
    assert report_deadline.deadline(pod, None) is None
