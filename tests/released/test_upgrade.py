"""The upgrade from the previous release, with its pods running, on a real API server and bucket.

That release's gateway, agent, hook and toy engine come from git's history, and run with this checkout's libraries.
"""

import re
import shutil
import subprocess
import sys

import pytest

from harness.tools import ROOT, eventually, missing, program
from tests.support import control_plane
from warmstart.admin import actions, retention
from warmstart.registry.paths import with_builds

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]

PREVIOUS = "319630e"


@pytest.fixture
def source(tmp_path):
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", PREVIOUS], capture_output=True)
    if archive.returncode:
        missing(f"the commit {PREVIOUS} in git's history")
    (folder := tmp_path / "previous").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def spawn_previous(fleet, source, arguments, environment):
    path = ":".join(str(source / name) for name in ("core", "initcontainer", "operator", "cli"))
    return fleet.site.spawn([sys.executable, "-m", *arguments], {**environment, "PYTHONPATH": path})


class OldPod:
    """The previous release's agent, and an engine that restarts beside it. One at a time can have the folder."""

    def __init__(self, fleet, source):
        self.site, self.source, self.engine = fleet.site, source, None
        self.home = fleet.site.folder / "old-pod"
        self.home.mkdir()
        settings = {"HOME": self.home, "TOKEN_FILE": fleet.token(), "GATEWAY": fleet.gateway.url}
        environment = {f"WARMSTART_{name}": str(value) for name, value in settings.items()}
        self.agent = spawn_previous(fleet, source, ["warmstart_agent"], environment)
        self.agent.until((self.home / "shared/bell").exists)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.kill(), self.agent.kill()
        shutil.rmtree(self.home)

    def start(self, **settings):
        """Starts the engine's container, or stops it and starts it again. Returns the outcome and the reason."""
        if self.engine:
            self.engine.stop()
        before, shared = len(self.outcomes()), self.home / "shared"
        hook = {"WARMSTART_DIR": str(shared), "WARMSTART_WAIT_SECONDS": "12", "PYTHONPATH": str(shared / "hook")}
        self.engine = self.site.spawn([sys.executable, self.source / "tests/support/toy_engine.py"], hook | settings)
        return self.agent.until(lambda: self.outcomes()[before:])[0]

    def outcomes(self):
        return re.findall(r" INFO (\w+) \(([\w-]+)\): ", self.agent.log)


def start_in_new_pod(fleet):
    with fleet.pod() as pod:
        pod.serve_toy()
        if (outcome := pod.outcome()).startswith("miss"):
            pod.until(lambda: "publishing: published" in pod.log)
        return outcome


def test_running_pods_still_hit_entries_open_whole_and_new_pods_compile_once(fleet, source):
    registry, scopes = fleet.site.registry, with_builds([fleet.site.scope])

    def entries():
        views = (entry.view(0) for entry in registry.catalog.entries(scopes) if not entry.scope.of_builds)
        return [(view.key, view.state, view.generations, [each.what for each in view.evidence]) for view in views]

    replica = control_plane.OperatorProcess(fleet.plane, "gateway")
    old_gateway = spawn_previous(fleet, source, ["warmstart_operator", "gateway"], replica.environment)
    old_gateway.until(lambda: replica.get("/healthz")[0] == 200, 120)
    fleet.gateway.upstream = f"127.0.0.1:{replica.port}"
    with OldPod(fleet, source) as pod:
        assert pod.start() == ("miss", "no-entry")
        pod.agent.says("publishing: published")
    with OldPod(fleet, source) as running:
        assert running.start() == ("trial", "trial-passed")
        eventually(lambda: fleet.site.state() == "Validated")
        before = entries()
        assert not any(each.worded for each in fleet.site.record().evidence), "the old gateway wrote this entry"

        fleet.gateway.upstream = f"127.0.0.1:{fleet.plane.gateway.port}"
        old_gateway.kill()

        retention.collect(registry, [fleet.site.scope], dry_run=False)

        assert running.engine.running and running.start() == ("hit", "validated")
        eventually(lambda: fleet.site.entry().usage.hits == 1)
        assert entries() == before
        assert {finding.ok for finding in actions.verify(registry, registry.catalog.entries(scopes))} == {True}
    assert [start_in_new_pod(fleet) for _ in range(3)] == ["miss no-entry", "trial trial-passed", "hit validated"]
    with OldPod(fleet, source) as late:  # It was admitted before the upgrade, and has only now got a node.
        assert late.start() == ("hit", "validated")
        assert late.start(TOY_FAULT="crash") == ("failed", "warm-crash")
        assert late.start(TOY_FAULT="crash") == ("miss", "cold-retry")
        assert [each.what for entry in fleet.site.entries() for each in entry.record.evidence].count("strike") == 1
