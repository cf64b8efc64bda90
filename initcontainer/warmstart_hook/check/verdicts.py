"""Sends the probe's result to the agent, and acts on its verdict."""

from __future__ import annotations

import os
import time

from warmstart_hook import layout, messages
from warmstart_hook.identify import machine
from warmstart_hook.messages import ProbeResult
from warmstart_hook.process import warn
from warmstart_hook.restore import unfinished
from warmstart_hook.shared_dir import SharedDir, new_id

ENDED_BY_HOOK = 70


def send_probe(root: str, folder: SharedDir, result: ProbeResult) -> None:
    unfinished.end(root)
    messages.PROBE_RESULT.send(folder, result, new_id())
    SharedDir(root).wake(layout.WAKE_PIPE)


def has_come(folder: SharedDir) -> bool:
    """Whether the verdict is there. Ends this process if it says so, since many pods have no liveness probe."""
    if not messages.VERDICT.is_in(folder):
        return False
    verdict = messages.VERDICT.receive(folder)
    if verdict["end_engine"]:
        end_engine(verdict["why"])
    return True


def await_leave_to_serve(folder: SharedDir, *, has_recovered: bool = False) -> None:
    """Returns once this process may answer clients, or ends it. `has_recovered` is for one that caught its own error.

    It waits for as long as the agent shows that it is alive, since other workers may take much longer to warm up.
    """
    heard_at = time.time()
    while not has_come(folder):
        sign = folder.stat(layout.JUDGING)
        heard_at = max(heard_at, sign.st_mtime if sign else 0.0)
        if time.time() > heard_at + machine.wait_seconds():
            if messages.DECISION.receive(folder)["is_trial"]:
                end_engine("it has loaded a new cache (a Candidate), and the agent is not there to check its answers")
            return
        time.sleep(0.005)
    verdict = messages.VERDICT.receive(folder)
    if not (verdict["may_serve"] or has_recovered):
        end_engine(verdict["why"])


def end_engine(why: str) -> None:
    warn(f"ending the engine: {why}")
    os._exit(ENDED_BY_HOOK)
